"""From the encoder's states to a vector and an assertion for each mention.

No address, branch or shape here depends on a text, only on how many pieces it has room for.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from stealth_model._io import digest
from stealth_model.encoder import Encoder, Lookup
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.encoder.lexicon.splitter import Stretches
from stealth_model.encoder.network.model import Chunk
from stealth_model.findings.glossary import Glossary
from stealth_model.findings.letters import Letters
from stealth_model.findings.mentions import Mentions, Names, Slots
from stealth_model.findings.second_pass import encode_mentions, rows_for_unknown
from stealth_model.findings.slots import ROWS_PER_SLOT, Queue, Rows, select
from stealth_model.findings.tagger import Tagger
from stealth_model.findings.tags import Tags
from stealth_model.locations import assets_dir

_CPU_ROWS, _GPU_ROWS = 1024, 32768  # of the second pass, at once
_FILLED_ROWS = 4096

Recognise = Callable[[Slots], Names]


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
    def read(
        self, chunk: Chunk, counts: list[int], lookup: Lookup, recognise: Recognise | None = None
    ) -> Mentions:
        """`chunk` has kept its states. Each of its messages gets `counts` slots."""
        pieces, encoded = chunk.tokens.pieces, chunk.encoded
        tags = Tags.read(self.tagger, encoded.inputs.float(), cast(Tensor, encoded.states), pieces)
        queue = Queue(tags, pieces, self._markers, steps_for(lookup))
        rooms = [ROWS_PER_SLOT * count for count in counts]
        most = _FILLED_ROWS if pieces.ids.is_cpu else _GPU_ROWS
        runs = list(_alike(counts, rooms, most))
        filled = [self._fill(queue, notes, counts[notes[0]], lookup) for notes, _ in runs]
        slots = Slots(*_in_order(filled, runs))

        wanted, names = slots.assertions > 0, recognise and recognise(slots)
        if names:
            wanted = wanted & ~(names.has_entry | names.is_settled)
            rooms = list(map(min, rooms, map(rows_for_unknown, pieces.slots)))
            slots = slots._replace(reworded=slots.reworded | names.has_entry)
        vectors, has_room = self._encode(slots.pieces, wanted, counts, rooms, lookup)

        whole = torch.stack([slots.assertions > 0, slots.addressed > 0]) & (has_room | ~wanted)
        owners = Stretches(counts, None).owners
        kept = torch.zeros(2, len(counts), dtype=torch.int64).index_add_(1, owners, whole.long())
        facts = queue.mentions, queue.addressed, queue.assessed, queue.count(tags.aside)
        *found, assessed, asides = torch.stack(facts).cpu()
        lost = (torch.stack(found) > kept).sum(0)
        vectors = vectors + names.vectors if names else vectors
        return Mentions(counts, slots, names, vectors, assessed > 0, asides > 0, lost)

    def _fill(self, queue: Queue, notes: list[int], count: int, lookup: Lookup) -> Slots:
        steps, closing = steps_for(lookup), self._markers[1]
        typed = queue.pieces(notes, ROWS_PER_SLOT * count)
        ids, replaced = self.glossary(typed, self.letters.kinds(typed, steps).continues, steps)
        before, rows = (Rows.of(own, count, self._markers) for own in (typed, ids))
        used = rows.holds.sum(2) > 0
        assertions, addressed, starts, ends = (fact * used for fact in queue.facts(notes, count))
        leading = before.leading(typed, closing)
        spellings, initials = self.letters(leading, steps)
        meant = _meanings(spellings.view_as(used) * used, initials.view_as(used), starts, ends)
        pieces = rows.leading(ids, closing).unflatten(0, used.shape)
        return Slots(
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

    def _encode(
        self, pieces: Tensor, wanted: Tensor, counts: list[int], rooms: list[int], lookup: Lookup
    ) -> list[Tensor]:
        device, encoded = self.encoder.runtime.device, []
        most = _CPU_ROWS if device.type == "cpu" else _GPU_ROWS
        runs = list(_alike(counts, rooms, most))
        for notes, places in runs:
            own, needed = (t[places].to(device, non_blocking=True) for t in (pieces, wanted))
            encoded.append(encode_mentions(self.encoder, own, needed, rooms[notes[0]], lookup))
        return _in_order(encoded, runs)


def _alike(counts: list[int], rooms: list[int], most: int) -> Iterator[tuple[list[int], Tensor]]:
    """Runs of notes that have as many slots and as many rows, with their slots' places."""
    starts = np.cumsum([0, *counts])
    for count, rows in sorted(set(zip(counts, rooms, strict=True))):
        alike = [n for n, own in enumerate(zip(counts, rooms, strict=True)) if own == (count, rows)]
        step = max(1, most // rows)
        for notes in (alike[at : at + step] for at in range(0, len(alike), step)):
            yield notes, torch.from_numpy(starts[notes, None] + np.arange(count))


def _in_order(
    parts: Sequence[Sequence[Tensor]], runs: list[tuple[list[int], Tensor]]
) -> list[Tensor]:
    """Each run's tensors `[notes, slots, ...]` -> `[all slots, ...]`, on the host."""
    order = torch.cat([places.flatten() for _, places in runs]).argsort()
    joined = (torch.cat([part.flatten(0, 1) for part in own]) for own in zip(*parts, strict=True))
    return [values.cpu()[order] for values in joined]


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
