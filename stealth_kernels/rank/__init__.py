"""Ranking in which no address, branch or shape depends on a score.

The definition is in portable torch, and is what runs on a GPU. On the CPU, a compiled loop gives
the same result, unless of three scores only each two neighbours tie.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import compiled
from stealth_kernels.rank import definition
from stealth_kernels.rank.definition import AHEAD, FLOOR, LANES, SCALE

__all__ = ["LANES", "LOOPS", "Labels", "Ranked", "best_entries"]

LOOPS = "stealth_kernels.rank.loops"


@dataclass(frozen=True, repr=False)
class Ranked:
    scores: Tensor
    """`[queries, depth]` float64, and -2 where no entry was left."""
    places: Tensor
    """`[queries, depth]`"""
    rival: Tensor
    """`[queries]` the best score of a row whose answer is not the first's, or -2."""


class Labels:
    """What is public about the rows. Each argument is `[rows]`, and on the CPU.

    Places rise, and the lowest wins a tie. A row whose entry is -1 is never chosen. A rival
    counts only if fewer than `reach` rows score more.
    """

    def __init__(self, places: Tensor, entries: Tensor, answers: Tensor, reach: int) -> None:
        self.table, self.reach = torch.stack([places, entries, answers]).int(), reach
        order = entries.argsort(stable=True)
        order = order[entries[order] >= 0]
        self.rows = pad(
            torch.stack([order, places[order], answers[order]], 1).int(), (0, 0, 0, AHEAD)
        )
        """Those that can be chosen, an entry after another."""
        self.ends = entries[order].unique_consecutive(return_counts=True)[1].cumsum(0)
        _, kinds, counts = answers[order].unique(return_inverse=True, return_counts=True)
        self.crowd = order[counts[kinds] >= reach].int()
        """The rows whose answer has enough of them to put a rival out of reach."""


def best_entries(scores: Tensor, order: Tensor, labels: Labels, depth: int, tie: float) -> Ranked:
    """The best row of each of the `depth` best entries.

    Args:
        scores: `[rows, queries]` from -1 to 1, secret. The rival is judged by them. The queries
            are a multiple of `LANES`.
        order: the same, or others from -1 to 3, by which the entries are chosen and scored.
        tie: scores that lie this close to the best are as good.
    """
    (size, count), settings = scores.shape, (depth, round(tie * SCALE))
    if order.shape != scores.shape or labels.table.shape[1] != size or count % LANES:
        raise ValueError(
            f"Each row needs its labels, and scores for a multiple of {LANES} queries."
        )
    scores, order = (table.float().contiguous() for table in (scores, order))
    if compiled.obstacle(LOOPS, scores.device):
        table = labels.table.to(scores.device, non_blocking=True)
        found = definition.rank(scores, order, table, *settings)
    else:
        found = scores.new_zeros(count // LANES, depth + 1, 3, LANES, dtype=torch.int32)
        rows = (
            4 * count,
            labels.rows,
            labels.ends,
            len(labels.ends),
            labels.crowd,
            len(labels.crowd),
        )
        for first, out in zip(range(0, count, LANES), found, strict=True):
            compiled.call(LOOPS, "rank", scores[:, first:], order[:, first:], *rows, *settings, out)
        found = found.permute(0, 3, 1, 2).flatten(0, 1)
    best, others = found[..., 0].double() / SCALE - FLOOR, found[..., 1]
    within = others[:, -1] < labels.reach
    return Ranked(best[:, :-1], others[:, :-1], best[:, -1] * within - FLOOR * ~within)
