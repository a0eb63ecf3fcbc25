from types import SimpleNamespace

import pytest

from stealth_model.answers.results import Candidate, NoteFinding, Result
from stealth_model.data import Record
from stealth_model.encoder import Space
from stealth_model.errors import StealthError
from stealth_model.evaluation import run_study
from stealth_model.evaluation.studies import findings
from stealth_model.evaluation.studies.findings import Marked, load_source
from stealth_model.retrieval import Index

ASSERTIONS = {"+": "present", "-": "absent", "^": "family"}


class Scripted(findings.Asker):
    """A text spells its own answer: its codes, each after its assertion. `?` makes it unsure."""

    def __init__(self):
        settings = SimpleNamespace(group_by="id", builtin="icd10")
        self.reconstructor = SimpleNamespace(index=SimpleNamespace(settings=settings))

    def ask(self, texts, findings=False):
        def answer(text):
            words = [word.strip(",;") for word in text.split() if word != "and"]
            entries = [Candidate(word.strip("+-^?"), "", 1, {}) for word in words]
            said = tuple(
                NoteFinding(ASSERTIONS.get(word[0], "present"), "match", entry)
                for word, entry in zip(words, entries, strict=True)
            )
            sureness = 0.5 if "?" in text else 0.9
            return Result("1", "match", (entries[0],), confidence=sureness, findings=said)

        return {text: answer(text) for text in texts}


def figures(rows):
    return {(row["measure"], row["model"]): (row["count"], row["value"]) for row in rows}


def test_assertions_are_judged_on_the_conditions_that_were_found():
    marked = [
        Marked("+R06.2? -R06.0", "R06.0", negated=True, baseline=True),  # the very code decides
        Marked("+J18.1", "J18.9", negated=True, baseline=True),
        Marked("^I10", "I10", negated=False, baseline=False),
        Marked("+K35", "M10", negated=False, baseline=True),  # not found
        Marked("+R50", "R50?", negated=True, baseline=False),  # unsure when alone
    ]
    assert figures(findings._negation(marked, Scripted(), 0.8)) == {
        ("confident alone", None): (5, 0.8),
        ("category found", None): (4, 0.75),
        ("negated called absent", None): (2, 0.5),
        ("negated called absent", "baseline"): (2, 1),
        ("affirmed called present", None): (1, 0),
        ("affirmed called present", "baseline"): (1, 1),
        ("negated, yet the confident plain answer", None): (2, 0.5),
    }


def test_a_list_counts_only_what_is_called_present():
    found = figures(findings._lists(["A00", "-B00", "C00 D00", "E00", "^F00", "G00"], Scripted()))
    assert (found["list precision", None], found["list recall", None]) == ((4, 0.75), (5, 0.6))


def test_the_study_runs_on_real_envelopes(tmp_path, monkeypatch):
    codes = {"fever": "R50", "gout": "M10", "asthma": "J45"}
    rows = [Record(code, text, {"code": code}) for text, code in codes.items()]
    Index.build(rows, out=tmp_path / "index", group_by="code", space=Space.of_model("clinical"))
    (tmp_path / "names.txt").write_text("gout\nasthma\n")
    (tmp_path / "marked.csv").write_text(
        "Text,Condition,Negated\nGout but no fever,gout,FALSE\nGout but no fever,fever,yes\n"
    )
    monkeypatch.setattr(findings, "TIMED_ROUNDS", 1)
    sources = [tmp_path / "marked.csv", tmp_path / "names.txt"]
    study = run_study("findings", sources, index=tmp_path / "index", min_confidence=0)
    table = study.rows.set_index("measure")
    right = ["negated called absent", "affirmed called present", "category found", "list recall"]
    assert table.loc[right, ["count", "value"]].values.tolist() == [[1, 1], [1, 1], [2, 1], [2, 1]]
    assert table.loc["time against plain", "findings_ms"] > 0
    assert (set(table.model), study.settings["index"]) == ({"clinical"}, "index")
    assert len(findings.TIMED_NOTE.split()) == 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,condition\nno fever,fever\n", "no label column 'negated'"),
        ("text,condition,negated\nno fever,fever,maybe\n", "needs true or false"),
        ("text,condition,negated\nno fever,,true\n", "has no condition"),
        ("text,condition,negated\n", "has no sentences"),
        ("text\nfever\n", "too few names"),
        ("", "too few names"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, content, message):
    (tmp_path / "marked.csv").write_text(content)
    with pytest.raises(StealthError, match=message):
        load_source(tmp_path / "marked.csv")
