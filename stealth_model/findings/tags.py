"""From the head's logits to a note's mentions, all of it by masks."""

from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor

from stealth_kernels.scan import shifted
from stealth_model.encoder.lexicon import Pieces
from stealth_model.encoder.lexicon.extents import Extents
from stealth_model.encoder.lexicon.splitter import Stretches
from stealth_model.encoder.network.packing import runs_within
from stealth_model.findings.layout import NoteLayout
from stealth_model.findings.tagger import (
    PIECES_AT_ONCE,
    REPORTED,
    Kind,
    Logits,
    Tagger,
    likeliest,
)

_LEAST_CHANCE = 0.38  # of being in a mention; it did best on held-out case reports
_SPLITS = 1.5  # the logit that parts two names with only a space between them, which is rare
_VOTE = 1024  # votes are whole numbers, so that running sums of them stay exact


@dataclass(frozen=True, repr=False)
class Tags:
    """The tensors are `[pieces]` and secret. Those of a mention hold at its last piece."""

    inside: Tensor
    begins: Tensor
    ends: Tensor
    aside: Tensor
    """Whether a piece names something that is not reported, such as a vaccine's illness."""
    assertions: Tensor
    assessed: Tensor
    """Whether a piece's mention is a problem of the assessment."""
    denied: Tensor
    """Whether its mention begins as an absent one. That is known at every piece."""
    starts: Tensor
    """The byte at which the mention starts."""

    @classmethod
    def read(cls, tagger: Tagger, inputs: Tensor, states: Tensor, pieces: Pieces) -> Self:
        """`inputs` and `states` are `[pieces, width]`, and `pieces` have their extents."""
        notes, extents = Stretches(pieces.slots, inputs.device), cast(Extents, pieces.extents)
        places = torch.arange(len(inputs), device=inputs.device) - notes.origins
        real = places < pieces.counts[notes.owners]
        follows, tagged, first = real & (places > 0), [], 0
        for run in runs_within(pieces.slots, PIECES_AT_ONCE):
            own = slice(first, first := first + sum(pieces.slots[run]))
            layout = NoteLayout.of(extents[own], follows[own], max(pieces.slots[run]))
            tagged.append(tagger(inputs[own], states[own], layout))
        logits = Logits(*map(torch.cat, zip(*tagged, strict=True)))
        return cls.of(logits, NoteLayout.of(extents, follows, notes.longest), real)

    @classmethod
    def of(cls, logits: Logits, layout: NoteLayout, real: Tensor) -> Self:
        """A word's first piece speaks for it, so no mention begins or ends inside a word."""
        chances, opens_word = logits.kinds.softmax(1), ~layout.extents.continues
        votes = chances[:, REPORTED]
        (inside,) = layout.latest(opens_word, (real & (votes.sum(1) > _LEAST_CHANCE)).long())
        inside = inside > 0
        is_joined = logits.begins < _SPLITS * (1 - 2 * (layout.breaks > 0).float())
        goes_on = layout.follows & shifted(inside, 1) & (is_joined | ~opens_word)
        begins = inside & ~goes_on
        own = (votes * _VOTE).long().T
        running = own.cumsum(1)
        assessed, denied, starts, *before = layout.latest(
            begins | ~layout.follows,
            (logits.addressed > 0).long(),
            (2 * chances[:, Kind.ABSENT] > votes.sum(1)).long(),
            layout.extents.starts,
            *(running - own),
        )
        return cls(
            inside=inside,
            begins=begins,
            ends=inside & ~shifted(inside & goes_on, -1),
            aside=real & (chances[:, Kind.ASIDE] > 0.5),
            assertions=Kind.PRESENT.value + likeliest((running - torch.stack(before)).T),
            assessed=inside & (assessed > 0) & (denied == 0),
            denied=denied > 0,
            starts=starts,
        )
