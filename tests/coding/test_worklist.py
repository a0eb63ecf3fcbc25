"""A worklist's three files, and what comes back from one that a coder has edited."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from fhirclient.models.condition import Condition
from fhirclient.models.fhirabstractbase import FHIRValidationError
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook

from stealth_model.answers.results import Candidate, Code, Evidence, NoteFinding, Result
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.corrections import corrections
from stealth_model.coding.exports import to_csv, to_ndjson, to_xlsx
from stealth_model.coding.filing import Filing
from stealth_model.coding.handover import export
from stealth_model.coding.worklist import Visit, Worklist
from stealth_model.coding.worklist_reading import is_worklist, read_worklist
from stealth_model.data.sender_table import Columns, SenderTable
from stealth_model.data.tables import as_text
from stealth_model.errors import StealthError
from tests.coding.tabular import RELEASE, tabular

CODES = CodeSet("tabular.xml", tabular().encode())
NOTE = "Café visit.\r\nDenies fever.\r\nAssessment: wheezy chest, and a bad liver. Rest."
TITLES = {key: key for key in ("mrn", "encounter_id", "date", "note")}
SAVED = Path(__file__).parents[1] / "formats" / "worklist-v1.xlsx"


def place(words, note=NOTE):
    start = note.encode().index(words.encode())
    return Evidence(start, start + len(words.encode()))


def proposed(code, words, confidence=0.9, others=(), note=NOTE):
    alternatives = tuple((one, CODES.description(one)) for one in others)
    description, where = CODES.description(code), place(words, note)
    return Code(code, description, True, confidence, confidence < 0.75, alternatives, where)


def visit(number, note, result):
    cells = {"mrn": f"00{number}", "encounter_id": f"e{number}", "date": "2031-01-02", "note": note}
    return Visit(cells, note, replace(result, code_set=RELEASE).quoting(note))


def coded(*codes, findings=None):
    return Result("1", "no_match", codes=codes, findings=findings)


def sample():
    fever = NoteFinding(
        "absent", "match", Candidate("R50", "Fever", 1, {}), 0.9, False, place("fever")
    )
    asthma = proposed("J45.9", "wheezy chest", 0.6, ["J45.20"])
    visits = [
        visit(1, NOTE, coded(asthma, proposed("K76", "bad liver"), findings=(fever,))),
        visit(2, "All well, but hot.", coded()),
        visit(3, "", Result("3", "error", error="The text is empty.")),
    ]
    return Worklist(Columns(dict(TITLES), ("note",)), visits, code_set=CODES)


def opened(worklist):
    return load_workbook(io.BytesIO(to_xlsx(worklist)))


def put(sheet, row, **cells):
    titles = [cell.value for cell in sheet[1]]
    for title, value in cells.items():
        sheet.cell(row, titles.index(title) + 1).value = value


def records(sheet):
    titles, *rows = sheet.values
    return [dict(zip(titles, row, strict=True)) for row in rows]


def back(book):
    book.save(saved := io.BytesIO())
    return read_worklist(io.BytesIO(saved.getvalue()), CODES, "w.xlsx")


def again(worklist):
    return read_worklist(io.BytesIO(to_xlsx(worklist)), CODES)


def decisions(worklist):
    return [[(line.decision, line.code) for line in one.lines] for one in worklist.visits]


def resources(worklist):
    return [json.loads(line) for line in to_ndjson(worklist).splitlines()]


def statuses(worklist):
    return [
        (one["code"]["coding"][0]["code"], one["verificationStatus"]["coding"][0]["code"])
        for one in resources(worklist)
    ]


def decided():
    worklist = sample()
    worklist.visits[0].replace(0, "j4520", CODES)
    worklist.visits[0].accept(1)
    worklist.visits[1].add("R50", CODES, "hot")
    return worklist


def test_a_code_can_be_checked_from_its_own_row_and_no_visit_vanishes():
    book = opened(sample())
    assert book.sheetnames == ["Visits", "Codes", "Findings", "About"]
    asthma, liver, uncoded, failed = records(book["Codes"])
    assert asthma == {
        "visit": 1,
        "mrn": "001",
        "date": "2031-01-02",
        "code": "J45.9",
        "decision": None,
        "description": "Asthma, unspecified",
        "evidence": "wheezy chest",
        "confidence": 0.6,
        "context": "Assessment: «wheezy chest», and a bad liver. Rest.",
        "alternatives": "J45.20 Chronic asthma without infection",
        "review": "yes",
        "proposed": "J45.9",
    }
    assert (liver["code"], liver["review"]) == ("K76", None)
    assert (uncoded["visit"], uncoded["description"]) == (2, "No code was found.")
    assert (failed["visit"], failed["description"]) == (3, "The text is empty.")
    assert [(row["codes"], row["to_review"]) for row in records(book["Visits"])] == [
        ("J45.9 K76", "J45.9"),
        *[(None, None)] * 2,
    ]
    lists = {str(one.sqref): one.formula1 for one in book["Codes"].data_validations.dataValidation}
    assert lists == {"F2": '"accept,reject,J45.20"', "F3": '"accept,reject"'}
    assert (book["Codes"].freeze_panes, book["Codes"].auto_filter.ref) == ("E2", "A1:L5")
    assert records(book["Findings"])[0]["context"].startswith("Denies «fever». Assessment")
    assert book["Visits"].row_dimensions[2].height == 45


def test_a_worklist_comes_back_whole_and_no_temporary_file_is_made(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    worklist = replace(decided(), filing=Filing("mrn", date_order="dmy"))
    read = again(again(worklist))
    assert (read.columns, read.filing) == (worklist.columns, worklist.filing)
    assert [one.cells for one in read.visits] == [one.cells for one in worklist.visits]
    assert decisions(read) == [[("replace", "J45.20"), ("accept", "K76")], [("add", "R50")], []]
    first = read.visits[0]
    assert [one.evidence.words for one in (*first.result.codes, *first.result.findings)] == [
        *("wheezy chest", "bad liver", "fever")
    ]
    assert (to_csv(read), to_ndjson(read)) == (to_csv(worklist), to_ndjson(worklist))


def test_cells_keep_their_types_and_text_is_never_a_formula():
    source = Workbook()
    row = [7, 0.125, datetime(2031, 1, 2, 9, 30), True, "007", "=1+1", "#N/A", "-ve for flu"]
    source.active.append([*"abcdefg", "note"])
    source.active.append(row)
    source.active["A2"].number_format, source.active["B2"].number_format = "000", "0.0%"
    source.active["F2"].data_type = source.active["G2"].data_type = "s"
    source.save(saved := io.BytesIO())
    table = SenderTable.read(io.BytesIO(saved.getvalue()))
    visits = [Visit(cells, note, coded()) for note, cells in table.rows]
    cells = opened(again(Worklist(table.columns, visits, code_set=CODES)))["Visits"][2][1:9]
    assert [cell.value for cell in cells] == row
    assert "".join(cell.data_type for cell in cells) == "nndbssss"
    assert [cell.number_format for cell in cells[:2]] == ["000", "0.0%"]


@pytest.mark.parametrize(
    "value",
    [
        12345678901234567,
        date(1899, 1, 1),
        datetime(2031, 1, 2, tzinfo=UTC),
        [1],
        Decimal("0.1234567890123456"),
    ],
)
def test_a_value_that_excel_would_change_is_written_as_text(value):
    worklist = sample()
    worklist.visits[0].cells["date"] = as_text(value)
    assert records(opened(worklist)["Visits"])[0]["date"] == as_text(value)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([*"\0\x0b\x1f\r\n\t =😀\uffff<&", "_x000B_", "_x005F_"]), max_size=8),
    st.sampled_from([1, 9000]),
)
def test_no_character_is_lost_however_long_or_unfit_for_xml(parts, times):
    note = "".join(parts) * times + "hot"
    worklist = replace(sample(), visits=[visit(1, note, coded(proposed("R50", "hot", note=note)))])
    texts = list(opened(worklist)["Visits"].values)[1]
    assert max(len(str(text).encode("utf-16-le")) for text in texts) <= 2 * 32_767
    [read] = again(worklist).visits
    assert (read.cells["note"], read.result.codes[0].evidence.words) == (note, "hot")


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        (
            {2: {"decision": " Accept"}, 3: {"decision": "REJECT"}},
            [("accept", "J45.9"), ("reject", None)],
        ),
        ({2: {"decision": "j4521"}}, [("replace", "J45.21"), (None, "K76")]),
        ({2: {"code": "J45.21"}}, [("replace", "J45.21"), (None, "K76")]),
        ({2: {"code": "J45.21", "decision": "accept"}}, [("replace", "J45.21"), (None, "K76")]),
        ({2: {"decision": "K76"}}, [("replace", "K76"), (None, "K76")]),
        ({7: {"visit": 1, "code": "r50"}}, [(None, "J45.9"), (None, "K76"), ("add", "R50")]),
        (
            {7: {"visit": 1, "mrn": 1, "code": "R50"}},
            [(None, "J45.9"), (None, "K76"), ("add", "R50")],
        ),
        (
            {6: {"visit": "1", "code": "R50", "proposed": "K76", "evidence": "bad liver"}},
            [(None, "J45.9"), (None, "K76"), ("add", "R50")],
        ),
    ],
)
def test_each_way_to_type_a_decision(edits, expected):
    book = opened(sample())
    for row, cells in edits.items():
        put(book["Codes"], row, **cells)
    read = back(book)
    assert decisions(read)[0] == expected
    assert "bad liver" not in [term.text for term in corrections(read)[0]]


def test_sorted_rows_added_columns_and_an_edited_note_lose_nothing():
    book = opened(decided())
    for sheet in book["Codes"], book["Visits"]:
        rows = list(sheet.values)[1:]
        sheet.delete_rows(2, len(rows))
        for number, row in enumerate(rows[::-1], start=2):
            for column, value in enumerate(row, start=1):
                sheet.cell(number, column, value)
        sheet.insert_cols(2)
        sheet["B1"], sheet["B4"] = "remark", "Asked the doctor"
    put(book["Visits"], 4, note=f"Late. {NOTE}")
    read = back(book)
    assert decisions(read) == decisions(decided())
    first = read.visits[0]
    assert (first.cells["remark"], read.columns.titles["remark"]) == ("Asked the doctor", "remark")
    assert first.lines[0].proposed.evidence.quoting(first.note.encode()).words == "wheezy chest"


@pytest.mark.parametrize(
    ("sheet", "row", "cells", "message"),
    [
        ("Codes", 2, {"decision": "J45.99"}, "Cell F2 of the sheet Codes in w.xlsx: .* no such"),
        ("Codes", 3, {"decision": "J45.2"}, "Cell F3 .* not billable"),
        ("Codes", 3, {"code": "S27.31"}, "Cell D3 .* not billable"),
        ("Codes", 4, {"decision": "J45"}, "Cell F4 .* not billable"),
        ("Codes", 2, {"decision": "maybe"}, "Cell F2 .* accept, reject or one code"),
        ("Codes", 2, {"decision": "replace"}, "Cell F2 .* accept, reject or one code"),
        ("Codes", 2, {"decision": "R50", "code": "I50"}, "Cell F2 .* two typed codes"),
        ("Codes", 2, {"code": None}, "Cell D2 .* choose reject"),
        ("Codes", 6, {"code": "R50"}, "Cell A6 .* number of a visit"),
        ("Codes", 6, {"visit": 1, "code": "K76", "decision": "reject"}, "Cell F6 .* Row 3"),
        ("Codes", 6, {"visit": 1, "mrn": "002", "code": "R50"}, "Cell A6 .* another patient's"),
        ("Codes", 3, {"visit": 2}, "lacks a row for a code of visit 1"),
        ("Codes", 1, {"decision": "verdict"}, "lost a column"),
        ("Visits", 2, {"codes": "R50"}, "Cell F2 of the sheet Visits .* in the sheet Codes"),
        ("Visits", 2, {"visit": 9}, "Cell A2 .* sorted"),
        ("Visits", 2, {"proposals": "{"}, "hidden column"),
    ],
)
def test_an_edit_that_cannot_be_followed_is_refused_with_its_cell(sheet, row, cells, message):
    book = opened(sample())
    put(book[sheet], row, **cells)
    with pytest.raises(StealthError, match=message):
        back(book)


def test_another_release_a_newer_version_and_another_workbook_are_refused():
    content = to_xlsx(sample())
    with pytest.raises(StealthError, match=f"{RELEASE}.*`code_set`"):
        read_worklist(io.BytesIO(content))
    book = opened(sample())
    stored = book["About"].cell(book["About"].max_row, 3)
    stored.value = stored.value.replace('"version": 1', '"version": 2')
    with pytest.raises(StealthError, match="Upgrade"):
        back(book)
    with pytest.raises(StealthError, match="not a worklist"):
        back(Workbook())
    assert is_worklist(stream := io.BytesIO(content)) and stream.tell() == 0
    assert not is_worklist(io.BytesIO(b"text,code\n"))


def test_no_worklist_is_written_that_is_too_large_to_read_back(monkeypatch):
    for limit in "data.sheets.MAX_UNPACKED_BYTES", "coding.worklist_sheets.MAX_VISITS":
        with monkeypatch.context() as patch, pytest.raises(StealthError, match="Split the input"):
            patch.setattr(f"stealth_model.{limit}", 2)
            to_xlsx(sample())


def check_as_saved(read):
    assert decisions(read) == decisions(decided())
    assert statuses(read) == statuses(decided())
    assert read.visits[0].result.findings[0].evidence.words == "fever"


def test_version_1_opens_as_libreoffice_saved_it():
    check_as_saved(read_worklist(SAVED, CODES))


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_opens_and_saves_a_new_one(tmp_path):
    export(decided(), tmp_path / "w.xlsx")
    command = ["soffice", f"-env:UserInstallation={(tmp_path / 'user').as_uri()}", "--headless"]
    command += ["--convert-to", "xlsx", "--outdir", "saved", "w.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    check_as_saved(read_worklist(tmp_path / "saved" / "w.xlsx", CODES))


def test_the_csv_has_the_codes_that_stand():
    first, second, third = csv.DictReader(io.StringIO(to_csv(decided()).decode("utf-8-sig"), ""))
    names = "codes", "codes_confirmed", "codes_rejected", "codes_confidence", "codes_to_review"
    assert [first[name] for name in names] == ["J45.20 K76", "J45.20 K76", "J45.9", " | 0.9", ""]
    assert (first["note"], first["codes_evidence"]) == (NOTE, "wheezy chest | bad liver")
    assert (second["codes"], third["codes"], third["error"]) == ("R50", "", "The text is empty.")


@pytest.mark.parametrize("make", [sample, decided])
@pytest.mark.parametrize(
    "filing", [Filing(patient_system="urn:oid:1.2"), Filing(resource_ids=True)]
)
def test_conditions_are_valid_r4_and_hold_no_word_of_the_note(make, filing):
    """fhirclient's classes are generated from FHIR 4.0.1. They check no code and no invariant."""
    assert "Generated from FHIR 4.0.1" in Path(Condition.__init__.__code__.co_filename).read_text()
    made = resources(replace(make(), filing=filing))
    for resource in made:
        assert Condition(resource, strict=True).as_json() == resource
        assert re.fullmatch(r"[A-Za-z0-9.-]{1,64}", resource["id"])
        assert "clinicalStatus" not in resource  # which con-5 forbids beside entered-in-error
    assert not re.search("wheezy|bad|Café|hot", json.dumps(made, ensure_ascii=False))
    for damage in {"subject": None}, {"recordedDate": "02/01/2031"}, {"context": {}}:
        with pytest.raises(FHIRValidationError):
            Condition(made[0] | damage, strict=True)


def test_a_condition_has_its_release_its_patient_its_encounter_and_its_date():
    first, _ = resources(replace(sample(), filing=Filing(patient_system="urn:oid:1.2")))
    assert first["code"]["coding"] == [
        {
            "system": "http://hl7.org/fhir/sid/icd-10-cm",
            "version": RELEASE,
            "code": "J45.9",
            "display": "Asthma, unspecified",
        }
    ]
    assert first["subject"]["identifier"] == {"system": "urn:oid:1.2", "value": "001"}
    assert (first["encounter"]["identifier"], first["recordedDate"]) == (
        {"value": "e1"},
        "2031-01-02",
    )
    first, _ = resources(replace(sample(), filing=Filing(resource_ids=True, date_column="")))
    assert (first["subject"], "recordedDate" in first) == ({"reference": "Patient/001"}, False)


def test_a_second_import_updates_the_first():
    assert statuses(sample()) == [("J45.9", "unconfirmed"), ("K76", "unconfirmed")]
    assert statuses(decided()) == [
        *[("J45.20", "confirmed"), ("K76", "confirmed")],
        *[("J45.9", "entered-in-error"), ("R50", "confirmed")],
    ]
    moved = decided()
    moved.visits = [*moved.visits[::-1], sample().visits[0]]
    before, after = ([one["id"] for one in resources(w)] for w in (sample(), moved))
    assert set(before) < set(after) and len(set(after)) == len(after) == 4
    assert ("K76", "confirmed") in statuses(moved)
    assert before[0] == "073b4394-8242-519d-a7d6-ef5e67077767"  # a later release must give it too


@pytest.mark.parametrize(
    ("written", "order", "expected"),
    [
        *(
            (one, None, "2031-02-13")
            for one in ("2031-02-13 09:30:00", "2031-02-13T23:30:00-05:00")
        ),
        *((one, None, "2031-02-13") for one in ("13/02/2031", "2/13/2031 9:30 AM", "20310213")),
        *((one, None, "2031-02-13") for one in ("13-Feb-31", "February 13, 2031", "13.02.2031")),
        ("02/02/2031", None, "2031-02-02"),
        ("01/02/2031", "dmy", "2031-02-01"),
        ("1/2/31", "mdy", "2031-01-02"),
        ("01/02/2031", None, "visit 1 could start with its day or its month.*date_order"),
        ("13/02/26", None, "could start with"),
        ("13/02/2031", "mdy", "is no date in the order"),
        *((one, None, "is no date") for one in ("2031-02-30", "47891", "soon", "2031")),
    ],
)
def test_a_date_is_read_only_if_it_has_one_meaning(written, order, expected):
    worklist = replace(sample(), filing=Filing(date_order=order))
    worklist.visits[0].cells["date"] = written
    if expected[0] == "2":
        assert resources(worklist)[0]["recordedDate"] == expected
    else:
        with pytest.raises(StealthError, match=expected) as refusal:
            to_ndjson(worklist)
        assert written not in str(refusal.value)


@pytest.mark.parametrize(
    ("filing", "patient", "message"),
    [
        (Filing(), "", "'mrn' of visit 1 is empty"),
        (Filing(), "1.23457E+11", "changed into a number"),
        (Filing(), "41.0", "changed into a number"),
        (Filing(resource_ids=True), "a/b", "no FHIR id"),
        (Filing("who"), "1", "names no column.*'mrn', 'encounter_id', 'date'.$"),
        (Filing("Note"), "1", "the note's own column"),
        (Filing(""), "1", "needs each visit's patient"),
    ],
)
def test_no_condition_is_filed_under_a_doubtful_patient(filing, patient, message):
    worklist = replace(sample(), filing=filing)
    worklist.visits[0].cells["mrn"] = patient
    with pytest.raises(StealthError, match=message):
        to_ndjson(worklist)


def test_only_corrections_that_hold_for_any_note_become_terms():
    worklist = decided()
    terms, left_out = corrections(worklist)
    assert {term.text: term.fields["code"] for term in terms} == {
        "wheezy chest": "J45.20",
        "hot": "R50",
    }
    assert left_out == 0
    worklist.visits.append(other := sample().visits[0])
    other.accept(0)
    other.replace(1, "Z82.5", CODES)
    worklist.visits[0].undo(1)
    terms, left_out = corrections(worklist)
    assert ([term.text for term in terms], left_out) == (["hot"], 2)


@pytest.mark.parametrize(
    ("code", "silent", "explicit"),
    [
        ("M25.561", "knee pain", "Rt knee pain"),
        ("M25.561", "left knee pain", "knee pain (right)"),
        ("M17.0", "worn knees", "both knees worn"),
        ("S93.401D", "right ankle sprain", "healing right ankle sprain"),
        ("N18.32", "CKD", "CKD IIIb"),
        ("O23.42", "UTI in pregnancy", "UTI at 20 weeks"),
    ],
)
def test_one_patient_s_side_or_circumstance_is_not_taught_for_all(code, silent, explicit):
    worklist = replace(sample(), code_set=CodeSet.load())
    worklist.visits[1].add(code, worklist.code_set, silent)
    worklist.visits[2].add(code, worklist.code_set, explicit)
    terms, left_out = corrections(worklist)
    assert ([term.text for term in terms], left_out) == ([explicit], 1)


def test_a_visit_that_was_left_with_no_code_stays_done(tmp_path):
    book = opened(sample())
    put(book["Codes"], 4, decision="accept")
    read = again(back(book))
    assert [(one.is_decided, one.needs_review) for one in read.visits[1:]] == [
        (True, False),
        (False, True),
    ]
    export(read, tmp_path / "w.xlsx")
    with pytest.raises(StealthError, match="never overwritten"):
        export(sample(), tmp_path / "w.xlsx")


def test_a_code_that_was_added_to_a_failed_visit_has_its_release():
    worklist = replace(sample(), visits=[Visit({}, "", Result("1", "error", error="Empty."))])
    worklist.visits[0].add("R50", CODES)
    [row] = csv.DictReader(io.StringIO(to_csv(worklist).decode("utf-8-sig"), ""))
    assert (row["codes"], row["code_set"]) == ("R50", RELEASE)
