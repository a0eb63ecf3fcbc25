"""What a note's layout tells the head: lines, spaces, capitals, and the headings above a piece.

A heading governs any distance, so it is carried forward by a running scan, not left to the gates.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import torch
from torch import Tensor

from stealth_kernels.scan import shifted
from stealth_model.encoder.lexicon.extents import Extents


class Heading(IntEnum):
    """What a piece is the heading of. Up to `PLAN` that is a section, and then a part of one."""

    NONE = 0
    NARRATIVE = 1
    """Any other section, such as the complaint, the examination or the results."""
    PAST = 2
    FAMILY = 3
    MEDICATIONS = 4
    """Also allergies and vaccines: sections that name illnesses which the patient need not have."""
    ASSESSMENT = 5
    PLAN = 6
    PART = 7
    """Any other part, such as one organ of a review of systems."""
    DENIED = 8
    DIFFERENTIAL = 9
    PRECAUTIONS = 10


CUES = 10
HEADING_CUES = 2 * (len(Heading) + 3)
_WRAPPED_LINE = 80
_FAR = 64


@dataclass(frozen=True, repr=False)
class NoteLayout:
    """Of the pieces of many notes, end to end. The tensors are `[pieces]` and secret."""

    extents: Extents
    follows: Tensor
    """Whether a piece comes after another of its own note."""
    breaks: Tensor
    """The line breaks just before it. A note's first piece has two."""
    longest: int
    """No note has more pieces."""

    @classmethod
    def of(cls, extents: Extents, follows: Tensor, longest: int) -> Self:
        breaks = (extents.lines - shifted(extents.lines, 1)) * follows + 2 * ~follows
        return cls(extents, follows, breaks, longest)

    def cues(self) -> Tensor:
        """`[pieces, CUES]` from 0 to 1."""
        own, in_line = self.extents, self.breaks == 0
        gap = own.starts - shifted(own.ends, 1)
        (line_start,) = self.latest(~in_line, own.starts)
        flags = [
            own.continues,
            in_line & (gap == 0),
            in_line & (gap > 1),
            self.breaks > 0,
            self.breaks > 1,
            ~shifted(in_line, -1),
            own.capitals > 0,
            own.capitals > 1,
            own.capitals == own.ends - own.starts,
        ]
        column = (own.ends - line_start).clamp(0, _WRAPPED_LINE) / _WRAPPED_LINE
        return torch.cat([torch.stack(flags, 1), column[:, None]], 1)

    def heading_cues(self, headings: Tensor) -> Tensor:
        """`[pieces, HEADING_CUES]` for the latest section's heading, and the latest of any kind.

        Each has its kind, whether a line or a paragraph has ended since, and how far back it is.
        """
        places = torch.arange(len(headings), device=headings.device)
        kinds = torch.arange(len(Heading), device=headings.device)
        counts = torch.stack([places, (self.breaks > 0).cumsum(0), (self.breaks > 1).cumsum(0)])
        cues = []
        for most in Heading.PLAN.value, len(Heading):
            own = headings * (headings <= most)
            kind, *then = self.latest((own > 0) | ~self.follows, own, *counts)
            pieces, lines, paragraphs = counts - torch.stack(then)
            since = [pieces.clamp(max=_FAR) / _FAR, lines.clamp(max=1), paragraphs.clamp(max=1)]
            cues += [kind[:, None] == kinds, torch.stack(since, 1)]
        return torch.cat(cues, 1)

    def latest(self, marked: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
        """Each of `values`, at the latest `marked` piece. Every note's first must be marked."""
        carried, found = torch.stack(values) * marked, marked
        for level in range((self.longest - 1).bit_length()):
            carried = carried + shifted(carried, 1 << level) * ~found
            found = found | shifted(found, 1 << level)
        return carried.unbind()
