"""Scoring and ranking by masks, against sorting."""

import pytest
import torch

from stealth_kernels import compiled, rank

TIE = 2e-6


needs_loops = pytest.mark.skipif(
    bool(compiled.obstacle(rank.LOOPS, torch.device("cpu"))), reason="needs llvmlite"
)


@pytest.fixture(params=[pytest.param("compiled", marks=needs_loops), "torch"])
def backend(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(compiled, "library", lambda _: "llvmlite is not installed")


@pytest.mark.parametrize("size", [1, 3, 8, 61, 300])
@pytest.mark.parametrize("reach", [2, 1000])
def test_entries_come_as_a_stable_sort_gives_them(backend, size, reach):
    generator = torch.Generator().manual_seed(size)
    scores = torch.randint(-20, 21, (size, 2 * rank.LANES), generator=generator) / 20  # many tie
    entries = torch.randint(-1, size // 2 + 1, (size,), generator=generator)
    answers, depth = entries % 3, 6
    labels = rank.Labels(7 * torch.arange(size), entries, answers, reach)
    ranked = rank.best_entries(scores, scores, labels, depth, TIE)
    for query, own in enumerate(scores.T):
        rows = [row for row in own.argsort(descending=True, stable=True) if entries[row] >= 0]
        firsts = {}
        for row in rows:
            firsts.setdefault(int(entries[row]), int(row))
        chosen = list(firsts.values())[:depth]
        assert ranked.places[query, : len(chosen)].tolist() == [7 * row for row in chosen]
        missing = [-2] * (depth - len(chosen))
        assert ranked.scores[query].tolist() == pytest.approx(own[chosen].tolist() + missing)
        rival = next((own[row] for row in rows if answers[row] != answers[rows[0]]), -2)
        is_within = sum(own[row] > rival for row in rows) < reach
        assert ranked.rival[query] == pytest.approx(float(rival) if is_within else -2)


def each_alone(rows):
    return rank.Labels(*[torch.arange(rows)] * 3, 100)


def test_the_earlier_row_wins_only_within_the_tie(backend):
    scores = torch.tensor([[0.5, 0.5], [0.5 + 1e-6, 0.5 + 4e-6]]).repeat(1, rank.LANES // 2)
    places = rank.best_entries(scores, scores, each_alone(2), 2, TIE).places
    assert places[:2].tolist() == [[0, 1], [1, 0]]


def test_the_rival_is_judged_by_the_scores_and_not_by_the_order(backend):
    scores, order = (
        torch.tensor(t)[:, None].repeat(1, 16) for t in ([0.9, 0.2, 0.5], [0.9, 3, 0.5])
    )
    ranked = rank.best_entries(scores, order, each_alone(3), 1, TIE)
    assert (ranked.places[0, 0], ranked.rival[0]) == (1, pytest.approx(0.9))


@pytest.mark.parametrize("shape", [(9, rank.LANES), (8, 3)])
def test_scores_of_another_shape_are_refused(shape):
    with pytest.raises(ValueError, match="Each row needs"):
        rank.best_entries(torch.zeros(shape), torch.zeros(shape), each_alone(8), 1, TIE)
