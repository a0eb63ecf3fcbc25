"""Where each word piece stands in its text, and what the tokenizer drops: lines and capitals."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stealth_kernels.scan import shifted
from stealth_kernels.scan.fusion import fused

# A mark packs three counts of what comes before a place, so that one compaction moves them all.
_BITS = 20
_COUNT = (1 << _BITS) - 1
CONTINUES = 1 << 3 * _BITS
"""Set in the mark of a piece that is not the first of its word."""


@dataclass(frozen=True, repr=False)
class Extents:
    """Each tensor is `[pieces]` and secret. A spare slot holds zeros."""

    starts: Tensor
    ends: Tensor
    """In bytes of UTF-8, from the start of the piece's text."""
    lines: Tensor
    """The line breaks that come before the piece."""
    capitals: Tensor
    """How many of its letters are from A to Z."""
    continues: Tensor
    """Whether it belongs to the same word as the piece before."""

    @classmethod
    def of(cls, marks: Tensor) -> Self:
        """From `[2, pieces]` marks of each piece's start and end, which count from 1."""
        first, last = (marks - 1).clamp(min=0)
        capitals = ((last - first) >> 2 * _BITS) & _COUNT
        lines = (first >> _BITS) & _COUNT
        return cls(first & _COUNT, last & _COUNT, lines, capitals, first >= CONTINUES)

    def __getitem__(self, run: slice) -> "Extents":
        return Extents(*(values[run] for values in vars(self).values()))


def byte_marks(labels: Tensor, origins: Tensor) -> Tensor:
    """`[positions]` the mark of each byte, counted from 1 at the start of its own text."""
    (before,) = _count_before(labels)
    return before - torch.index_select(before, 0, origins) + 1


@fused
def _count_before(labels: Tensor) -> tuple[Tensor]:
    lone_return = (labels == ord("\r")) & (shifted(labels, -1) != ord("\n"))
    breaks = (labels == ord("\n")) | lone_return | (labels == 0x2028) | (labels == 0x2029)
    capitals = (labels >= ord("A")) & (labels <= ord("Z"))
    own = (breaks.long() << _BITS) + (capitals.long() << 2 * _BITS) + 1
    return (own.cumsum(0) - own,)
