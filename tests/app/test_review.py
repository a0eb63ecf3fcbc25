"""The Review page: a table of visits in, a coder's decisions, and three files out."""

import csv
import io
import json
import tempfile
import threading
from dataclasses import replace

import pytest
from openpyxl import load_workbook

from pages.review_parts import code_search, progress
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.exports import to_xlsx
from tests.coding.test_worklist import sample

VISITS = b"""\
mrn,seen,complaint,assessment,ward
=7,01/02/2026,Denies chest pain.,"1. Asthma.
2. Type 2 diabetes.
3. Hyperlipidemia.",<img src=x> **zebra**
8,03/02/2026,Tired.,Migraine.,B
9,04/02/2026,,,C
"""


@pytest.fixture
def coder(visit, clinical_index, monkeypatch):
    monkeypatch.setenv("STEALTH_APP_INDEX", str(clinical_index))
    return visit("review")


@pytest.fixture
def desk(coder):
    coder.upload("visits", "day.csv", VISITS).click("Code 3 visits")
    review_of(coder).coding.result()
    return coder.run()


def review_of(visitor):
    return visitor.app.session_state["upload_visits"].memory["review"]


def press(visitor, start):
    """The first button whose label starts so."""
    next(button for button in visitor.app.button if button.label.startswith(start)).click()
    return visitor.run()


def decide(visitor, label):
    next(button for button in visitor.app.button if button.label == label).click()
    return visitor.run()


def search(visitor, query):
    visitor.app.text_input[0].set_value(query)
    return [button.label for button in visitor.run().app.button if button.label.startswith("**")]


def csv_rows(saved):
    return list(csv.DictReader(io.StringIO(saved.decode("utf-8-sig"))))


def test_decisions_reach_all_three_files_and_the_worklist_continues_them(desk, monkeypatch):
    assert desk.texts("code") == ["J45.909", "E11.9", "E78.5"]
    assert desk.texts("context")[1] == "2. Type 2 diabetes."
    assert "Denies chest pain." in desk.texts("words")[0] and "zebra" not in desk.html
    decide(decide(decide(desk, "Accept"), "Reject"), "Replace")
    assert search(desk, "mixed hyperlip")[0] == "**E78.2** Mixed hyperlipidemia"
    assert search(press(desk, "**E78.2**"), "z940") == ["**Z94.0** Kidney transplant status"]
    press(desk, "**Z94.0**")
    shown = desk.texts("code"), desk.texts("tags")[:4]
    assert shown[0] == ["J45.909", "E11.9", "E78.2", "Z94.0"]
    assert (desk.open("home").open("review").texts("code"), desk.texts("tags")[:4]) == shown

    first, second, _ = csv_rows(desk.download("CSV"))
    assert (first["codes_confirmed"], first["codes_rejected"]) == (
        "J45.909 E78.2 Z94.0",
        "E11.9 E78.5",
    )
    assert (second["codes"], second["codes_confirmed"], second["ward"]) == ("G43.909", "", "B")
    assert "“Order of a date”" in desk.set(date_column="seen").click("FHIR").texts("notice bad")[0]
    saved = desk.set(date_order="dmy").download("FHIR")
    conditions = list(map(json.loads, saved.splitlines()))
    assert b"2026-02-01" in saved
    assert {
        one["code"]["coding"][0]["code"]: one["verificationStatus"]["coding"][0]["code"]
        for one in conditions
    } == {
        **dict.fromkeys(["J45.909", "E78.2", "Z94.0"], "confirmed"),
        **dict.fromkeys(["E11.9", "E78.5"], "entered-in-error"),
        "G43.909": "unconfirmed",
    }
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", "/no/such/folder")  # notes must not pass through one
        worklist = desk.download("Worklist")
    cells = (cell for sheet in load_workbook(io.BytesIO(worklist)) for r in sheet for cell in r)
    assert "f" not in {cell.data_type for cell in cells}

    monkeypatch.setattr(progress, "coded", lambda *_: pytest.fail("it was coded again"))
    desk.confirm("Close this file").upload("visits", "coded.xlsx", worklist)
    assert desk.texts("code") == ["G43.909"]
    assert (desk.click("Previous").texts("code"), desk.texts("tags")[:4]) == shown
    assert 'class="absent">chest pain' in desk.html
    assert desk.download("FHIR") == saved


def test_a_command_s_worklist_shows_the_columns_that_its_fhir_would_use(coder):
    coder.upload("visits", "coded.xlsx", to_xlsx(replace(sample(), code_set=CodeSet.load())))
    pickers = {one.label: one for one in coder.app.selectbox}
    assert (pickers["Patient"].value, pickers["Date"].value) == ("mrn", "date")
    assert pickers["Visit"].options[0] == "Visit 1 of 3 · 001 · e1 · 2031-01-02"


def test_one_click_finishes_a_visit_and_none_is_skipped(desk):
    decide(desk.click("Next"), "Reject")
    assert desk.click("Undo").click("Accept 1 code").texts("code") == []
    assert desk.click("Leave with no code").texts("code")[0] == "J45.909"
    assert not desk.texts("notice good")
    assert "Every visit" in decide(desk, "Reject").click("Accept the rest").texts("notice good")[0]
    rows = csv_rows(desk.download("CSV"))
    assert [row["codes_confirmed"] for row in rows] == ["E11.9 E78.5", "G43.909", ""]
    worklist = desk.download("Worklist")
    desk.confirm("Close this file").upload("visits", "coded.xlsx", worklist)
    assert "Every visit" in desk.texts("notice good")[0]

    search(desk, "E11.9")
    assert "already" in press(desk, "**E11.9**").texts("notice bad")[0]
    assert search(desk, "HTN")[0].startswith("**I10**")


def test_the_first_visits_can_be_reviewed_while_the_rest_are_coded_or_fail(coder, monkeypatch):
    released, coded = threading.Event(), progress.coded

    def held(notes, reconstructor, first):
        if first > 1 and released.wait(60):
            raise MemoryError
        return coded(notes, reconstructor, first)

    monkeypatch.setattr(progress, "coded", held)
    coder.click("Try three sample visits").click("Code 3 visits").click("Accept 2 codes")
    assert len(review_of(coder).worklist.visits) == 2
    released.set()
    rows = csv_rows(coder.download("CSV"))
    assert "E11.9" in rows[0]["codes_confirmed"] and "MemoryError" in rows[2]["error"]


def test_the_notes_columns_can_be_picked_and_a_text_file_is_one_note(coder):
    coder.upload("visits", "day.csv", VISITS)
    assert coder.app.multiselect[0].value == ["complaint", "assessment"]
    coder.set(date_column="seen").set(note_visits=["complaint"]).open("home").open("review")
    assert coder.click("Code 3 visits").app.selectbox(key="date_column").value == "seen"
    assert coder.texts("words") == ["Denies chest pain."] and not coder.texts("code")
    note = b"HPI:\nDenies:\nchest pain\nAssessment:\nAsthma"
    coder.confirm("Close this file").upload("visits", "one.txt", note).click("Code 1 visit")
    assert coder.texts("code") == ["J45.909"]


def test_an_index_with_no_codes_is_named_as_the_cause(visit):
    [cause] = visit("review").click("Try three sample visits").texts("notice bad")
    assert "gives no codes" in cause


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("m1711", "M17.11"),
        (" M17. ", "M17.0"),
        ("M17 left", "M17.12"),
        ("knee osteoarthr LEFT", "M17.12"),
        ("renal transplant status", "Z94.0"),
        ("broken left wrist carpal", "S62.102A"),
        ("b12 deficiency", "D51.9"),
        ("Z68.1", None),
        ("(*", None),
    ],
)
def test_the_code_list_is_searched_for_billable_codes(query, first):
    assert code_search.search(CodeSet.load(), query, 1) == [first] * bool(first)


def test_a_codes_neighbours_differ_in_side_or_in_encounter():
    assert code_search.neighbours(CodeSet.load(), "M17.11") == ["M17.10", "M17.11", "M17.12"]
    near = code_search.neighbours(CodeSet.load(), "S93.401A")
    assert near == ["S93.401A", "S93.402A", "S93.409A", "S93.401D", "S93.401S"]
