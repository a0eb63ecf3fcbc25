from dataclasses import replace

import pytest
import torch

from stealth_model.answers.records import STATUSES
from stealth_model.crypto import SCHEMES, BadEnvelope, Key, encrypt
from stealth_model.data import Record
from stealth_model.encoder import Space
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor, embedding
from stealth_model.pipeline.verdicts import Judge
from stealth_model.retrieval import Index
from stealth_model.retrieval.ranking import Ranking

KEY = Key.generate()
CORPUS = [
    Record("a", "acute kidney failure", {"code": "N17", "score": "high"}),
    Record("b", "chronic lung disease", {"code": "J44", "score": "low"}),
    Record("c", "fracture of left arm", {"code": "S42", "score": "low"}),
]


@pytest.fixture(scope="module")
def reconstructor(tiny_encoder):
    return Reconstructor(Index.build(CORPUS, space=tiny_encoder.space), tiny_encoder)


def ask(reconstructor, text, **settings):
    [result] = reconstructor.reconstruct([encrypt(text, KEY, id="m")], KEY, **settings)
    return result


def test_a_text_in_the_corpus_is_a_match_under_every_scheme(reconstructor):
    envelopes = [encrypt("chronic lung disease", KEY, scheme=name, id=name) for name in SCHEMES]
    results = list(reconstructor.reconstruct(envelopes, KEY, threshold=1.0))
    assert [result.id for result in results] == list(SCHEMES)
    assert {(r.status, r.text, r.score) for r in results} == {("match", "chronic lung disease", 1)}


def test_a_corpus_column_cannot_pass_for_one_of_ours(reconstructor):
    text = "acute kidney failure"
    candidate = {"id": "a", "text": text, "score": 1.0, "code": "N17", "entry_score": "high"}
    assert ask(reconstructor, text, top_k=1).to_dict() == {
        "id": "m",
        "status": "match",
        "text": text,
        "score": 1.0,
        "confidence": None,
        "candidates": [candidate],
    }


@pytest.mark.parametrize(
    ("score", "status"), [(0.98, "match"), (0.97, "related"), (0.6, "related"), (0.59, "no_match")]
)
def test_levels_include_their_lower_edge(score, status, reconstructor):
    scores, index = torch.tensor([[score]], dtype=torch.float64), reconstructor.index
    ranking = Ranking(scores, scores > 0, -scores[:, 0], None)
    verdicts = Judge(index, None, 0.98, 0.6)(ranking, torch.zeros(1, index.space.dim))
    assert STATUSES[verdicts.status[0]] == status


def test_the_threshold_moves_the_line_between_match_and_related(reconstructor):
    near = ask(reconstructor, "acute liver failure")
    assert (near.status, near.text) == ("related", "acute kidney failure")
    assert ask(reconstructor, "acute liver failure", threshold=near.score).status == "match"


def test_no_match_has_no_text_or_code(reconstructor, monkeypatch):
    strict = replace(reconstructor.encoder.config, related_threshold=0.97)
    monkeypatch.setattr(reconstructor.encoder, "config", strict)
    result = ask(reconstructor, "zzz")
    assert (result.status, result.text, len(result.candidates)) == ("no_match", None, 3)
    assert result.codes_only("code") == {"id": "m", "status": "no_match", "code": None}


def test_codes_only_holds_one_column_and_the_status(reconstructor):
    result = ask(reconstructor, "acute kidney failure")
    assert result.codes_only("code") == {"id": "m", "status": "match", "code": "N17"}
    assert result.codes_only("id") == {"id": "m", "status": "match", "entry_id": "a"}
    assert "kidney" not in repr(result)


def test_bad_envelopes_get_error_rows_in_their_places(reconstructor, monkeypatch):
    monkeypatch.setattr(embedding, "BATCH_ENVELOPES", 2)
    good = encrypt("fracture of left arm", KEY, id="good")
    envelopes = [
        BadEnvelope(None, "Not JSON."),
        encrypt("fever", Key.generate(), id="other key"),
        encrypt("\u200b", KEY, id="no pieces"),
        good,
        encrypt("", KEY, id="empty"),
    ]
    results = list(reconstructor.reconstruct(envelopes, KEY))
    assert [r.id for r in results] == [None, None, "no pieces", "good", "empty"]
    assert [r.status for r in results] == ["error", "error", "error", "match", "error"]
    assert "Wrong key" in results[1].error
    assert results[2].to_dict().items() >= {"text": None, "score": None, "candidates": []}.items()


@pytest.mark.parametrize(
    ("limit", "value"), [("BATCH_ENVELOPES", 4), ("_BATCH_BYTES", 20), ("_BATCH_CANDIDATES", 12)]
)
def test_envelopes_are_read_only_as_results_are_taken(reconstructor, monkeypatch, limit, value):
    monkeypatch.setattr(embedding, limit, value)
    envelopes = iter([encrypt("fever", KEY, pad=False)] * 10)
    next(reconstructor.reconstruct(envelopes, KEY))
    assert len(list(envelopes)) == 6


def test_the_fingerprint_tells_int8_from_float32(reconstructor):
    exact, again, quantised = (
        Reconstructor(reconstructor.index, device="cpu", dtype=dtype).fingerprint
        for dtype in ("float32", "float32", "int8")
    )
    assert exact == again != quantised


def test_keystreams_are_wiped_even_if_the_encoder_fails(reconstructor, monkeypatch):
    seen = []

    def failing(messages, lookup, **options):
        seen.extend(messages)
        assert any(messages[0].variants[0].keystream)
        raise MemoryError

    monkeypatch.setattr(reconstructor.encoder, "encode", failing)
    with pytest.raises(MemoryError):
        ask(reconstructor, "acute kidney failure")
    assert not any(seen[0].variants[0].keystream)


def test_each_stage_is_timed(reconstructor):
    ask(reconstructor, "fever")
    assert list(reconstructor.seconds)[:3] == ["unlock", "encode", "search"]


def test_an_index_of_another_space_is_refused(tiny_encoder, tiny_reference):
    other = Index.build(["fever"], space=Space.fit(str(tiny_reference), ["other texts"]))
    with pytest.raises(StealthError, match="another embedding space"):
        Reconstructor(other, tiny_encoder)


@pytest.mark.parametrize("settings", [{"top_k": 0}, {"threshold": 98}, {"threshold": float("nan")}])
def test_bad_settings_are_refused_at_the_call(reconstructor, settings):
    with pytest.raises(UsageError):
        reconstructor.reconstruct([], KEY, **settings)


def test_a_file_name_is_not_taken_for_envelopes_or_a_key(reconstructor):
    with pytest.raises(UsageError, match="read_envelopes"):
        list(reconstructor.reconstruct("envelopes.jsonl", KEY))
    with pytest.raises(UsageError, match="load_key"):
        list(reconstructor.reconstruct([encrypt("fever", KEY)], "key.json"))
