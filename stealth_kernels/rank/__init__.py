"""Scoring and ranking in which no address, branch or shape depends on a score.

The definitions are in portable torch. On the CPU, compiled loops give the same result.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import compiled
from stealth_kernels.rank import definition
from stealth_kernels.rank.definition import FLOOR, LANES, LAST_PLACE, SCALE

LOOPS = "stealth_kernels.rank.loops"
_BLOCK = 3 * LANES  # rows whose numbers in one dimension fill two vectors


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


class PackedRows:
    """Unit vectors in 21 bits a number, for scoring one query as fast as memory can be read.

    That is a third less to read than float32, and adds an error as small as float32's rounding.
    """

    def __init__(self, rows: Tensor) -> None:
        self._size, dim = rows.shape
        self._step = float(max(rows.max(), -rows.min())) / (2**20 - 1)
        blocks = []
        for some in rows.split(1024 * _BLOCK):
            numbers = pad((some / self._step).round().int(), (0, 0, 0, -len(some) % (2 * _BLOCK)))
            first, second, third = numbers.view(-1, 3, LANES, dim).permute(1, 0, 3, 2)
            words = first << 11 | (third >> 10) & 0x7FF, second << 11 | third & 0x3FF
            blocks.append(torch.stack(words, 2))
        self.words = torch.cat(blocks).contiguous()

    def dots(self, query: Tensor) -> Tensor:
        """`[dim]` -> `[rows]`. It needs the compiled loops."""
        blocks, dim = self.words.shape[:2]
        scaled = (query.float() * self._step).contiguous().view(dim)
        scores = scaled.new_empty(blocks * _BLOCK)
        compiled.call(LOOPS, "dots", scaled, self.words, blocks, dim, scores)
        return scores[: self._size]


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
