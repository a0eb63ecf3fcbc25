"""How a head's mentions become output. A head that follows a note's marks stands in."""

import csv
import json
from dataclasses import replace

import pytest

from stealth_model.answers.records import unpack
from stealth_model.crypto import BadEnvelope, Key, encrypt
from stealth_model.data import Record
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.errors import UsageError
from stealth_model.findings.finder import Finder
from stealth_model.pipeline import Reconstructor, write_results
from stealth_model.retrieval import Index
from tests.cli.conftest import stealth  # noqa: F401
from tests.findings.reading import marked_finder

KEY = Key.generate()
CORPUS = {"acute asthma": "J45", "heart failure": "I50", "fever": "=R50", "-lung pain": "Z03"}
NOTES = ["a", "-heart failure, +acute asthma, ^9", "+fever" * 9]


@pytest.fixture
def index(tiny_space):
    rows = [Record(code, text, {"code": code}) for text, code in CORPUS.items()]
    index = Index.build(rows, group_by="code", space=tiny_space)
    index.settings = replace(index.settings, calibration=Calibration("code", None, (4, 1.5, 1)))
    return index


@pytest.fixture
def head(monkeypatch):
    monkeypatch.setattr(Finder, "of", marked_finder)


@pytest.fixture(params=["scan", "table"])
def reconstructor(request, index, tiny_encoder, head):
    made = Reconstructor(index, tiny_encoder, lookup=request.param)
    with pytest.MonkeyPatch.context() as patch:  # random weights score high
        patch.setattr(tiny_encoder, "config", replace(tiny_encoder.config, related_threshold=0.9))
        yield made


def envelopes():
    sealed = [encrypt(note, KEY, id=f"n{n}") for n, note in enumerate(NOTES)]
    return [*sealed, BadEnvelope("bad", "Not an envelope.")]


def test_findings_come_in_order_with_only_corpus_entries(reconstructor):
    empty, mixed, full, bad = reconstructor.reconstruct(envelopes(), KEY, findings=True)
    assert empty.to_dict()["findings"] == [] and "more_findings" not in empty.to_dict()
    first, second, third = mixed.codes_only("code")["findings"]
    assert first.pop("confidence") > 0.5
    assert first == {"assertion": "absent", "status": "match", "code": "I50", "addressed": False}
    assert (second["assertion"], second["code"], second["addressed"]) == ("present", "J45", True)
    assert (third["assertion"], third["status"], third["code"]) == ("family", "no_match", None)
    entry = {"id": "I50", "text": "heart failure", "score": 1.0, "code": "I50"}
    assert mixed.to_dict()["findings"][0]["entry"] == entry
    assert len(full.findings) == 8 and full.to_dict()["more_findings"] is True
    assert "findings" not in bad.to_dict() and "heart" not in repr(mixed) + repr(mixed.findings)
    assert mixed.codes is None and "codes" not in mixed.to_dict()


def test_only_a_message_with_one_claim_has_an_answer(reconstructor):
    answers = {
        "+acute asthma": "J45",
        "+acute asthma, +acute asthma": "J45",
        "-heart failure, +acute asthma, ^fever": "J45",
        "+hart stop": "I50",
        "-lung pain": "Z03",  # the corpus's own words
        "-acute asthma": None,
        "%acute asthma": None,
        "^acute asthma": None,
        "~acute asthma": None,
        "+acute asthma, +heart failure": None,
    }
    sealed = [encrypt(text, KEY) for text in answers]
    results = list(reconstructor.reconstruct(sealed, KEY, threshold=0.1, min_confidence=0))
    assert dict(zip(answers, (r.entry and r.entry.id for r in results), strict=True)) == answers
    assert {(r.status, r.confidence) for r in results[5:]} == {("no_match", 0.01)}
    assert all(r.findings is None and "findings" not in r.to_dict() for r in results)


def test_unsure_findings_are_held_back(reconstructor):
    _, mixed, *_ = reconstructor.reconstruct(envelopes(), KEY, findings=True, min_confidence=1)
    held = [(one.assertion, one.status, one.entry) for one in mixed.findings]
    assert held == [
        ("absent", "review", None),
        ("present", "review", None),
        ("family", "no_match", None),
    ]


@pytest.mark.parametrize(("odds", "statuses"), [(-0.04, "review review"), (0, "related match")])
def test_by_default_so_is_all_that_is_under_one_half(index, tiny_encoder, head, odds, statuses):
    """An answer that comes from only a part of the message is never a match."""
    index.settings = replace(index.settings, calibration=Calibration("code", None, (0, 0, odds)))
    ask, sealed = Reconstructor(index, tiny_encoder).reconstruct, [encrypt("-a, +fever", KEY)]
    [result], [all_of_it] = ask(sealed, KEY, findings=True), ask(sealed, KEY, min_confidence=0)
    assert [result.status, result.findings[1].status] == statuses.split()
    assert all_of_it.status == "related"
    assert (result.confidence, result.candidates[0].text) == (0.5 + odds / 4, "fever")


@pytest.mark.parametrize(("codes_only", "column"), [("code", "code"), (None, "entry_code")])
def test_the_csv_has_a_row_for_each_and_loses_no_note(reconstructor, tmp_path, codes_only, column):
    out, asked = tmp_path / "out.csv", {"findings": True, "evidence": True}
    tally = write_results(reconstructor, envelopes(), KEY, out, codes_only=codes_only, **asked)
    rows = list(csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines()))
    names = "id", "finding", "assertion", "status", column, "start", "end", "more_findings", "error"
    assert [",".join(map(row.get, names)) for row in rows] == [
        "n0,,,no_match,,,,,",
        "n1,1,absent,match,I50,1,14,,",
        "n1,2,present,match,J45,17,29,,",
        "n1,3,family,no_match,,32,33,,",
        *(f"n2,{n},present,match,'=R50,{6 * n - 5},{6 * n},true," for n in range(1, 9)),
        "bad,,,error,,,,,Not an envelope.",
    ]
    assert (tally.total, tally.overfull) == (4, 1)


def test_a_record_s_size_shows_only_the_padded_size(index, tiny_encoder, head):
    sealed = [*envelopes(), encrypt("a", Key.generate()), encrypt("a" + " " * 64, KEY)]
    *short, long = Reconstructor(index, tiny_encoder).records(sealed, [KEY] * 6, findings=True)
    assert len(set(map(len, short))) == 1 and len(long) > len(short[0])
    assert len(unpack(short[1]).findings) == 3


def test_the_command_says_when_a_note_has_more(stealth, index, head, tmp_path):  # noqa: F811
    index.save("index")
    KEY.save("my.key")
    (tmp_path / "notes.enc").write_text("".join(f"{one.to_json()}\n" for one in envelopes()[:3]))
    command = "reconstruct notes.enc --key my.key --index index --findings --codes-only code"
    done = stealth(command)
    assert [len(row["findings"]) for row in done.rows] == [0, 3, 8]
    assert "more_findings: 1" in done.err and "not hidden" not in done.err
    assert "not hidden" in (reranked := stealth(f"{command} --rerank keywords").err)
    assert "leave out --rerank" in reranked
    assert "asthma" not in json.dumps(done.rows) and "start" not in done.out


def test_what_cannot_be_given_is_refused(index, tiny_encoder, monkeypatch):
    with pytest.raises(UsageError, match="`model=clinical`"):
        Reconstructor(index, tiny_encoder).reconstruct([], KEY, findings=True)
    monkeypatch.setattr(Finder, "of", marked_finder)
    with pytest.raises(UsageError, match="`evidence` needs `findings`"):
        Reconstructor(index, tiny_encoder).reconstruct([], KEY, evidence=True)
    with pytest.raises(UsageError, match="gives `codes`"):
        Reconstructor(index, tiny_encoder).records([], [], codes=True)
    with pytest.raises(UsageError, match="has a `code_set`"):
        Reconstructor(index, tiny_encoder, code_set="cdc.zip")
