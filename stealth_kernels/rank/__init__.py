"""Scoring and ranking in which no address, branch or shape depends on a score.

The definitions are in portable torch. On the CPU, compiled loops give the same result.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from stealth_kernels import compiled
from stealth_kernels.rank import definition
from stealth_kernels.rank.definition import FLOOR, LANES, LAST_PLACE, SCALE

LOOPS = "stealth_kernels.rank.loops"


@dataclass(frozen=True, repr=False)
class Ranked:
    scores: Tensor
    """`[queries, depth]` float64, and -2 where no entry was left."""
    places: Tensor
    """`[queries, depth]`"""
    rival: Tensor
    """`[queries]` the best score of a row whose answer is not the first's, or -2."""
    ahead: Tensor
    """`[queries]` how many rows score more than the rival."""


def dots(queries: Tensor, rows: Tensor) -> Tensor:
    """`queries @ rows.T` in float32. For a few queries, it runs as fast as memory can be read."""
    if compiled.obstacle(LOOPS, rows.device) or rows.shape[1] % LANES:
        return queries @ rows.T
    queries, rows = queries.float().contiguous(), rows.float().contiguous()
    scores = rows.new_empty(len(queries), len(rows))
    compiled.call(LOOPS, "dots", queries, len(queries), rows, *rows.shape, scores)
    return scores


def label_rows(places: Tensor, entries: Tensor, answers: Tensor) -> Tensor:
    """Public int32 labels for `best_entries`, from three `[rows]` tensors.

    Places are distinct, and the lowest wins a tie. A row whose entry is -1 is never chosen.
    """
    spare = torch.tensor([[LAST_PLACE], [-1], [-1]]).expand(3, -len(places) % LANES)
    return torch.cat([torch.stack([places, entries, answers]).int(), spare.int()], 1)


def best_entries(scores: Tensor, order: Tensor, labels: Tensor, depth: int, tie: float) -> Ranked:
    """The best row of each of the `depth` best entries.

    Args:
        scores: `[queries, rows]` float32 from -1 to 1, secret. The rival is judged by them.
        order: the same, or others from -1 to 3, by which the entries are chosen and scored.
        labels: from `label_rows`.
        tie: scores that lie this close to the best are as good.
    """
    count, size = scores.shape
    if order.shape != scores.shape or labels.shape != (3, size + -size % LANES):
        raise ValueError("Each row needs its scores and its labels.")
    if compiled.obstacle(LOOPS, scores.device):
        chosen, rivals = definition.rank(scores, order, labels, depth, round(tie * SCALE))
    else:
        chosen, rivals = labels.new_empty(count, depth, 3), labels.new_empty(count, 2)
        tables = (table.float().contiguous() for table in (scores, order))
        work, settings = torch.empty_like(labels[0]), (depth, round(tie * SCALE))
        compiled.call(LOOPS, "rank", *tables, count, size, labels, *settings, work, chosen, rivals)
    best, rival = (fixed[..., 0].double() / SCALE - FLOOR for fixed in (chosen, rivals))
    return Ranked(best, chosen[..., 1], rival, rivals[:, 1])
