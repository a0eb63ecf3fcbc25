"""An uploaded table: the pickers that say how to read it, a preview, and its records."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args
from xml.etree import ElementTree

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from pages.common import markup, state, uploads
from pages.common.uploads import Limit, Upload
from stealth_model.data import Record
from stealth_model.data.options import FileFormat, Quoting, ReadState
from stealth_model.data.reading import open_table
from stealth_model.data.tables import HEADER_NAMES, TEXT_NAMES, fold
from stealth_model.errors import StealthError

_ROW_NUMBERS = ""  # no column has this name
_PREVIEW_ROWS, _PREVIEW_COLUMNS, _HEADER_ROWS = 3, 8, 64
_SECTIONS = {"complaint", "chief complaint", "hpi", "history", "exam", "assessment", "impression"}
_SECTIONS |= {"plan", "assessment and plan", "subjective", "objective", "diagnosis", "note"}
_MORE_OPTIONS: dict[str, tuple[str, Sequence[str]]] = {
    "file_format": ("Format", get_args(FileFormat)),
    "text_encoding": (
        "Encoding",
        ["utf-8", "utf-16", *(f"cp{page}" for page in range(1250, 1259))],
    ),
    "separator": ("Separator", [",", ";", "|"]),
    "quoting": ("Quoting", get_args(Quoting)),
}


@dataclass(frozen=True)
class _Table:
    reading: ReadState
    columns: list[str] = field(repr=False)
    rows: list[dict[str, str]] = field(repr=False)


def uploader(label: str, slot: str, limit: Limit) -> None:
    help = f"TXT, CSV, TSV, JSON Lines, Parquet or .xlsx, up to {limit}."
    if (upload := uploads.uploader(label, slot, help)) is None:
        return
    preview, pickers = st.container(), st.container(horizontal=True)
    try:
        table = _as_picked(slot, upload, limit, pickers)
    except StealthError:
        return  # whoever asks for the records shows the cause
    text, ids = _columns(upload, table)
    with preview:
        _preview(upload, table, [text] if text else [])
    if len(table.columns) > 1:
        with pickers:
            _pick(slot, upload, "column", "Text column", table.columns, now=text)
            choices = [_ROW_NUMBERS, *(name for name in table.columns if name != text)]
            _pick(slot, upload, "ids", "Ids", choices, {_ROW_NUMBERS: "Row numbers"}, now=ids)


def note_columns(slot: str, upload: Upload, limit: Limit) -> list[str]:
    """The pickers for a table of visits, whose note may span several columns."""
    preview, pickers = st.container(), st.container(horizontal=True)
    table = _as_picked(slot, upload, limit, pickers)
    picked, key = upload.memory.get("note"), f"note_{slot}"
    if picked is None or not set(picked) <= set(table.columns):
        text, _ = _columns(upload, table)
        picked = [name for name in table.columns if name == text or _is_section(name)]
    st.session_state[key] = picked
    st.multiselect(
        "The note's columns",
        table.columns,
        key=key,
        on_change=_keep,
        args=(slot, "note", key),
        placeholder="Choose one or more",
    )
    with preview:
        _preview(upload, table, picked)
    return picked


def options(upload: Upload) -> dict[str, Any]:
    """How the visitor has said to read it."""
    return {name: upload.memory.get(name) for name in ("sheet", "header_row", *_MORE_OPTIONS)}


def _as_picked(slot: str, upload: Upload, limit: Limit, pickers: DeltaGenerator) -> _Table:
    with pickers:
        sheets = state.remember("sheets", None, lambda: _sheets(upload), upload.memory)
        if len(sheets) > 1:
            _pick(slot, upload, "sheet", "Sheet", [None, *sheets])
        lines = {None: "Detect", 0: "0 (no header)"}
        _pick(slot, upload, "header_row", "Header row", [None, *range(_HEADER_ROWS)], lines)
    with st.expander("Format and encoding"), st.container(horizontal=True):
        for name, (title, choices) in _MORE_OPTIONS.items():
            _pick(slot, upload, name, title, [None, *choices], typed=name == "text_encoding")
    return _table(upload, limit)


def records(slot: str, limit: Limit) -> list[Record] | None:
    """The rows of the file in `slot`, or None if there is no file."""
    if (upload := uploads.held(slot)) is None:
        return None
    table = _table(upload, limit)
    text, ids = _columns(upload, table)
    if text is None:
        raise StealthError(f"Which column of {upload.name} holds the text? Pick its `column`.")
    if not any(row.get(text, "").strip() for row in table.rows):
        raise StealthError(f"{upload.name} has no text to read. Choose another column or file.")
    limit.check(upload.name, (len(r.get(text, "").encode(errors="replace")) for r in table.rows))
    return [
        Record(
            (row.get(ids) or f"row-{number}") if ids else str(number),
            row.get(text, ""),
            {name: cell for name, cell in row.items() if name not in (text, ids)},
        )
        for number, row in enumerate(table.rows, start=1)
    ]


def _pick(
    slot: str,
    upload: Upload,
    name: str,
    label: str,
    choices: Sequence[Any],
    shown: dict[Any, str] | None = None,
    *,
    now: str | None = None,
    typed: bool = False,
) -> None:
    """The choice is kept with the file, so that the next file starts afresh."""
    key, names = f"{name}_{slot}", shown or {None: "Detect"}
    st.session_state[key] = upload.memory.get(name) if None in choices else now
    st.selectbox(
        label,
        choices,
        index=None if now is None and None not in choices else 0,
        format_func=lambda choice: names.get(choice, markup.shorten(str(choice), 60)),
        key=key,
        on_change=_keep,
        args=(slot, name, key),
        placeholder="Detect" if None in choices else "Choose",
        accept_new_options=typed,
        width=145,
    )


def _keep(slot: str, name: str, key: str) -> None:
    if upload := uploads.held(slot):
        upload.memory[name] = st.session_state[key]


def _table(upload: Upload, limit: Limit) -> _Table:
    picked = options(upload)
    return state.remember("table", picked, lambda: _read(upload, picked, limit), upload.memory)


def _read(upload: Upload, options: dict[str, Any], limit: Limit) -> _Table:
    rows: list[dict[str, str]] = []
    notes = limit is not uploads.CORPUS  # a text file may be one note, which lines would cut up
    with open_table(upload.open(), name=upload.name, notes=notes, **options) as table:

        def sizes() -> Iterator[int]:  # checked as they come: a small file can unpack to a lot
            for row in table.rows:
                rows.append(row)
                yield sum(len(cell.encode(errors="replace")) for cell in row.values())

        limit.of_table().check(upload.name, sizes())
    if not rows:
        raise StealthError(
            f"{upload.name} has no rows. Check `header_row`, or choose another file."
        )
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return _Table(table.reading or ReadState(upload.name), columns, rows)


def _columns(upload: Upload, table: _Table) -> tuple[str | None, str]:
    """The columns of text and of ids. Where no name settles the first, the visitor must."""
    text, ids = upload.memory.get("column"), upload.memory.get("ids")
    if text not in table.columns:
        others = [name for name in table.columns if fold(name) != "id"] or table.columns
        likely = [name for name in others if fold(name) == "text"]
        likely = likely or [name for name in others if _names_text(name)] or others
        text = likely[0] if len(likely) == 1 else None
    if ids != _ROW_NUMBERS and ids not in table.columns:
        ids = next((name for name in table.columns if fold(name) == "id"), _ROW_NUMBERS)
    return text, _ROW_NUMBERS if ids == text else ids


def _is_section(column: str) -> bool:
    return fold(column.replace("_", " ")) in _SECTIONS


def _names_text(column: str) -> bool:
    return fold(column).removesuffix("s") in TEXT_NAMES | {"q", "diagnosi", "diagnose", "querie"}


def _preview(upload: Upload, table: _Table, read: list[str]) -> None:
    others = [name for name in table.columns if name not in read]
    wanted = [*read, *others][:_PREVIEW_COLUMNS]
    shown = [name for name in table.columns if name in wanted]
    titles = {name: markup.shorten(name, 40) for name in shown}
    markup.table(
        [markup.tag(title, "accent") if name in read else title for name, title in titles.items()],
        ([markup.shorten(row.get(n, ""), 60) for n in shown] for row in table.rows[:_PREVIEW_ROWS]),
        "preview",
    )
    reading, count = table.reading, len(table.rows)
    facts = [reading.file_format, reading.sheet and f"sheet “{reading.sheet}”", reading.encoding]
    markup.show("note", f"Read {count:,} row{'s' * (count > 1)}: {', '.join(filter(None, facts))}.")
    named = any(_names_text(n) or _is_section(n) or fold(n) in HEADER_NAMES for n in table.columns)
    guessed = upload.memory.get("header_row") is None
    if guessed and not named and reading.file_format in ("csv", "tsv", "xlsx"):
        markup.notice(
            "The top row was taken as a header. If it is data, set Header row to 0.", "warn"
        )


def _sheets(upload: Upload) -> list[str]:
    """The names of a workbook's sheets, from its table of contents. Any other file has none."""
    try:
        with zipfile.ZipFile(upload.open()) as book, book.open("xl/workbook.xml") as contents:
            sheets = ElementTree.fromstring(contents.read(2**20)).iterfind(".//{*}sheet")
            return [sheet.attrib["name"] for sheet in sheets]
    except Exception:  # whatever ZIP and XML parsers raise; the reader then names the fault
        return []
