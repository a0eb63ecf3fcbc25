"""`--code-set`, and a visit's codes in the output of `reconstruct` and `send`."""

import csv
import json
import re
import sys
import zipfile
from pathlib import Path

import pytest
from openpyxl import load_workbook

from stealth_model.coding import handover
from stealth_model.coding.filing import Filing
from stealth_model.coding.joining import Register
from stealth_model.encoder import save_encoder
from stealth_model.errors import StealthError
from stealth_model.findings.finder import Finder
from stealth_model.retrieval import builtin
from stealth_model.service.sending import Sending
from stealth_model.service.server import Server
from tests.cli.conftest import stealth  # noqa: F401
from tests.coding.tabular import RELEASE
from tests.coding.test_worklist import put, records
from tests.findings.reading import marked_finder
from tests.service.serving import KEY, serving

NOTES = 'mrn,text\n7,"é -fever, !Injury of LEFT lung, !astma"\n8,-asthma\n'
CODES = {"S27.31XA": "Injury of left lung, initial encounter", "J45.9": "Asthma, unspecified"}


@pytest.fixture
def run(stealth, tiny_encoder, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Finder, "of", marked_finder)
    monkeypatch.setattr(builtin, "cache_dir", lambda: tmp_path / "cache")
    save_encoder(tiny_encoder, "tiny")
    KEY.save("server.key")
    Path("notes.csv").write_text(NOTES, encoding="utf-8")
    return stealth


def table(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_reconstruct_gives_codes_and_names_their_release(run, tiny_list):
    run("keygen --out key")
    run("encrypt notes.csv --key key --out in.enc")
    line = f"reconstruct in.enc --key key --index icd10 --model tiny --code-set {tiny_list}"
    done = run(f"{line} --codes-only code")
    visit, denial = done.rows
    assert {one["code"]: one["description"] for one in visit["codes"]} == CODES
    assert all(one["billable"] and "start" not in one for one in visit["codes"])
    assert (visit["code_set"], denial["codes"], "findings" in visit) == (RELEASE, [], False)
    assert "2 visits: 2 codes" in done.err

    assert run(f"{line} --evidence --out out.csv").status == 0
    visit, denial = table("out.csv")
    assert (visit["codes"], visit["code_set"], denial["codes"]) == (" ".join(CODES), RELEASE, "")
    assert visit["codes_description"] == " | ".join(CODES.values())
    assert visit["codes_evidence"] == "12 to 31 | 34 to 39"
    assert json.loads(Path("out.csv.manifest.json").read_text())["settings"]["code_set"] == RELEASE
    assert "LEFT" not in Path("out.csv").read_text("utf-8") + done.out + done.err


def test_an_index_keeps_to_its_release(run, tiny_list):
    assert run(f"index icd10 --model tiny --code-set {tiny_list} --out index").status == 0
    run("keygen --out key")
    run("encrypt notes.csv --key key --out in.enc")
    line = "reconstruct in.enc --key key --index index --model tiny"
    error = run(line).error
    assert RELEASE in error and "April 2026" in error and "--code-set" in error
    assert run(f"{line} --code-set {tiny_list}").rows[0]["code_set"] == RELEASE
    assert "no tabular list" in run(f"{line} --code-set notes.csv").error


def test_serve_names_its_release(run, tiny_list, monkeypatch):
    served = []
    monkeypatch.setattr(Server, "run", lambda own: served.append(own._endpoints.description))
    for name in "_log_requests", "_drain_on_signals":  # these would change the whole process
        monkeypatch.setattr(f"stealth_model.cli.commands.serve.{name}", lambda *_: None)
    monkeypatch.setattr("stealth_model.service.server.forbid_core_dumps", lambda: None)
    line = "serve --index icd10 --key server.key --port 0 --model tiny --dtype float32"
    done = run(line, "--code-set", tiny_list)
    assert (done.status, served[0].code_set) == (0, RELEASE)
    assert RELEASE in done.err


def test_send_quotes_each_code_s_words_and_needs_the_server_s_release(run, coded, tiny_list):
    with serving(coded) as server:
        line = f"send notes.csv --to {server.url} --server-key server.key.pub"
        refused = run(f"{line} --out refused.csv").error
        visit, denial = run(f"{line} --code-set {tiny_list} --codes-only code").rows
        assert run(f"{line} --code-set {tiny_list} --out out.csv").status == 0
    assert RELEASE in refused and "April 2026" in refused and "--code-set" in refused
    assert not list(Path().glob("refused*"))
    assert [(one["code"], one["start"], one["end"], one["words"]) for one in visit["codes"]] == [
        ("S27.31XA", 12, 31, "Injury of LEFT lung"),
        ("J45.9", 34, 39, "astma"),
    ]
    assert (visit["mrn"], visit["code_set"], denial["codes"]) == ("7", RELEASE, [])
    assert [(row["mrn"], row["codes"], row["codes_evidence"]) for row in table("out.csv")] == [
        ("7", " ".join(CODES), "Injury of LEFT lung | astma"),
        ("8", "", ""),
    ]


VISITS = """id,MRN,encounter_id,seen,complaint,assessment
a,007,e1,13/01/2031,-fever,"!Injury of LEFT lung, !astma"
b,008,e2,14/01/2031,-asthma,
c,009,e3,15/01/2031,,
"""
PARTS = "--column complaint --column assessment"


def conditions(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def decide(name, *decisions):
    book = load_workbook(name)
    for row, decision in enumerate(decisions, start=2):
        put(book["Codes"], row, decision=decision)
    book.save(name)


@pytest.fixture
def send(run, coded, tiny_list):
    Path("visits.csv").write_text(VISITS)
    with serving(coded) as server:
        to = f"--to {server.url} --server-key server.key.pub --code-set {tiny_list}"
        yield lambda line: run(f"send {line} {to}")


def test_from_send_through_a_coder_to_the_record_system(run, send, tiny_list):
    done = send(f"visits.csv {PARTS} --date-column seen --out w.xlsx")
    assert "3 visits: 2 codes" in done.err and "(1 with no code, 1 with an error)" in done.err
    assert [row["evidence"] for row in records(load_workbook("w.xlsx")["Codes"])] == [
        *("Injury of LEFT lung", "astma", None, None)
    ]
    done = send(f"visits.csv {PARTS} --date-column seen --out first.ndjson")
    assert "the patient from 'MRN', the encounter from 'encounter_id'" in done.err
    uncoded = table("first.ndjson.uncoded.csv")
    assert [(row["id"], row["MRN"]) for row in uncoded] == [("b", "008"), ("c", "009")]

    decide("w.xlsx", "reject", "J45.21", "R50")
    export = f"export w.xlsx --code-set {tiny_list} --out"
    assert "3 visits: 2 codes, 0 to review, 2 confirmed" in run(f"{export} final.csv").err
    assert [row["codes"] for row in table("final.csv")] == ["J45.21", "R50", ""]
    assert run(f"{export} final.ndjson").status == 0
    final = {one["id"]: one for one in conditions("final.ndjson")}
    for first in conditions("first.ndjson"):
        assert final[first["id"]]["verificationStatus"]["coding"][0]["code"] == "entered-in-error"
        assert final[first["id"]]["recordedDate"] == first["recordedDate"] == "2031-01-13"
    assert {path.stat().st_mode & 0o777 for path in Path().glob("fi*")} == {0o600}

    for saved in Path("w.xlsx").read_bytes(), b"\xd0\xcf\x11\xe0 with a password":
        Path("w.xlsx").write_bytes(saved)
        assert "coder's work" in send(f"visits.csv {PARTS} --out w.xlsx").error
        assert Path("w.xlsx").read_bytes() == saved


def test_a_corrected_worklist_gives_the_same_words_the_corrected_code(run, send, tiny_list):
    send(f"visits.csv {PARTS} --out w.xlsx")
    assert Path("w.xlsx").stat().st_mode & 0o777 == 0o600
    run("keygen --out key")
    run("encrypt notes.csv --key key --out in.enc")
    line = f"reconstruct in.enc --key key --index icd10 --model tiny --code-set {tiny_list}"
    assert "no replaced or added code" in run(f"{line} --terms w.xlsx").error
    decide("w.xlsx", "accept", "K76")
    done = run(f"{line} --terms w.xlsx")
    assert [one["code"] for one in done.rows[0]["codes"]] == ["S27.31XA", "K76"]
    assert "Terms from the worklist w.xlsx: 1." in done.err


def test_a_fault_in_the_table_stops_fhir_before_any_note_is_sent(send, monkeypatch):
    monkeypatch.setattr(Sending, "answers", None)
    Path("visits.csv").write_text(VISITS.replace("15/01", "05/01"))
    error = send(f"visits.csv {PARTS} --date-column seen --out o.ndjson").error
    assert "'seen' of visit 3" in error and "--date-order dmy" in error
    Path("visits.csv").write_text("who,text\n1,+fever\n")
    assert "--patient-column. Choose from 'who'" in send("visits.csv --out o.ndjson").error
    assert not list(Path().glob("o.*"))


def test_a_killed_worklist_resumes(send, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(handover, "to_xlsx", lambda _: sys.exit(143))
        assert send(f"visits.csv {PARTS} --out w.xlsx").status == 143
    assert not any(b"astma" in path.read_bytes() for path in Path("w.xlsx.unfinished").iterdir())
    assert "(3 from an earlier run)" in send(f"visits.csv {PARTS} --out w.xlsx").err
    assert records(load_workbook("w.xlsx")["Codes"])[1]["evidence"] == "astma"


def test_no_layout_repeats_the_note(send):
    for options, rows in ("", 3), ("--findings", 5):
        send(f"visits.csv {PARTS} {options} --out o.csv")
        assert len(table("o.csv")) == rows
        assert Path("o.csv").read_text("utf-8").count("!astma") == 1
    assert [row["id"] for row in table("o.csv")] == [*"aaabc"]


def test_reconstruct_writes_no_word_of_a_note_until_its_sender_adds_them(run, send, tiny_list):
    run("keygen --out key")
    run(f"encrypt visits.csv {PARTS} --key key --out in.enc")
    line = f"reconstruct in.enc --key key --index icd10 --model tiny --code-set {tiny_list}"
    assert "--visits" in run(f"{line} --out r.ndjson").error
    assert ".xlsx or .ndjson" in run(f"{line} --visits visits.csv --out r.csv").error
    for out in "r.xlsx", "r.ndjson":
        run(f"{line} --visits visits.csv --date-column seen --findings --out {out}")
    send(f"visits.csv {PARTS} --date-column seen --out s.ndjson")
    assert conditions("r.ndjson") == conditions("s.ndjson") != []
    with zipfile.ZipFile("r.xlsx") as archive:
        assert not any(re.search(b"LEFT|astma", archive.read(n)) for n in archive.namelist())
    first = records(load_workbook("r.xlsx")["Codes"])[0]
    assert (first["MRN"], first["context"]) == ("007", "bytes 32 to 51")

    decide("r.xlsx", "accept", "K76")
    export = f"export r.xlsx --code-set {tiny_list} --visits visits.csv --out w.xlsx"
    assert "not the one that was coded" in run(f"{export} --column assessment").error
    assert run(f"{export} {PARTS}").status == 0
    second = records(load_workbook("w.xlsx")["Codes"])[1]
    assert (second["evidence"], second["decision"]) == ("astma", "K76")

    for changed, message in ("b,008", "repeats an id"), ("z,007", "No row of visits.csv"):
        Path("visits.csv").write_text(VISITS.replace("a,007", changed))
        assert message in run(f"{line} --visits visits.csv --out o.ndjson").error


def test_a_table_with_no_ids_gives_its_patients_but_a_row_of_data_is_never_shown(tmp_path):
    (path := tmp_path / "v.csv").write_text("MRN,Date of Service,Assessment\n007,2031-01-02,gout\n")
    for is_fhir in True, False:
        register = Register.without_notes(path, None, Filing(), is_fhir)
        assert register.rows == [(None, {"MRN": "007", "Date of Service": "2031-01-02"})]
    path.write_text("007,2031-01-02,gout\n008,2031-01-02,asthma\n")
    with pytest.raises(StealthError, match="patient_column") as refusal:
        Register.without_notes(path, None, Filing(), True)
    assert not re.search("007|gout", str(refusal.value))


def test_a_note_in_another_script_is_not_sent_to_a_model_that_gives_no_codes(send):
    Path("visits.csv").write_text("id,text\n1,患者有高血压\n", encoding="utf-8")
    error = send("visits.csv --out o.csv").error
    assert "translate" in error and "multilingual" not in error
