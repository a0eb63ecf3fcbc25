"""Ranking in plain torch. Scores become `(score + FLOOR) * SCALE`, so that 0 can mean none."""

import torch
from torch import Tensor

SCALE = 1 << 28
FLOOR = 2
LANES = 16
AHEAD = 16
"""The compiled loop looks this many rows ahead, so that their scores are in the cache."""
_LAST_PLACE = 2**31 - 1


def rank(scores: Tensor, order: Tensor, labels: Tensor, depth: int, tie: int) -> Tensor:
    """-> `[queries, depth + 1, 2]` each entry's score and place, then the rival and rows ahead."""
    places, entries, answers = labels
    live, plain = (((t.T * SCALE).int() + FLOOR * SCALE) * (entries != -1) for t in (order, scores))
    chosen = []
    for _ in range(depth):
        tied = live >= live.amax(1, keepdim=True) - tie
        place = (places | (~tied * _LAST_PLACE).int()).amin(1)
        score, entry = ((own * (places == place[:, None])).amax(1) for own in (live, entries))
        chosen.append(torch.stack([score, place], 1))
        live = live * (entries != entry[:, None])
    answer = (answers * (places == chosen[0][:, 1:])).amax(1, keepdim=True)
    rival = (plain * (answers != answer)).amax(1)
    ahead = (plain > rival[:, None]).sum(1, dtype=torch.int32)
    return torch.stack([*chosen, torch.stack([rival, ahead], 1)], 1)
