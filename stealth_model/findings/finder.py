"""From the encoder's states to a vector and an assertion for each mention.

No address, branch or shape here depends on a text, only on how many pieces it has room for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self, cast

import torch
from torch import Tensor

from stealth_model.encoder import Encoder
from stealth_model.encoder.model import Chunk
from stealth_model.encoder.packing import Layout, runs_within
from stealth_model.encoder.readers import LexiconReader
from stealth_model.findings.slots import Slotted, fill_slots, rows_for
from stealth_model.findings.tagger import Tagger
from stealth_model.findings.tags import Tags
from stealth_model.locations import assets_dir

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, repr=False)
class Mentions:
    """What the head found in a run of messages. All of it is as secret as their texts."""

    affirmed: Tensor
    """`[messages]` the share of the mentions' pieces that are present, and 1 without a mention."""
    vectors: Tensor
    """`[slots, dim]` for all messages' slots, end to end. A used slot has a unit vector."""
    assertions: Tensor
    """`[slots]` a `Kind` up to `FAMILY`. Each message's used slots come first, in its order."""
    overflow: Tensor
    """`[messages]` whether some mentions found no room."""


class Finder:
    """A head, and the encoder whose states it was trained on."""

    def __init__(self, encoder: Encoder, tagger: Tagger) -> None:
        self.encoder, self.tagger = encoder, tagger

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        """The shipped head, if `encoder` is the one that it reads."""
        if encoder.config.preset != "full" or encoder.space.tuning is None:
            return None
        tagger = _shipped(encoder.runtime.device)
        return cls(encoder, tagger) if tagger.config.space == encoder.space.fingerprint else None

    @torch.no_grad()
    def read(self, chunk: Chunk, slots: Sequence[int] | None = None) -> Mentions:
        """`chunk` has kept its states. Without each message's `slots`, only `affirmed` is found."""
        sizes, inputs = chunk.tokens.pieces.slots, chunk.encoded.inputs.float()
        states = cast(Tensor, chunk.encoded.states)
        tags = Tags(self.tagger, inputs, states, sizes, chunk.tokens.pieces.counts)
        affirmed = tags.affirmed()
        if not slots:
            nothing = chunk.encoded.messages[:0]
            never = torch.zeros_like(affirmed, dtype=torch.bool)
            return Mentions(affirmed, nothing, nothing[:, 0].long(), never)

        reader = cast(LexiconReader, self.encoder.backbone.reader)
        each = (values.split(sizes) for values in (inputs, *tags.mentions()))
        notes = list(zip(*each, slots, strict=True))
        vectors, assertions, overflow = [], [], []
        for run in runs_within(list(map(rows_for, sizes, slots)), _ROWS_AT_ONCE):
            slotted = [fill_slots(reader, *note) for note in notes[run]]
            vectors.append(self._encode(slotted))
            assertions += [note.assertions for note in slotted]
            overflow += [note.overflow for note in slotted]
        return Mentions(affirmed, torch.cat(vectors), torch.cat(assertions), torch.stack(overflow))

    def _encode(self, notes: list[Slotted]) -> Tensor:
        """-> `[slots, dim]`. A mention attends only to itself, as if it had come alone."""
        sizes = [len(note.rows) for note in notes]
        parts = torch.cat([note.parts for note in notes])
        layout = Layout([(1, size) for size in sizes], None, secret=True, parts=parts)
        hidden = self.encoder.backbone.transformer(torch.cat([note.rows for note in notes]), layout)
        pairs = zip(notes, hidden.float().split(sizes), strict=True)
        return self.encoder._project(torch.cat([note.means @ rows for note, rows in pairs]))


@cache
def _shipped(device: torch.device) -> Tagger:
    return Tagger.load(assets_dir() / "models" / "findings").to(device)
