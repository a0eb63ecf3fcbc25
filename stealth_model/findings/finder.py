"""From the encoder's states to a vector and an assertion for each mention.

No address, branch or shape here depends on a text, only on how many pieces it has room for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor

from stealth_model._io import digest
from stealth_model.encoder import Encoder, Lookup
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.encoder.network.model import Chunk
from stealth_model.encoder.network.packing import Layout
from stealth_model.encoder.network.readers import LexiconReader
from stealth_model.findings.glossary import Glossary
from stealth_model.findings.letters import Letters
from stealth_model.findings.slots import ROWS_PER_SLOT, Queue, Rows, select
from stealth_model.findings.tagger import Tagger
from stealth_model.findings.tags import Tags
from stealth_model.locations import assets_dir

_ROWS_AT_ONCE = 1024
_POSITIONS = 64  # the later pieces of a longer mention share the last


class Slots(NamedTuple):
    """Room for the findings of many notes, end to end. Each note's used slots come first."""

    vectors: Tensor
    """`[slots, dim]`"""
    assertions: Tensor
    """`[slots]` a `Kind` up to `POSSIBLE`, and 0 for an empty slot."""
    addressed: Tensor
    starts: Tensor
    ends: Tensor
    numbers: Tensor
    """How many of its note's findings come before it."""
    reworded: Tensor
    """Whether the glossary changed its words."""
    spellings: Tensor
    """As it was typed, if it is short enough to be a code."""
    typed: Tensor
    pieces: Tensor
    """`[slots, LEADING_PIECES]` before the glossary, and as they were encoded."""


@dataclass(frozen=True, repr=False)
class Mentions:
    """What the head found in a run of messages. All but `counts` is as secret as their texts."""

    counts: list[int]
    """Each message's slots."""
    slots: Slots
    assessed: Tensor
    """`[messages]` whether each has an assessment."""
    asides: Tensor
    """`[messages]` whether each names something that is not reported."""
    lost: Tensor
    """`[messages]` 1 if some mentions found no room, and 2 if addressed ones are among them."""


class Finder:
    """A head and its glossary, and the encoder whose states it was trained on."""

    def __init__(self, encoder: Encoder, tagger: Tagger, glossary: Glossary) -> None:
        reference = encoder.space.reference
        self.encoder, self.tagger, self.glossary = encoder, tagger, glossary
        self.letters = Letters.of(reference.tokenizer_file, encoder.runtime.device)
        self._markers = reference.marker_ids

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        """The shipped head, if `encoder` is the one that it reads."""
        if encoder.config.preset != "full" or encoder.space.tuning is None:
            return None
        tagger, glossary = _shipped(encoder.runtime.device)
        is_its_own = tagger.config.space == encoder.space.fingerprint
        return cls(encoder, tagger, glossary) if is_its_own else None

    @property
    def fingerprint(self) -> str:
        tensors = [*self.tagger.state_dict().values(), *self.glossary.state_dict().values()]
        return digest([tensor.cpu().numpy() for tensor in tensors])

    @torch.no_grad()
    def read(self, chunk: Chunk, counts: list[int], lookup: Lookup) -> Mentions:
        """`chunk` has kept its states. Each of its messages gets `counts` slots."""
        pieces, encoded = chunk.tokens.pieces, chunk.encoded
        tags = Tags.read(self.tagger, encoded.inputs.float(), cast(Tensor, encoded.states), pieces)
        queue = Queue(tags, pieces, self._markers, steps_for(lookup))
        filled: dict[int, Sequence[Tensor]] = {}
        for count in sorted(set(counts)):
            alike = [note for note, own in enumerate(counts) if own == count]
            step = max(1, _ROWS_AT_ONCE // (ROWS_PER_SLOT * count))
            for notes in (alike[at : at + step] for at in range(0, len(alike), step)):
                each = (values.split(count) for values in self._fill(queue, notes, count, lookup))
                filled.update(zip(notes, zip(*each, strict=True), strict=True))
        in_order = zip(*(filled[note] for note in range(len(counts))), strict=True)
        slots = Slots(*(torch.cat(values).cpu() for values in in_order))
        used = torch.stack([own.sum() for own in (slots.assertions > 0).split(counts)])
        lost = (queue.mentions.cpu() > used).long() + (queue.addressed.cpu() > used)
        return Mentions(
            counts, slots, queue.assessed.cpu(), queue.count(tags.aside).cpu() > 0, lost
        )

    def _fill(self, queue: Queue, notes: list[int], count: int, lookup: Lookup) -> Slots:
        steps, closing = steps_for(lookup), self._markers[1]
        typed = queue.pieces(notes, ROWS_PER_SLOT * count)
        ids, replaced = self.glossary(typed, self.letters.continues(typed, steps), steps)
        before, rows = (Rows.of(own, count, self._markers) for own in (typed, ids))
        used = rows.holds.sum(2) > 0
        assertions, addressed, starts, ends = (fact * used for fact in queue.facts(notes, count))
        leading = before.leading(typed, closing)
        spellings, initials = self.letters(leading, steps)
        meant = _meanings(spellings.view_as(used) * used, initials.view_as(used), starts, ends)
        pieces = rows.leading(ids, closing).unflatten(0, used.shape)
        found = Slots(
            vectors=select(meant, self._encode(ids, rows, lookup)),
            assertions=assertions,
            addressed=addressed,
            starts=starts,
            ends=ends,
            numbers=((starts[:, None] < starts[..., None]) & used[:, None]).sum(2) * used,
            reworded=(before.holds & replaced[:, None]).sum(2) > 0,
            spellings=spellings.view_as(used) * used,
            typed=select(meant, leading.unflatten(0, used.shape).double()).long(),
            pieces=select(meant, pieces.double()).long(),
        )
        return Slots(*(values.flatten(0, 1) for values in found))

    def _encode(self, ids: Tensor, rows: Rows, lookup: Lookup) -> Tensor:
        """-> `[notes, slots, dim]`. A mention attends only to itself, as if it had come alone."""
        backbone = self.encoder.backbone
        reader = cast(LexiconReader, backbone.reader)
        table = reader.positions[:_POSITIONS]
        places = torch.arange(len(table), device=ids.device)
        positions = rows.positions.flatten().clamp(max=len(table) - 1)
        inputs = reader.fetch(ids.flatten(), lookup) + select(positions[:, None] == places, table)
        layout = Layout([(len(ids), ids.shape[1])], None, secret=True, parts=rows.parts.flatten())
        hidden = backbone.transformer(inputs, layout).float().unflatten(0, ids.shape)
        means = rows.holds / rows.holds.sum(2, keepdim=True).clamp(min=1)
        return self.encoder.project((means @ hidden).flatten(0, 1)).unflatten(0, means.shape[:2])


def _meanings(spellings: Tensor, initials: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """`[notes, slots, slots]` one-hot: the mention that each stands for, which is mostly itself.

    After "mitral stenosis (MS)", that is what MS means throughout its note.
    """
    gaps = starts[..., None] - ends[:, None]
    spells = (spellings[..., None] == initials[:, None]) & (spellings[..., None] > 0)
    defined = (spells & (gaps > 0) & (gaps <= 2)).sum(1, keepdim=True) > 0
    means = spells & defined
    means = means & (means.cumsum(2) == 1)
    itself = torch.eye(spellings.shape[1], dtype=torch.bool, device=spellings.device)
    return means | (itself & (means.sum(2, keepdim=True) == 0))


def shipped_folder() -> Path:
    return assets_dir() / "models" / "findings"


@cache
def _shipped(device: torch.device) -> tuple[Tagger, Glossary]:
    folder = shipped_folder()
    return Tagger.load(folder).to(device), Glossary.load(folder).to(device)
