"""From rows to one vector a window, and from variants to one vector a message."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stealth_model.encoder.packing import Layout
from stealth_model.encoder.reference import Pooling

AGGREGATION_WIDTH = 256


def pool(hidden: Tensor, layout: Layout, mode: Pooling) -> Tensor:
    """`[rows, width]` -> `[windows, width]`."""
    pooled = []
    groups = zip(layout.split_rows(hidden), layout.split_windows(layout.lengths), strict=True)
    for rows, lengths in groups:
        if mode == "cls":
            pooled.append(rows[:, 0])
        elif lengths is None:
            pooled.append(rows.mean(1) if mode == "mean" else rows.amax(1))
        else:
            used = (torch.arange(rows.shape[1], device=rows.device) < lengths[:, None])[..., None]
            if mode == "mean":
                pooled.append(torch.where(used, rows, 0).sum(1) / lengths[:, None])
            else:
                pooled.append(torch.where(used, rows, -math.inf).amax(1))
    return torch.cat(pooled)


class VariantAggregation(nn.Module):
    """Eq. 5: a learned weighted mean over the variants of each message."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(width, AGGREGATION_WIDTH),
            nn.Tanh(),
            nn.Linear(AGGREGATION_WIDTH, 1, bias=False),
        )

    def forward(self, variants: Tensor, per_message: Sequence[int]) -> Tensor:
        """`[sum(per_message), width]` -> `[len(per_message), width]`."""
        counts = torch.tensor(per_message, device=variants.device)[:, None]
        places = torch.arange(max(per_message), device=variants.device)
        grid = counts.cumsum(0) - counts + torch.minimum(places, counts - 1)
        scores = torch.where(places < counts, self.score(variants)[grid, 0], -math.inf)
        return (scores.softmax(1)[..., None] * variants[grid]).sum(1)
