"""The studies of notes: findings and visits."""

import json
import random
from types import SimpleNamespace

import pytest

from stealth_model.answers.results import Candidate, NoteFinding, Result
from stealth_model.coding.code_set import CodeSet
from stealth_model.errors import StealthError
from stealth_model.evaluation import run_study
from stealth_model.evaluation.studies import findings, visits
from stealth_model.evaluation.studies.asking import Asker
from stealth_model.evaluation.studies.marked import Marked, load_source

ASSERTIONS = {"+": "present", "-": "absent", "^": "family"}


class Scripted(Asker):
    """A text spells its own answer: its codes, each after its assertion. `?` makes it unsure."""

    def __init__(self):
        settings = SimpleNamespace(group_by="id", builtin="icd10")
        self.reconstructor = SimpleNamespace(index=SimpleNamespace(settings=settings))

    def ask(self, texts):
        def answer(text):
            words = [word.strip(",;") for word in text.split() if word != "and"]
            entries = [Candidate(word.strip("+-^?"), "", 1, {}) for word in words]
            said = tuple(
                NoteFinding(ASSERTIONS.get(word[0], "present"), "match", entry)
                for word, entry in zip(words, entries, strict=True)
            )
            sureness = 0.4 if "?" in text else 0.9
            return Result("1", "match", (entries[0],), confidence=sureness, findings=said)

        return {text: answer(text) for text in texts}


def figures(rows):
    return {(row["measure"], row["model"]): (row["count"], row["value"]) for row in rows}


def test_assertions_are_judged_on_the_conditions_that_were_found():
    marked = [
        Marked("+R06.2? -R06.0", "R06.0", truth=True, baseline=True),  # the very code decides
        Marked("+J18.1", "J18.9", truth=True, baseline=True),
        Marked("^I10", "I10", truth=False, baseline=False),
        Marked("+K35", "M10", truth=False, baseline=True),  # not found
        Marked("+R50", "R50?", truth=True, baseline=False),  # unsure when alone
    ]
    assert figures(findings._negation(marked, Scripted(), 0.8)) == {
        ("confident alone", None): (5, 0.8),
        ("category found", None): (4, 0.75),
        ("negated called absent", None): (2, 0.5),
        ("negated called absent", "baseline"): (2, 1),
        ("affirmed called the patient's", None): (1, 0),
        ("affirmed called the patient's", "baseline"): (1, 1),
        ("negated, yet the message's answer", None): (2, 0.5),
    }


def test_a_list_counts_only_what_is_called_present():
    found = figures(findings._lists(["A00", "-B00", "C00 D00", "E00", "^F00", "G00"], Scripted()))
    assert (found["list precision", None], found["list recall", None]) == ((4, 0.75), (5, 0.6))


def measured(study, files, reconstructor, monkeypatch, **options):
    """On real envelopes. A text's own marks say what the head finds in it."""
    monkeypatch.setattr(study, "Reconstructor", lambda *_, **__: reconstructor)
    rows = run_study(study.__name__.rpartition(".")[2], files, **options).rows
    own = rows[rows.model != "baseline"]
    return {(row.data, row.measure): (row.count, row.value) for row in own.itertuples()}


def test_the_study_reads_each_kind_of_file(coded, tmp_path, monkeypatch):
    spans = [{"start": 3, "end": 8}, {"start": 11, "end": 17, "polarity": "NEG"}]
    spans += [{"start": 19, "end": 23}, {"start": 25, "end": 29}]
    files = {
        "names.txt": "+fever\n+asthma\n",
        "negation.csv": "Text,Condition,Negated\n+Asthma -fever,asthma,FALSE\n"
        "+Asthma -fever,fever,yes\n",
        "history.csv": "text,condition,time\n@asthma +fever,ASTHMA,historical\n"
        "@asthma @fever,fever,recent\n@asthma +fever,pain,recent\n",
        "spans.jsonl": json.dumps({"text": "é +fever, +asthma, pain, lung +a", "spans": spans}),
        "cases.csv": f"text,label\n+fever -asthma +liver disease{' ' * 250}^aki,R50.9|I50\n"
        f"%asthma{' ' * 250}+fever,J45|R50\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content, "utf-8")
    paths = [tmp_path / name for name in files]
    found = measured(findings, paths, coded, monkeypatch, min_confidence=0)
    wanted = {
        ("names", "list recall"): (2, 1),
        ("names", "a name a line, recall"): (2, 1),
        ("negation", "category found"): (2, 1),
        ("negation", "negated called absent"): (1, 1),
        ("negation", "affirmed called the patient's"): (1, 1),
        ("history", "found"): (3, 2 / 3),
        ("history", "historical called historical"): (1, 1),
        ("history", "recent not called so"): (1, 0),
        ("spans", "mention precision"): (3, 2 / 3),
        ("spans", "mention recall"): (4, 0.5),
        ("spans", "mention F1"): (4, 4 / 7),
        ("spans", "negated not called present"): (1, 0),
        ("cases", "category precision"): (4, 0.75),
        ("cases", "category recall"): (4, 0.75),
    }
    assert {name: found.get(name) for name in wanted} == wanted


def test_the_visits_study_scores_exact_codes_and_sides(coded, tmp_path, monkeypatch):
    notes = {"PLAN\n\n1. !chronic asthma, !aki": "J4521|N17", "+fever, -asthma": "R50|I50"}
    rows = (json.dumps({"text": text, "label": label}) for text, label in notes.items())
    (file := tmp_path / "visits.jsonl").write_text("\n".join(rows))
    sides = {"+injury of left lung": "left", "+injury of right lung": "left", "+fever": "right"}
    monkeypatch.setattr(visits, "sided_phrases", lambda *_: sides)
    found = measured(visits, [file], coded, monkeypatch, min_confidence=0)
    wanted = {
        ("visits", "exact code: precision"): (3, 2 / 3),
        ("visits", "exact code: recall"): (4, 0.5),
        ("visits", "exact code, run in: F1"): (4, 4 / 7),
        ("visits", "category: F1"): (4, 6 / 7),
        ("visits", "confident and exactly right"): (3, 2 / 3),
        ("sided phrases", "right side"): (3, 1 / 3),
        ("sided phrases", "opposite side"): (3, 1 / 3),
    }
    assert {name: found.get(name) for name in wanted} == wanted
    (file := tmp_path / "bare.txt").write_text("fever\nasthma\n")
    with pytest.raises(StealthError, match="has no codes"):
        run_study("visits", [file])


def test_a_note_that_is_run_in_keeps_its_words_and_loses_its_layout():
    note = "FAMILY HISTORY\n\n• Gout\n\nVITALS:\n- BP 120/80\n2. Pulse 60"
    assert visits.run_in(note, random.Random(0)) == "FHx: Gout\nVitals: BP 120/80\nPulse 60"


def test_sided_phrases_name_their_own_side_alone():
    phrases = visits.sided_phrases(CodeSet.load(), random.Random(0))
    assert len(phrases) == visits.SIDED_PHRASES
    for text, side in phrases.items():
        assert {*text.split()} & {"left", "right", "L", "R"} in ({side}, {side[0].upper()}), text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,condition\nno fever,fever\n", "no label column 'negated'"),
        ("text,condition,negated\nno fever,fever,maybe\n", "needs true or false"),
        ("text,condition,negated\nno fever,,true\n", "has no condition"),
        ("text,condition,negated\n", "has no sentences"),
        ("text,spans\nfever,[3]\n", "faulty spans"),
        ("text\nfever\n", "too few names"),
        ("", "too few names"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, content, message):
    (tmp_path / "marked.csv").write_text(content)
    with pytest.raises(StealthError, match=message):
        load_source(tmp_path / "marked.csv")
