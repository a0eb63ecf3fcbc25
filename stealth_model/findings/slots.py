"""Lay a note's mentions out in a fixed number of slots, each as if it had been sent alone.

Which piece goes where is secret, so pieces are moved by compaction, which shows no address.
Choices are made by arithmetic, because `torch.where` and `torch.maximum` branch on a CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_model.crypto.padding import padded_size
from stealth_model.encoder.lexicon import Pieces
from stealth_model.encoder.lexicon.extents import Extents
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.lexicon.splitter import Stretches, upload
from stealth_model.findings.tags import Tags

# Short notes are often bare lists, so they get more slots for their size.
_SLOTS = {64: 8, 128: 12, 256: 20, 512: 32, 1024: 48, 2048: 72, 4096: 128}
MOST_SLOTS = 256
ROWS_PER_SLOT = 7
"""A note's mentions share this many rows for each slot: on average, five pieces and two markers."""
LEADING_PIECES = 24
"""Those of a mention that are kept beside its vector."""
_PLACE_BITS = 17


def slots_for(size: int) -> int:
    """How many findings a message of `size` bytes can have. Padding it changes nothing."""
    return _SLOTS.get(padded_size(size), MOST_SLOTS)


class Queue:
    """The notes' mentions in the order in which they get room, so the assessment is never lost.

    First come those that the visit addresses. With no assessment, that is all but the absent.
    """

    def __init__(self, tags: Tags, pieces: Pieces, markers: Sequence[int], steps: Steps) -> None:
        device, (opening, closing) = pieces.ids.device, markers
        self._sizes, self._steps, self._device = np.array(pieces.slots), steps, device
        self._owners = Stretches(pieces.slots, device).owners
        self.assessed = self.count(tags.assessed) > 0
        """`[notes]` whether each has an assessment."""
        has_one = self.assessed[self._owners]
        first = (tags.assessed & has_one) | (~tags.denied & ~has_one)
        self.addressed = self.count(tags.begins & first)
        self.mentions = self.count(tags.begins)
        cells = [tags.begins * opening, tags.inside * pieces.ids, tags.ends * closing]
        self._pieces = self._line_up(torch.stack(cells, 1), first)
        facts = tags.starts << _PLACE_BITS | cast(Extents, pieces.extents).ends
        facts = (facts << 1 | first) << 3 | tags.assertions
        self._facts = self._line_up((facts * tags.ends)[:, None], first)

    def count(self, flags: Tensor) -> Tensor:
        """`[pieces]` -> `[notes]`"""
        totals = torch.zeros(len(self._sizes), dtype=torch.int64, device=self._device)
        return totals.index_add_(0, self._owners, flags.long())

    def pieces(self, notes: list[int], rows: int) -> Tensor:
        """`[notes, rows]` each mention as [CLS], its pieces and [SEP], and then zeros."""
        return self._front(self._pieces, 3, notes, rows)

    def facts(self, notes: list[int], slots: int) -> tuple[Tensor, ...]:
        """`[notes, slots]` each one's assertion, whether it is addressed, its start and its end."""
        facts = self._front(self._facts, 1, notes, slots)
        places = facts >> 4
        return facts & 7, (facts & 8) > 0, places >> _PLACE_BITS, places & ((1 << _PLACE_BITS) - 1)

    def _line_up(self, cells: Tensor, first: Tensor) -> Tensor:
        """Each note's stretch has `cells` `[pieces, width]` twice, once for each rank."""
        width, sizes = cells.shape[1], self._sizes.tolist()
        ranks = ((cells * own[:, None]).split(sizes) for own in (first, ~first))
        both = torch.cat([part for pair in zip(*ranks, strict=True) for part in pair]).flatten()
        stretches = Stretches([2 * width * size for size in sizes], self._device)
        return F.pad(self._steps.compact(both, stretches.origins, stretches.longest), (0, 1))

    def _front(self, lined: Tensor, width: int, notes: list[int], count: int) -> Tensor:
        rooms = 2 * width * self._sizes
        starts, places = (rooms.cumsum() - rooms)[notes, None], np.arange(count)
        wanted = np.where(places < rooms[notes, None], starts + places, len(lined) - 1)
        return lined[upload(wanted, self._device)]


@dataclass(frozen=True, repr=False)
class Rows:
    """Where the mentions lie in `[notes, rows]` pieces."""

    holds: Tensor
    """`[notes, slots, rows]`. A mention that was cut short holds none."""
    parts: Tensor
    """`[notes, rows]` the slot of each row, and the number of slots for a spare one."""
    positions: Tensor
    """`[notes, rows]` from 0 at each [CLS]."""

    @classmethod
    def of(cls, ids: Tensor, slots: int, markers: Sequence[int]) -> Self:
        opening, closing = markers
        parts = (ids == opening).cumsum(1) - 1
        whole = (parts < (ids == closing).sum(1, keepdim=True)) & (parts < slots) & (ids > 0)
        parts = slots + (parts - slots) * whole
        holds = parts[:, None] == torch.arange(slots, device=ids.device)[:, None]
        return cls(holds, parts, ((holds.cumsum(2) - 1) * holds).sum(1))

    def leading(self, ids: Tensor, closing: int) -> Tensor:
        """`[notes * slots, LEADING_PIECES]` each mention's pieces, without its markers."""
        places = torch.arange(1, LEADING_PIECES + 1, device=ids.device)
        placed = (self.positions[..., None] == places) * (ids * (ids != closing))[..., None]
        return select(self.holds, placed.double()).long().flatten(0, 1)


def select(one_hot: Tensor, rows: Tensor) -> Tensor:
    return one_hot.to(rows.dtype) @ rows
