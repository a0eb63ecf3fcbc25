"""How a head's mentions become output. A scripted head stands in for the trained one."""

import csv
import json
from dataclasses import replace

import pytest
import torch

from stealth_model.answers.records import ASSERTIONS, unpack
from stealth_model.crypto import BadEnvelope, Key, encrypt
from stealth_model.data import Record
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.errors import UsageError
from stealth_model.findings.finder import Finder, Mentions
from stealth_model.pipeline import Reconstructor, write_results
from stealth_model.retrieval import Index
from tests.cli.conftest import stealth  # noqa: F401

KEY = Key.generate()
CORPUS = {"acute asthma": "J45", "heart failure": "I50", "kidney injury": "=N17"}
NOTES = {  # by their number of pieces: (affirmed, mentions)
    "a": (1, []),
    "a a": (0.5, [("absent", "heart failure"), ("present", "acute asthma"), ("family", None)]),
    "a a a": (1, [("present", "kidney injury")] * 9),
    "acute asthma a a": (0, [("absent", "acute asthma")]),
}


class Scripted:
    tagger = torch.nn.Identity()

    def __init__(self, space):
        self.space = space

    def read(self, chunk, slots):
        notes = [[*NOTES.values()][count - 1] for count in chunk.tokens.pieces.counts]
        vectors, kinds = [torch.empty(0, self.space.dim)], []
        for (_, mentions), room in zip(notes, slots or (), strict=False):
            for assertion, text in (mentions + [(None, "a")] * room)[:room]:
                vector = torch.tensor(self.space.embed([text or "acute asthma"]))
                vectors.append(vector if text else -vector)
                kinds.append(ASSERTIONS.index(assertion))
        overflow = torch.tensor([len(mentions) > 8 for _, mentions in notes])
        affirmed = torch.tensor([float(share) for share, _ in notes])
        return Mentions(affirmed, torch.cat(vectors), torch.tensor(kinds).long(), overflow)


@pytest.fixture
def index(tiny_space):
    rows = [Record(code, text, {"code": code}) for text, code in CORPUS.items()]
    index = Index.build(rows, group_by="code", space=tiny_space)
    index.settings = replace(index.settings, calibration=Calibration("code", None, (4, 1.5, 1)))
    return index


@pytest.fixture
def head(tiny_space, monkeypatch):
    monkeypatch.setattr(Finder, "of", lambda _: Scripted(tiny_space))


@pytest.fixture(params=["scan", "table"])
def reconstructor(request, index, tiny_encoder, head):
    return Reconstructor(index, tiny_encoder, lookup=request.param)


def envelopes():
    sealed = [encrypt(note, KEY, id=f"n{n}") for n, note in enumerate(NOTES)]
    return [*sealed[:3], BadEnvelope("bad", "Not an envelope.")]


def test_findings_come_in_order_with_only_corpus_entries(reconstructor):
    empty, mixed, full, bad = reconstructor.reconstruct(envelopes(), KEY, findings=True)
    assert empty.to_dict()["findings"] == [] and "more_findings" not in empty.to_dict()
    first, second, third = mixed.codes_only("code")["findings"]
    assert first.pop("confidence") > 0.5
    assert first == {"assertion": "absent", "status": "match", "code": "I50"}
    assert (second["assertion"], second["code"]) == ("present", "J45")
    assert (third["assertion"], third["status"], third["code"]) == ("family", "no_match", None)
    entry = {"id": "I50", "text": "heart failure", "score": 1.0, "code": "I50"}
    assert mixed.to_dict()["findings"][0]["entry"] == entry
    assert len(full.findings) == 8 and full.to_dict()["more_findings"] is True
    assert "findings" not in bad.to_dict() and "heart" not in repr(mixed) + repr(mixed.findings)


def test_without_asking_the_output_has_none_and_a_denial_is_unsure(reconstructor):
    envelope = encrypt("acute asthma a a", KEY)
    [denied] = reconstructor.reconstruct([envelope], KEY)
    [exact] = reconstructor.reconstruct([envelope], KEY, threshold=0.1)
    assert denied.findings is None and "findings" not in denied.to_dict()
    assert (denied.status, denied.confidence) == ("related", 0.01)
    assert exact.status == "match" and exact.confidence > 0.1


def test_unsure_findings_are_held_back(reconstructor):
    _, mixed, *_ = reconstructor.reconstruct(envelopes(), KEY, findings=True, min_confidence=1)
    held = [(one.assertion, one.status, one.entry) for one in mixed.findings]
    assert held == [
        ("absent", "review", None),
        ("present", "review", None),
        ("family", "no_match", None),
    ]


@pytest.mark.parametrize(("codes_only", "column"), [("code", "code"), (None, "entry_code")])
def test_the_csv_has_a_row_for_each_and_loses_no_note(reconstructor, tmp_path, codes_only, column):
    out = tmp_path / "out.csv"
    tally = write_results(
        reconstructor, envelopes(), KEY, out, findings=True, codes_only=codes_only
    )
    rows = list(csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines()))
    names = "id", "finding", "assertion", "status", column, "more_findings", "error"
    assert [",".join(map(row.get, names)) for row in rows] == [
        "n0,,,no_match,,,",
        "n1,1,absent,match,I50,,",
        "n1,2,present,match,J45,,",
        "n1,3,family,no_match,,,",
        *(f"n2,{number},present,match,'=N17,true," for number in range(1, 9)),
        "bad,,,error,,,Not an envelope.",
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
    assert "a a" not in json.dumps(done.rows)


def test_a_model_without_a_head_says_so(index, tiny_encoder):
    with pytest.raises(UsageError, match="`model=clinical`"):
        Reconstructor(index, tiny_encoder).reconstruct([], KEY, findings=True)
