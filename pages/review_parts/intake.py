"""From an uploaded file to a review: a table is coded, and a worklist is continued."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import streamlit as st

from pages.common import engine, markup, state, table_picker, uploads
from pages.common.uploads import VISITS, Upload
from pages.review_parts import progress
from pages.review_parts.progress import Review
from stealth_model.coding.filing import Filing
from stealth_model.coding.worklist import Worklist
from stealth_model.coding.worklist_reading import is_worklist, read_worklist
from stealth_model.data.sender_table import SenderTable
from stealth_model.errors import StealthError

SLOT = "visits"
# A language model wrote these.
_SAMPLE = b"""\
mrn,encounter_id,date,complaint,assessment
1001,E-1,2026-03-02,"Cough and wheezing for 3 days. Denies fever or chest pain.","\
1. Asthma exacerbation. Possible pneumonia.
2. Type 2 diabetes, on metformin."
1002,E-2,2026-03-02,"Right knee pain for two months. Mother had breast cancer.","\
1. Osteoarthritis of the right knee. Start physical therapy.
2. HTN. Continue lisinopril."
1003,E-3,2026-03-03,"Burning on urination since Monday. History of kidney stones.","\
Urinary tract infection. Culture sent."
"""
_FILING = {"patient_column": "Patient", "encounter_column": "Encounter", "date_column": "Date"}
_ORDERS = {"": "Where it is clear", "dmy": "dmy, day first", "mdy": "mdy, month first"}


def review() -> Review | None:
    """The one under way, or else what starts one."""
    if (upload := uploads.held(SLOT)) and "review" in upload.memory:
        return upload.memory["review"]
    help = f"A table with a visit in each row, of up to {VISITS}, or a worklist."
    if (upload := uploads.uploader("Table of visits, or a worklist", SLOT, help)) is None:
        markup.empty_state(
            "No visits yet",
            "Upload a CSV, .xlsx or other table with a visit in each row. To go on with earlier "
            "work, upload its worklist.",
        )
        st.button(
            "Try three sample visits", on_click=uploads.hold, args=(SLOT, "sample.csv", _SAMPLE)
        )
        return None
    if state.remember("is_worklist", None, lambda: is_worklist(upload.open()), upload.memory):
        with st.spinner("Reading the worklist"):
            worklist = read_worklist(upload.open(), engine.started().code_set, upload.name)
        upload.memory["review"] = progress.resume(worklist)
    else:
        _table(upload)
    if "review" in upload.memory:
        st.rerun()  # which clears the pickers
    return None


def _table(upload: Upload) -> None:
    if not (note := table_picker.note_columns(SLOT, upload, VISITS)):
        return
    options = table_picker.options(upload)

    def read() -> tuple[Worklist, list]:
        table = SenderTable.read(upload.open(), note, name=upload.name, **options)
        rows = list(table.rows)
        VISITS.check(upload.name, (len(text.encode(errors="replace")) for text, _ in rows))
        if not any(text.strip() for text, _ in rows):
            raise StealthError(f"{upload.name} has no text to read. Choose another column or file.")
        filing = Filing().found_in(table.columns)
        if earlier := upload.memory.get("worklist"):
            with suppress(StealthError):  # a column that was picked is now part of the note
                filing = earlier.filing.found_in(table.columns)
        return Worklist(table.columns, [], filing, engine.started().code_set), rows

    worklist, rows = state.remember("visits", (note, options), read, upload.memory)
    upload.memory["worklist"] = worklist
    filing_pickers(worklist)
    if (reconstructor := progress.coder()) is None:
        _no_codes()
        return
    label = f"Code {len(rows):,} visit{'s' * (len(rows) > 1)}"
    if st.button(label, type="primary", icon=":material/play_arrow:"):
        upload.memory["review"] = progress.start(worklist, rows, reconstructor)


def _no_codes() -> None:
    if not engine.is_unfinished(engine.index(engine.started().default_model)):
        raise StealthError("This index gives no codes. Start `stealth demo` without `--index`.")
    markup.notice("The index is still being built. Visits can be coded once it is whole.", "warn")
    state.update(awaits_index=True)


def filing_pickers(worklist: Worklist) -> None:
    """These can change at any time, since the codes do not depend on them."""
    keys = (key for key in worklist.columns.titles if key not in worklist.columns.note)
    columns = {"": "No column"} | {key: markup.shorten(key, 60) for key in keys}

    def keep(name: str, unset: str | None) -> None:
        change: dict[str, Any] = {name: st.session_state[name] or unset}
        worklist.filing = replace(worklist.filing, **change)

    def pick(name: str, label: str, shown: dict[str, str], unset: str | None) -> None:
        st.session_state[name] = getattr(worklist.filing, name) or ""
        st.selectbox(
            label, shown, 0, shown.__getitem__, name, on_change=keep, args=(name, unset), width=165
        )

    with st.container(horizontal=True):
        for name, label in _FILING.items():
            pick(name, label, columns, "")  # None would mean a column with a usual name
        if worklist.filing.date_column:
            pick("date_order", "Order of a date", _ORDERS, None)
