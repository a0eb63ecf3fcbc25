"""A linear layer in int8, in plain torch.

Each row of inputs and each row of weights has a scale of its own, and integer sums are exact, so
no row of the result depends on another.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 64
"""Channels that are mixed together."""
MIXED_LENGTH = 4
"""What mixing multiplies a row's length by."""
LARGEST = 127
LEAST_PEAK = 1e-15  # stands in for the peak of a row of zeros
CHUNK = 32
"""Channels whose products AVX2 sums in 16 bits. One sum has each first pair of four, one the rest.

By Cauchy and Schwarz, neither overflows while the norms of those 16 channels stay within these
bounds, to which rounding adds at most 2. Other CPUs keep to them too, and so get the same sums.
"""
ROW_NORM, WEIGHT_NORM = 205, 156


def mix(rows: Tensor) -> Tensor:
    """`[rows, width]` through a Hadamard matrix of order 16, which keeps products up to a factor.

    A transformer's rows have a few channels far larger than the rest, which would set the scale.
    Each is spread over sixteen, and evenly over both sums of two chunks.
    """
    blocks = F.pad(rows, (0, -rows.shape[1] % BLOCK))
    for span in 8, 16, 32, 2:
        low, high = blocks.unflatten(1, (-1, 2, span)).unbind(2)
        blocks = torch.stack([low + high, low - high], 2).flatten(1)
    return blocks


def quantise(rows: Tensor) -> tuple[Tensor, Tensor]:
    """`[rows, width]` -> the mixed rows in int8, and `[rows]` the value of one step in each."""
    mixed = mix(rows)
    return _rounded(mixed, mixed.abs(), ROW_NORM)


def quantise_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The same for `[out, in]`. AVX2 needs each pair of weights to add up to 128 at most."""
    mixed = mix(weight)
    sizes = mixed.abs()
    integers, _ = _rounded(mixed, sizes[:, ::2] + sizes[:, 1::2], WEIGHT_NORM)
    # Each keeps its length, and takes back what mixing has added to both sides of a product.
    return integers, weight.norm(dim=1) / (MIXED_LENGTH * integers.float().norm(dim=1).clamp(min=1))


def largest(rows: Tensor) -> Tensor:
    """`rows.amax(1)` of float32 that is not negative. On a CPU, that and `sqrt` would branch."""
    return rows.view(torch.int32).amax(1).view(torch.float32)


def _rounded(mixed: Tensor, sizes: Tensor, norm: int) -> tuple[Tensor, Tensor]:
    quarters = mixed.square().unflatten(1, (-1, CHUNK // 4, 4)).sum(2)
    squares = largest((quarters[..., ::2] + quarters[..., 1::2]).flatten(1))
    peaks = largest(torch.stack([largest(sizes), (LARGEST / norm) / squares.rsqrt()], 1))
    scales = peaks.clamp(min=LEAST_PEAK) * (1 / LARGEST)
    return (mixed / scales[:, None]).round().to(torch.int8), scales
