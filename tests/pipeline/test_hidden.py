"""The hidden path gives the open search's answers, in records whose size says nothing."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from stealth_model.answers.records import unpack
from stealth_model.crypto import BadEnvelope, Key, encrypt
from stealth_model.data import Record
from stealth_model.encoder.network.runtime import Runtime
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index, hidden, structures
from stealth_model.retrieval.confidence import RIVAL_DEPTH, rivals
from tests.conftest import WORDS

KEY = Key.generate()
CALIBRATION = Calibration("code", 2, (4.0, 1.5, 1.0))
COPIED, UNREADABLE = "acute kidney failure", "中 文 字"


def phrases(count, seed):
    rng, words = random.Random(seed), [word for word in WORDS.split() if "#" not in word]
    return [" ".join(rng.sample(words, rng.randint(1, 5))) for _ in range(count)]


def corpus():
    """Aliases, rows with no group, copies in different entries, and one long, odd row."""
    texts = [*phrases(300, 0), *[COPIED] * 9, UNREADABLE, 'é "pain"\n\0 of the lung. ' * 40]
    codes = [f"C{n % 7}{n % 120}" if n % 11 else "" for n in range(len(texts))]
    return [Record(f"r{n}", text, {"code": codes[n]}) for n, text in enumerate(texts)]


@pytest.fixture(scope="module")
def index(tiny_space):
    built = Index.build(corpus(), group_by="code", space=tiny_space)
    built.settings = replace(built.settings, calibration=CALIBRATION)
    return built


def outline(result):
    rows = [(row.id, row.text, row.fields) for row in (*result.candidates, *result.tied)]
    return result.id, result.status, result.confidence, result.error, rows


def assert_both_paths_agree(index, encoder, texts, **settings):
    envelopes = [encrypt(text, KEY, id=str(n), pad=n % 2 == 0) for n, text in enumerate(texts)]
    scan, table = (Reconstructor(index, encoder, lookup=lookup) for lookup in ("scan", "table"))
    assert scan.exposure is None
    settings["min_confidence"] = 0  # ties are unsure, and would be held back
    results, expected = (list(r.reconstruct(envelopes, KEY, **settings)) for r in (scan, table))
    assert list(map(outline, results)) == list(map(outline, expected))
    # A score may differ in its last digit, with the order in which its products are added.
    ours, theirs = ([c.score for r in some for c in r.candidates] for some in (results, expected))
    assert ours == pytest.approx(theirs, abs=1.1e-5)
    return results


@pytest.mark.parametrize("top_k", [1, 5, 1000])
def test_the_answers_are_those_of_the_exact_search(index, tiny_encoder, top_k):
    texts = [COPIED, UNREADABLE, "", "zq 9", corpus()[-1].text, *phrases(75 if top_k < 9 else 3, 1)]
    results = assert_both_paths_agree(index, tiny_encoder, texts, top_k=top_k)
    assert len(results[0].tied) == 8
    assert [result.status for result in results[:3]] == ["match", "error", "error"]
    assert results[4].text == corpus()[-1].text
    assert all(row.text != UNREADABLE for result in results for row in result.candidates)


def test_so_are_those_for_one_message_and_for_a_saved_index(index, tiny_encoder, tmp_path):
    index.copy().save(tmp_path)
    for text in phrases(3, 2):
        assert_both_paths_agree(Index.load(tmp_path), tiny_encoder, [text], threshold=0.5)


def test_added_and_removed_rows_count(index, tiny_encoder):
    changed = index.copy()
    changed.remove(["r300", "r1", "r2"])
    added = [("liver " * 300, "C00"), (COPIED, "new"), ("asthma type 2", "C11")]
    changed.add([Record(f"n{n}", text, {"code": code}) for n, (text, code) in enumerate(added)])
    texts = [*(text for text, _ in added), corpus()[1].text, *phrases(10, 3)]
    long, copied, alias, *_ = assert_both_paths_agree(changed, tiny_encoder, texts)
    assert (long.entry.id, alias.entry.id) == ("n0", "n2")
    assert (copied.entry.id, copied.tied[-1].id) == ("r301", "n1")


@pytest.mark.parametrize("ahead", [RIVAL_DEPTH - 1, RIVAL_DEPTH])
def test_both_searches_look_equally_far_for_a_rival(tiny_space, ahead):
    angles = np.linspace(0, 1, ahead + 50)
    vectors = np.zeros((len(angles), tiny_space.dim), np.float32)
    vectors[:, :2] = np.stack([np.cos(angles), np.sin(angles)], 1)
    rows = [Record(str(n), "a", {"code": "AB"[n >= ahead]}) for n in range(len(angles))]
    index = Index.from_vectors(vectors, rows, tiny_space)
    [expected] = rivals(index, vectors[:1], index.search(vectors[:1], 1)[0], "code", 2)
    ranking = hidden.HiddenSearch.of(index, CALIBRATION, False).rank(torch.tensor(vectors[:1]), 1)
    assert ranking.rival.item() == pytest.approx(expected, abs=1e-6)
    assert (expected == -1) == (ahead == RIVAL_DEPTH)


def test_an_index_of_over_250_000_rows_is_hidden(tiny_space):
    vectors = np.random.default_rng(0).standard_normal((250_001, tiny_space.dim), np.float32)
    index = Index.from_vectors(vectors, ["a"] * len(vectors), tiny_space)
    assert index.kind == "flat"
    search, asked = hidden.HiddenSearch.of(index, None, False), index.vectors([0, 250_000])
    ranking = search.rank(torch.tensor(asked), 3)
    [cells] = search.fetch(ranking.rows, ranking.found, [2])
    for lines, hits in zip(cells.numpy(), index.search(asked, 3), strict=True):
        expected = [f'["{hit.record.id}", "a", {{}}]'.encode() for hit in hits]
        assert [line.tobytes().strip(b"\0") for line in lines] == expected


def many_rows(space, count=5000):
    vectors = np.random.default_rng(0).standard_normal((count, space.dim), np.float32)
    return Index.from_vectors(vectors, ["a"] * count, space)


def test_in_int8_a_large_index_is_scored_nearly_and_a_row_still_meets_itself(tiny_space):
    index = many_rows(tiny_space)
    asked = torch.tensor(index.vectors(range(40)))
    exact, rounded = (
        hidden.HiddenSearch.of(index, None, False, Runtime(torch.device("cpu"), dtype)).rank(
            asked, 3
        )
        for dtype in (torch.float32, torch.int8)
    )
    assert torch.equal(rounded.rows[:, 0], exact.rows[:, 0]) and rounded.scores[:, 0].min() > 0.9998
    assert 1e-5 < (rounded.scores - exact.scores).abs().max() < 0.005


def test_on_a_device_only_the_answers_come_back_to_the_host(tiny_space, monkeypatch):
    """The meta device stands in for a GPU: it too refuses to mix its tensors with the host's."""
    index, copied = many_rows(tiny_space), []
    search = hidden.HiddenSearch.of(index, None, False, Runtime(torch.device("meta"), torch.half))

    def to_host(tensor):
        copied.append((tensor.device.type, list(tensor.shape)))
        return torch.zeros(tensor.shape, dtype=tensor.dtype)

    monkeypatch.setattr(torch.Tensor, "cpu", to_host)
    ranking = search.rank(torch.tensor(index.vectors([0, 1])), 3)
    search.fetch(ranking.rows, ranking.found, [2])
    assert copied == [("meta", shape) for shape in ([2, 3], [2, 3], [2], [6, search.width])]


def test_every_record_has_one_size_and_holds_only_what_is_reported(index, tiny_encoder):
    other = Key.generate()
    envelopes = [encrypt(text, KEY) for text in (COPIED, "zq 9", UNREADABLE, "", "lung pain")]
    envelopes += [BadEnvelope(None, "Not an envelope."), encrypt("fever", other)] * 2
    reconstructor = Reconstructor(index, tiny_encoder)
    records = reconstructor.records(envelopes, [KEY] * 8 + [other], top_k=1)
    assert len(set(map(len, records))) == 1
    results = list(map(unpack, records))
    assert [r.status == "error" for r in results] == [0, 0, 1, 1, 0, 1, 1, 1, 0]
    assert results[6].error.startswith("Wrong key") and "cannot read" in results[2].error
    assert [record.count(b'"code"') for record in records[:5]] == [9, 1, 0, 0, 1]


def test_what_is_not_hidden_is_named_and_still_answers(index, tiny_encoder):
    approximate = Index.from_vectors(index.vectors(), list(index), index.space, kind="hnsw")
    outside = {
        "table lookup": Reconstructor(index, tiny_encoder, lookup="table"),
        "reranking": Reconstructor(index, tiny_encoder, rerank="keywords"),
        "approximate": Reconstructor(approximate, tiny_encoder),
    }
    for cause, reconstructor in outside.items():
        assert cause in reconstructor.exposure
        least = 0 if reconstructor.calibration else None
        [result] = reconstructor.reconstruct([encrypt(COPIED, KEY)], KEY, min_confidence=least)
        assert result.text == COPIED
        with pytest.raises(UsageError, match=cause):
            reconstructor.records([], [])


@pytest.mark.parametrize(
    ("limit", "cause"), [("MOST_ROWS", "has 5 rows"), ("LONGEST_ROW", "row 'r310' has 1,")]
)
def test_past_a_limit_only_an_option_opens_the_search(tiny_encoder, monkeypatch, limit, cause):
    index, envelopes = Index.build(corpus()[-5:], space=tiny_encoder.space), [encrypt(COPIED, KEY)]
    monkeypatch.setattr(hidden, limit, 4)
    with pytest.raises(StealthError, match=f"{cause}.*`lookup=table`"):
        Reconstructor(index, tiny_encoder).reconstruct(envelopes, KEY)
    [result] = Reconstructor(index, tiny_encoder, lookup="table").reconstruct(envelopes, KEY)
    assert result.text == COPIED


def test_a_stored_structure_that_no_option_chose_is_passed_over(
    index, tiny_encoder, tmp_path, monkeypatch
):
    with monkeypatch.context() as released:
        released.setattr(structures, "choose_kind", lambda _, size: "hnsw" if size else "flat")
        index.copy().save(tmp_path)
    assert list(tmp_path.glob("*/structure.faiss"))
    stored = Index.load(tmp_path)
    assert stored.kind == "flat" and list(stored) == list(index)
    assert_both_paths_agree(stored, tiny_encoder, [COPIED])
    stored.save(tmp_path, adding=["liver"])
    assert not list(tmp_path.glob("*/structure.faiss"))
