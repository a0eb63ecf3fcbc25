"""Ranking in plain torch. Scores become `(score + FLOOR) * SCALE`, so that 0 can mean none."""

import torch
from torch import Tensor
from torch.nn.functional import pad

SCALE = 1 << 28
FLOOR = 2
LANES = 8
LAST_PLACE = 2**31 - 1


def rank(
    scores: Tensor, order: Tensor, labels: Tensor, depth: int, tie: int
) -> tuple[Tensor, Tensor]:
    """`[queries, depth, 3]` score, place and answer; `[queries, 2]` the rival and rows ahead."""
    places, entries, answers = labels
    usable = entries != -1
    live, plain = (_fixed(table, len(places)) * usable for table in (order, scores))
    chosen = []
    for _ in range(depth):
        tied = live >= live.amax(1, keepdim=True) - tie
        place = (places | (~tied * LAST_PLACE)).amin(1, keepdim=True)
        score, entry, answer = ((x * (places == place)).sum(1) for x in (live, entries, answers))
        chosen.append(torch.stack([score, place[:, 0], answer], 1))
        live = live * (entries != entry[:, None])
    rival = (plain * (answers != chosen[0][:, 2:])).amax(1)
    return torch.stack(chosen, 1), torch.stack([rival, (plain > rival[:, None]).sum(1)], 1)


def _fixed(scores: Tensor, size: int) -> Tensor:
    return pad((scores * SCALE).int() + FLOOR * SCALE, (0, size - scores.shape[1]))
