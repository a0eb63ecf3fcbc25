"""Cut sequences into windows, and lay windows end to end so that no work is spent on padding.

Every shape and index here comes from `slots`, which are public. The true counts are secret for
padded envelopes, so they are only ever compared and multiplied.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

Indices = TypeVar("Indices", np.ndarray, Tensor)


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
    """`[4 * windows]` each field of `Window` after its size, one after another."""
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
    reach: int | None = None
    """How far apart two rows of a part can lie, where that is known. It only saves work."""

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
        parts = packed.split_with_sizes([windows * size for windows, size in self.groups])
        return [torch.unflatten(x, 0, group) for x, group in zip(parts, self.groups, strict=True)]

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
        # numpy, because for one message each small torch operation costs several times as much.
        table = np.array(some).T
        sizes, _, _, starts, taken = table
        owners = np.arange(len(some)).repeat(sizes)
        positions = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
        sources = _sources(positions, starts[owners], taken[owners], tokens, framing)
        joined = np.concatenate([*table[[1, 2, 4]], owners, positions, sources])
        indices = torch.as_tensor(joined).to(counts.device, non_blocking=True)
        parts = indices.split_with_sizes([len(some)] * 3 + [len(owners)] * 3)
        masked = padded or any(window.size > window.slots + extra for window in some)
        yield _packed(groups, parts, counts if masked else None, framing, padded)


def outline(slots: Sequence[int], per_message: Sequence[int], framing: Framing) -> Outline:
    """On the host. It ends with an empty window, since a compiler treats a size of 1 apart."""
    windows = [*_cut(slots, framing), Window(framing.markers + framing.prompt, 0, 0, 0, 0)]
    size = max(window.size for window in windows)
    table = np.array([window[1:] for window in windows]).T.flatten()
    counts = torch.as_tensor(np.array(per_message, np.int64))
    return Outline(torch.as_tensor(table), size, counts, max(per_message, default=0))


def rectangle(
    shape: Outline, tokens: int, counts: Tensor, framing: Framing, *, padded: bool
) -> PackedWindows:
    """All the windows, from tensors alone."""
    table = shape.windows.to(counts.device, non_blocking=True)
    sequences, offsets, starts, slots = table.view(4, -1).unbind()
    rows = torch.arange(slots.shape[0] * shape.size, device=counts.device)
    owners, positions = rows // shape.size, rows % shape.size
    sources = _sources(positions, starts[owners], slots[owners], tokens, framing)
    parts = (sequences, offsets, slots, owners, positions, sources)
    return _packed([(slots.shape[0], shape.size)], parts, counts, framing, padded)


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


def _sources(
    positions: Indices, starts: Indices, slots: Indices, tokens: int, framing: Framing
) -> Indices:
    """`PackedWindows.sources`, from each row's position and the start and slots of its window."""
    places = positions - (1 + framing.prompt)  # among the window's own tokens
    opening = tokens + framing.prompt
    before, after = places < 0, places >= slots
    return (
        before * (opening + places * (positions > 0))
        + after * (opening + framing.markers - 1)
        + ~(before | after) * (starts + places)
    )


def _packed(
    groups: list[tuple[int, int]],
    parts: Sequence[Tensor],
    counts: Tensor | None,
    framing: Framing,
    secret: bool,
) -> PackedWindows:
    """Without the sequences' true `counts`, every row is in use."""
    sequences, offsets, slots, owners, positions, sources = parts
    if counts is None:
        return PackedWindows(Layout(groups, None), sequences, slots, positions, sources, None)
    in_use = torch.minimum((counts[sequences] - offsets).clamp(min=0), slots)
    lengths = in_use + (framing.markers + framing.prompt)
    closes = positions + 1 == lengths[owners] if framing.markers > 1 else None
    layout = Layout(groups, lengths, secret)
    return PackedWindows(layout, sequences, in_use, positions, sources, closes)
