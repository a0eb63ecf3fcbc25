"""Cut sequences into windows, and lay windows end to end so that no work is spent on padding.

Every shape and index here comes from `slots`, which are public. The true counts are secret for
padded envelopes, so they are only ever compared and multiplied.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor


class Window(NamedTuple):
    size: int
    """Rows that it takes in a batch: its slots, its markers and any padding."""
    sequence: int
    offset: int
    """Of its first token within its sequence."""
    start: int
    """Of its first token within all the sequences, end to end."""
    slots: int


@dataclass(frozen=True)
class Framing:
    """What surrounds the tokens of every window: an opening marker, a prompt, perhaps a closing."""

    window: int
    """The most tokens in one, with the prompt's."""
    markers: int
    prompt: int = 0


@dataclass(frozen=True)
class Outline:
    """A batch's public sizes without Python lists, which a compiler would take for constants.

    It describes one rectangle, in which every window has the size of the largest.
    """

    windows: Tensor
    """`[windows, 5]`, the fields of `Window`."""
    size: int
    per_message: Tensor
    """`[messages]` how many sequences each has."""
    most_per_message: int


@dataclass(frozen=True)
class Layout:
    """How a packed `[rows, width]` tensor divides into windows."""

    groups: list[tuple[int, int]]
    """(windows, size) for each run of equal-sized windows."""
    lengths: Tensor | None
    """`[windows]` rows in use, or None where all are."""
    secret: bool = False
    """Whether `lengths` must not show, which rules out kernels that skip padding."""
    parts: Tensor | None = None
    """`[rows]`, secret. A row attends only to the rows of its window that have the same number.

    It takes the place of `lengths`, key terms and any bias of distance.
    """

    @property
    def rows(self) -> int:
        return sum(windows * size for windows, size in self.groups)

    def row_parts(self) -> Tensor | None:
        """`parts`, or else `lengths` in that form: a window's unused rows make up one part."""
        if self.parts is not None or self.lengths is None:
            return self.parts
        runs = zip(self.groups, self.lengths.split([n for n, _ in self.groups]), strict=True)
        device = self.lengths.device
        unused = [torch.arange(size, device=device) >= used[:, None] for (_, size), used in runs]
        return torch.cat([rows.flatten() for rows in unused])

    def split_rows(self, packed: Tensor) -> list[Tensor]:
        """`[rows, ...]` -> one `[windows, size, ...]` view a group."""
        parts = packed.split([windows * size for windows, size in self.groups])
        return [part.unflatten(0, group) for part, group in zip(parts, self.groups, strict=True)]

    def split_windows(self, values: Tensor | None) -> Sequence[Tensor | None]:
        """`[windows, ...]` -> one view a group."""
        if values is None:
            return [None] * len(self.groups)
        return values.split([windows for windows, _ in self.groups])


@dataclass(frozen=True)
class PackedWindows:
    """Windows packed for one pass through the transformer."""

    layout: Layout
    sequences: Tensor
    """`[windows]` the sequence that each belongs to."""
    counts: Tensor
    """`[windows]` its tokens, without markers. Secret when padded."""
    positions: Tensor
    """`[rows]` each row's place in its window. Place 0 is the opening marker."""
    sources: Tensor
    """`[rows]` what each takes, of all the tokens, the prompt's and the markers, end to end."""
    closes: Tensor | None
    """`[rows]`, secret: whether the row is the closing marker, where `sources` cannot say."""


def runs_within(sizes: Sequence[int], limit: int) -> Iterator[slice]:
    """Consecutive runs whose sizes add up to at most `limit`. A larger item is a run of its own."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > limit:
            yield slice(start, index)
            start, total = index, 0
        total += size
    if start < len(sizes):
        yield slice(start, len(sizes))


def batches(
    slots: Sequence[int],
    counts: Tensor,
    framing: Framing,
    *,
    padded: bool,
    spare_rows: int,
    max_rows: int,
) -> Iterator[PackedWindows]:
    """Pack all windows of all sequences, shortest first, about `max_rows` at a time.

    Each size takes one attention call, and may use up to `spare_rows` of padding to save calls.
    """
    windows = _in_fewer_sizes(sorted(_cut(slots, framing)), spare_rows)
    extra, tokens = framing.markers + framing.prompt, sum(slots)
    for run in runs_within([window.size for window in windows], max_rows):
        some = windows[run]
        groups = [(len(list(same)), size) for size, same in groupby(w.size for w in some)]
        table = torch.tensor(some).to(counts.device, non_blocking=True)
        masked = padded or any(window.size > window.slots + extra for window in some)
        yield _pack(table, groups, tokens, counts if masked else None, framing, padded)


def outline(slots: Sequence[int], per_message: Sequence[int], framing: Framing) -> Outline:
    """On the host. It ends with an empty window, since a compiler treats a size of 1 apart."""
    windows = [*_cut(slots, framing), Window(framing.markers + framing.prompt, 0, 0, 0, 0)]
    size = max(window.size for window in windows)
    table = torch.tensor([(size, *window[1:]) for window in windows])
    return Outline(table, size, torch.tensor(per_message), max(per_message, default=0))


def rectangle(
    shape: Outline, tokens: int, counts: Tensor, framing: Framing, *, padded: bool
) -> PackedWindows:
    table = shape.windows.to(counts.device, non_blocking=True)
    return _pack(table, [(table.shape[0], shape.size)], tokens, counts, framing, padded)


def _cut(slots: Sequence[int], framing: Framing) -> Iterator[Window]:
    room, extra, start = framing.window - framing.prompt, framing.markers + framing.prompt, 0
    for sequence, total in enumerate(slots):
        for offset in range(0, total, room):
            taken = min(room, total - offset)
            yield Window(taken + extra, sequence, offset, start + offset, taken)
        start += total


def _in_fewer_sizes(ascending: list[Window], spare_rows: int) -> list[Window]:
    """From the longest down, pad windows to the size before until its `spare_rows` are used up."""
    if not spare_rows:
        return ascending
    sizes: dict[int, int] = {}
    size = spent = 0
    for own, count in reversed(Counter(window.size for window in ascending).items()):
        spent += count * (size - own)
        if not size or spent > spare_rows:
            size, spent = own, 0
        sizes[own] = size
    return [Window(sizes[window.size], *window[1:]) for window in ascending]


def _pack(
    table: Tensor,
    groups: list[tuple[int, int]],
    tokens: int,
    counts: Tensor | None,
    framing: Framing,
    secret: bool,
) -> PackedWindows:
    """`table` has a row for each `Window`. Without `counts`, every row is in use."""
    sizes, sequences, offsets, starts, slots = table.unbind(1)
    rows = sum(windows * size for windows, size in groups)
    owners = torch.repeat_interleave(sizes, output_size=rows)
    firsts, starts, lasts = torch.stack([sizes.cumsum(0) - sizes, starts, slots])[:, owners]
    positions = torch.arange(rows, device=table.device) - firsts
    places = positions - (1 + framing.prompt)  # among the window's own tokens
    opening = tokens + framing.prompt
    sources = torch.where(places < 0, opening, starts) + places
    sources = sources.masked_fill(positions == 0, opening)
    sources = sources.masked_fill(places >= lasts, opening + framing.markers - 1)
    if counts is None:
        return PackedWindows(Layout(groups, None), sequences, slots, positions, sources, None)
    in_use = torch.minimum((counts[sequences] - offsets).clamp(min=0), slots)
    layout = Layout(groups, in_use + (framing.markers + framing.prompt), secret)
    closes = places == in_use[owners] if framing.markers > 1 else None
    return PackedWindows(layout, sequences, in_use, positions, sources, closes)
