"""A visit's codes and findings. What needs the head's finer judgement uses made-up results."""

import csv
import html
import io
import json
import re
import threading
from datetime import date
from typing import get_args

import pytest

from pages.common import answers, engine
from pages.common.staged_index import StagedIndex
from pages.common.state import NOTE
from stealth_model.answers.results import (
    Assertion,
    Candidate,
    Code,
    Evidence,
    NoteFinding,
    Result,
    Status,
)
from stealth_model.crypto import encrypt
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index, builtin

ENTRY = Candidate("J45", "Asthma", 0.9, {"code": "J45"})
TABULAR = """<ICD10CM.tabular><version>{year}</version><chapter><section>
<diag><name>J45</name><desc>Asthma</desc>
<diag><name>J45.7</name><desc>Asthma, new</desc></diag></diag>
<diag><name>I10</name><desc>Essential hypertension</desc></diag>
</section></chapter></ICD10CM.tabular>"""


@pytest.fixture
def coder(visit, clinical_index, monkeypatch):
    monkeypatch.setenv("STEALTH_APP_INDEX", str(clinical_index))
    return visit("reconstruct")


def answer_with(monkeypatch, result):
    monkeypatch.setattr(Reconstructor, "reconstruct", lambda *_, **__: [result])
    monkeypatch.setattr(Reconstructor, "seconds", {"search": 0.1})


def csv_rows(saved):
    return list(csv.DictReader(io.StringIO(saved.decode("utf-8-sig"))))


def marks(visitor):
    found = re.findall(r'<mark data-span[^>]*class="(\w+)">([^<]*)', visitor.html)
    return [(assertion, html.unescape(words)) for assertion, words in found]


def test_a_note_gets_its_codes_first_and_in_every_download(coder):
    shown = coder.texts("code")
    assert {"J45", "E11", "E78"} <= {code[:3] for code in shown}
    assert coder.html.index("rows codes") < coder.html.index('"words"')
    assert {("absent", "chest pain"), ("family", "breast cancer")} <= set(marks(coder))
    assert coder.texts("words") == [NOTE]
    [row] = [row for row in coder.table("codes") if row[0].startswith("E11")]
    assert row[0] == "E11.9Billable" and "%" in row[2]
    assert row[1].startswith("Type 2 diabetes mellitus without complications“Type 2 diabetes”")
    assert "Absent" in [row[2] for row in coder.table("findings") if "“chest pain”" in row[0]]
    assert "ICD-10-CM of April 2026" in coder.html and "a person to review" in coder.html
    assert ("Ended on 2026-09-30" in coder.html) == (date.today() > date(2026, 9, 30))

    [saved] = csv_rows(coder.download("Results as CSV"))
    assert (saved["codes"].split(), saved["code_set"]) == (shown, "April 2026")
    assert "Type 2 diabetes" in saved["codes_evidence"].split(" | ")
    said = {row["words"]: row["assertion"] for row in csv_rows(coder.download("Findings as CSV"))}
    assert said["chest pain"] == "absent"
    assert [code["code"] for code in json.loads(coder.download("JSON Lines"))["codes"]] == shown
    assert coder.open("home").click("Send a note").texts("code") == shown


def test_an_uploaded_envelope_has_places_but_no_words(coder):
    envelope = encrypt(NOTE, coder.app.session_state["master_key"]).to_json()
    coder.set(envelope_source="Upload").upload("envelopes", "e.jsonl", envelope.encode())
    start = NOTE.index("Hyperlipidemia")
    assert f"Bytes {start} to {start + 14}" in coder.texts("note evidence")
    assert b"words" not in coder.download("JSON Lines") + coder.download("Findings as CSV")


def test_several_diagnoses_or_a_denial_read_as_answers(coder):
    several = coder.set(answer_with="One entry").answer
    assert several == ("No single entry", "The note has several findings")
    denial = coder.set(text="Denies chest pain.").answer
    assert denial == ("No single entry", "The note names nothing that the patient has now")
    assert "only denies" in coder.html and not coder.table("codes")
    assert "No match" not in coder.html


def test_a_batch_has_each_messages_codes(coder):
    coder.set(one_a_line=True).set(text=f"Asthma and migraine\nDenies chest pain\n{'a' * 70_000}")
    rows = coder.table("batch codes")
    assert [row[1][:3] for row in rows] == ["J45", "G43", "No ", "Ref"]
    assert [row[0] for row in rows[:3]] == ["Asthma and migraine", "", "Denies chest pain"]
    assert [coder.figures[name] for name in ("Visits", "Codes", "Refused")] == ["3", "2", "1"]


def test_a_doubtful_code_has_a_mark_and_alternatives_and_its_words_stay_text(coder, monkeypatch):
    words, others = "=<img src=x> **é**", (("J45.20", "Mild asthma"),)
    place = Evidence(0, len(words.encode()))
    proposed = (
        Code("J45", "Asthma", False, 0.4, True, others, place),
        Code("I10", "Hypertension", True, 0.9, False, others),
    )
    findings = tuple(
        NoteFinding(assertion, "related", ENTRY, 0.9, assertion == "present", place)
        for assertion in get_args(Assertion)
    )
    held = NoteFinding("present", "review", None, 0.3)
    answer_with(monkeypatch, Result("1", "no_match", findings=(*findings, held), codes=proposed))
    assert coder.set(text=words).table("codes") == [
        ["J45Not billable", f"Asthma“{words}”or J45.20 Mild asthma", "40%Review"],
        ["I10Billable", "Hypertension", "90%"],
    ]
    *rows, unsure = coder.table("findings")
    tags = ["PresentAddressed", "Absent", "In the family", "In the past", "Possible"]
    assert [row[2] for row in rows] == tags and "review" in unsure[0]
    assert "<img src=x" not in coder.html
    assert csv_rows(coder.download("Findings as CSV"))[0]["words"] == f"'{words}"


def test_marks_fall_on_their_words_and_the_note_stays_whole(coder, monkeypatch):
    text = "Fièvre 🤒 & <b>no</b> chest wall pain"
    spans = {"Fièvre": "present", "chest wall": "absent", "wall pain": "possible"}
    findings = tuple(
        NoteFinding(said, "related", ENTRY, evidence=Evidence(at, at + len(words.encode())))
        for words, said in spans.items()
        for at in [text.encode().index(words.encode())]
    )
    answer_with(monkeypatch, Result("1", "no_match", findings=findings, codes=()))
    assert coder.set(text=text).texts("words") == [text]
    assert marks(coder) == [("present", "Fièvre"), ("absent", "chest wall"), ("possible", " pain")]


def test_a_batch_of_entries_has_their_confidence(coder):
    coder.set(one_a_line=True, answer_with="One entry").set(text="Asthma\nMigraine")
    assert [row[4][-1] for row in coder.table("batch entries")] == ["%", "%"]


def test_an_unsure_answer_is_shown_as_held_back(coder, monkeypatch):
    assert set(answers.GRADES) == set(get_args(Status))
    answer_with(monkeypatch, Result("1", "review", (ENTRY,), confidence=0.3))
    assert coder.set(text="wheezy").answer == ("For review", "Held back for a person to choose")


def test_an_error_in_a_download_is_in_the_apps_words(coder, monkeypatch):
    answer_with(monkeypatch, Result("1", "error", error="Raise `max_bytes`."))
    _, shown = coder.set(text="long").answer
    assert shown == "Raise the limit on the command line."
    assert json.loads(coder.download("JSON Lines"))["error"] == shown
    for label in ("Results as CSV", "Findings as CSV"):
        assert csv_rows(coder.download(label))[0]["error"] == shown


def test_there_are_no_codes_until_the_index_is_whole(visit, clinical_index, tmp_path, monkeypatch):
    built = threading.Event()

    def finish(staged, _):
        built.wait()
        staged.index = Index.load(clinical_index)

    monkeypatch.setattr(StagedIndex, "finish", finish)
    monkeypatch.setattr(builtin, "cache_dir", lambda: tmp_path)
    monkeypatch.setenv("STEALTH_APP_INDEX", "icd10")
    try:
        visitor = visit("home").click("Send a note")
        for page in ("home", "reconstruct"):
            assert "still being built" in visitor.open(page).texts("notice warn")[0]
            assert visitor.table("findings") and not visitor.table("codes")
        assert not [button for button in visitor.app.button if "CSV" in button.label]
    finally:
        built.set()
    for job in engine.started().jobs:
        job.result()
    assert "E11.9" in visitor.run().texts("code") and not visitor.texts("notice warn")
    engine._engine.clear("icd10", None)


def test_another_release_gives_its_own_codes(visit, tmp_path, monkeypatch):
    year = date.today().year + 1
    (file := tmp_path / "tabular.xml").write_text(TABULAR.format(year=year))
    monkeypatch.setenv("STEALTH_CACHE", str(tmp_path))
    monkeypatch.setenv("STEALTH_APP_INDEX", "icd10")
    monkeypatch.setenv("STEALTH_APP_CODE_SET", str(file))
    visitor = visit("encrypt", text="Asthma")
    for job in engine.started().jobs:
        job.result()
    assert visitor.open("reconstruct").texts("code") == ["J45.7"]
    assert f"ICD-10-CM of October {year - 1}" in visitor.html and "Ended" not in visitor.html
