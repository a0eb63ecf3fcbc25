"""Scoring and ranking by masks, against sorting."""

import pytest
import torch
from torch.nn.functional import normalize

from stealth_kernels import compiled, rank

TIE = 2e-6


needs_loops = pytest.mark.skipif(
    bool(compiled.obstacle(rank.LOOPS, torch.device("cpu"))), reason="needs llvmlite"
)


@pytest.fixture(params=[pytest.param("compiled", marks=needs_loops), "torch"])
def backend(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(compiled, "library", lambda _: "llvmlite is not installed")


@needs_loops
@pytest.mark.parametrize(("size", "dim"), [(1, 8), (48, 32), (67, 7), (25_000, 256)])
def test_packed_rows_score_to_well_within_a_tie(size, dim):
    generator = torch.Generator().manual_seed(0)
    rows = normalize(torch.randn(size, dim, generator=generator))
    query = rows[0]
    error = rank.PackedRows(rows).dots(query) - rows.double() @ query.double()
    assert error.abs().max() < TIE / 3


@pytest.mark.parametrize("size", [1, 3, 8, 61, 300])
def test_entries_come_as_a_stable_sort_gives_them(backend, size):
    generator = torch.Generator().manual_seed(size)
    scores = torch.randint(-20, 21, (4, size), generator=generator) / 20  # so that many tie
    entries = torch.randint(-1, size // 2 + 1, (size,), generator=generator)
    answers, depth = entries // 3, 6
    labels = rank.label_rows(7 * torch.arange(size), entries, answers)
    ranked = rank.best_entries(scores, scores, labels, depth, TIE)
    for query, own in enumerate(scores):
        rows = [row for row in own.argsort(descending=True, stable=True) if entries[row] >= 0]
        firsts = {}
        for row in rows:
            firsts.setdefault(int(entries[row]), int(row))
        chosen = list(firsts.values())[:depth]
        assert ranked.places[query, : len(chosen)].tolist() == [7 * row for row in chosen]
        missing = [-2] * (depth - len(chosen))
        assert ranked.scores[query].tolist() == pytest.approx(own[chosen].tolist() + missing)
        rival = next((own[row] for row in rows if answers[row] != answers[rows[0]]), -2)
        assert ranked.rival[query] == pytest.approx(float(rival))
        assert ranked.ahead[query] == sum(own[row] > rival for row in rows)


def test_the_earlier_row_wins_only_within_the_tie(backend):
    scores = torch.tensor([[0.5, 0.5 + 1e-6], [0.5, 0.5 + 4e-6]])
    labels = rank.label_rows(*[torch.arange(2)] * 3)
    assert rank.best_entries(scores, scores, labels, 2, TIE).places.tolist() == [[0, 1], [1, 0]]


def test_labels_of_another_size_are_refused():
    scores = torch.zeros(1, 9)
    with pytest.raises(ValueError, match="Each row needs"):
        rank.best_entries(scores, scores, rank.label_rows(*[torch.arange(8)] * 3), 1, TIE)
