"""Lay a note's mentions out in a fixed number of slots, each as if it had been sent alone.

Which piece goes where is secret, so pieces are moved by products with one-hot matrices.
Choices are made by arithmetic, because `torch.where` and `torch.maximum` branch on a CPU.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from stealth_model.crypto.padding import padded_size
from stealth_model.encoder.readers import LexiconReader
from stealth_model.findings.tagger import Kind

# Short notes are often bare lists, so they get more slots for their size.
_SLOTS = {64: 8, 128: 12, 256: 16, 512: 24, 1024: 32, 2048: 64, 4096: 128}
MOST_SLOTS = 256
ROWS_PER_SLOT = 7
"""A note's mentions share this many rows for each slot: on average, five pieces and two markers."""
_PIECES_AT_ONCE = 4096


def slots_for(size: int) -> int:
    """How many findings a message of `size` bytes can have. Padding it changes nothing."""
    return _SLOTS.get(padded_size(size), MOST_SLOTS)


def rows_for(pieces: int, slots: int) -> int:
    """Rows for the mentions of a note with room for `pieces`. A short note can fill no more."""
    return max(1, min(ROWS_PER_SLOT * slots, pieces + LexiconReader.markers * min(slots, pieces)))


@dataclass(frozen=True, repr=False)
class Slotted:
    """One note's mentions, ready for the transformer."""

    rows: Tensor
    """`[rows, width]` each mention as [CLS], its pieces and [SEP], with positions from 0."""
    parts: Tensor
    """`[rows]` the slot of each row, and the number of slots for a spare one."""
    means: Tensor
    """`[slots, rows]` weights that average each slot's rows."""
    assertions: Tensor
    """`[slots]`"""
    overflow: Tensor
    """`[]` whether a mention found no slot, or too few rows."""


def fill_slots(
    reader: LexiconReader, inputs: Tensor, inside: Tensor, begins: Tensor, votes: Tensor, slots: int
) -> Slotted:
    """`inputs` `[pieces, width]` are one note's, and its mentions' pieces are those `inside`.

    Each mention `begins` at one of them. `votes` `[pieces, 3]` are for present, absent and family.
    """
    places = torch.arange(rows_for(len(inputs), slots), device=inputs.device)
    numbers = torch.arange(slots, device=inputs.device)[:, None]
    mention = begins.cumsum(0) - 1
    members = ((mention == numbers) & inside).float()
    lengths = members.sum(1, keepdim=True).long()
    ends = (lengths + reader.markers * (lengths > 0)).cumsum(0)
    used = (lengths > 0) & (ends <= len(places))
    offsets = places - (ends - lengths - reader.markers)
    holds = used & (offsets >= 0) & (places < ends)

    positions = (offsets * holds).sum(0)
    markers = torch.stack([positions == 0, (holds & (places == ends - 1)).sum(0) > 0], 1)
    table = reader.positions[: len(places)]
    rows = _select(positions[:, None] == places[: len(table)], table)
    rows = rows + _select(markers, reader.marker_rows)
    # A piece follows the earlier mentions' markers and its own first one. Others go to row -1.
    targets = (inside.cumsum(0) + 2 * mention + 1) * (inside & (mention < slots)) - 1
    for some, own in zip(
        targets.split(_PIECES_AT_ONCE), inputs.split(_PIECES_AT_ONCE), strict=True
    ):
        rows = rows + _select(places[:, None] == some, own)

    present, absent, family = (members @ votes).unbind(1)
    denied = (absent > present) | (family > present)
    assertions = Kind.PRESENT.value + denied * (1 + (family > absent))
    return Slotted(
        rows=rows,
        parts=slots + ((numbers - slots) * holds).sum(0),
        means=holds / (lengths + reader.markers),
        assertions=assertions * used[:, 0],
        overflow=begins.sum() > used.sum(),
    )


def _select(one_hot: Tensor, rows: Tensor) -> Tensor:
    return one_hot.to(rows.dtype) @ rows
