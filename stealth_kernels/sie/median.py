"""The exact median of all pairwise distances, without storing them.

A float32 distance `1 - cos` is a whole multiple of 2^-24, at most 2. As an integer it has two
13-bit digits, and one pass of counting over the pairs finds each digit of the median.
"""

from collections.abc import Callable

import torch
from torch import Tensor

STEPS_PER_UNIT = 2**24
DIGIT_BITS = 13
BINS = 2**DIGIT_BITS
DIGIT_SHIFTS = (DIGIT_BITS, 0)


def median_by_counting(
    count: Callable[[Tensor, int], Tensor], batch: int, device: torch.device
) -> Tensor:
    """The lower median of the distances between `batch` rows, with no wait for the device.

    `count(base, shift)` gives the `[BINS]` histogram of `(steps - base) >> shift` over the pairs
    above the diagonal, where `steps` is a distance times `STEPS_PER_UNIT`, and at least zero.
    """
    pairs = batch * (batch - 1) // 2
    rank: Tensor | int = (pairs - 1) // 2
    base = torch.zeros((), dtype=torch.int64, device=device)
    for shift in DIGIT_SHIFTS:
        counts = count(base, shift)
        below = counts.cumsum(0) <= rank
        rank = rank - (counts * below).sum()
        base = base.add(below.sum(), alpha=1 << shift)
    return base.float() / STEPS_PER_UNIT
