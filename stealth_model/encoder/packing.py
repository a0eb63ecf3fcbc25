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
    """`[rows]` the token that each row takes, or a neighbour for rows that take none."""
    holds_token: Tensor
    """`[rows]` whether the row is one of its window's slots."""
    closes: Tensor
    """`[rows]` whether the row follows its window's last token. Secret when padded."""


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
    *,
    padded: bool,
    window: int,
    markers: int,
    spare_rows: int,
    max_rows: int,
    prompt: int = 0,
) -> Iterator[PackedWindows]:
    """Pack all windows of all sequences, shortest first, about `max_rows` at a time.

    Each size takes one attention call, and may use up to `spare_rows` of padding to save calls.
    Every window begins with the same `prompt` tokens, which lie after those of the last sequence.
    """
    window, markers = window - prompt, markers + prompt
    windows, start = [], 0
    for sequence, total in enumerate(slots):
        for offset in range(0, total, window):
            taken = min(window, total - offset)
            windows.append(Window(taken + markers, sequence, offset, start + offset, taken))
        start += total

    prompt_tokens = range(start, start + prompt)
    chosen: list[Window] = []
    rows = 0
    for candidate in _in_fewer_sizes(sorted(windows), spare_rows):
        if chosen and rows + candidate.size > max_rows:
            yield _pack(chosen, counts, markers, padded, prompt_tokens)
            chosen, rows = [], 0
        chosen.append(candidate)
        rows += candidate.size
    if chosen:
        yield _pack(chosen, counts, markers, padded, prompt_tokens)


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
    windows: list[Window], counts: Tensor, markers: int, padded: bool, prompt: range
) -> PackedWindows:
    device = counts.device
    sizes, sequences, offsets, starts, slots = torch.tensor(windows, device=device).unbind(1)
    rows = sum(window.size for window in windows)
    owners = torch.repeat_interleave(sizes, output_size=rows)
    positions = torch.arange(rows, device=device) - (sizes.cumsum(0) - sizes)[owners]
    in_use = torch.minimum((counts[sequences] - offsets).clamp(min=0), slots)
    groups = [(len(list(run)), size) for size, run in groupby(window.size for window in windows)]
    masked = padded or any(window.size > window.slots + markers for window in windows)
    places = positions - len(prompt)  # of a window's own tokens, from 1
    sources = starts[owners] + torch.minimum(places, slots[owners]).clamp(min=1) - 1
    if prompt:
        sources = torch.where(places < 1, prompt.stop - 1 + places, sources)
    return PackedWindows(
        layout=Layout(groups, in_use + markers if masked else None, secret=padded),
        sequences=sequences,
        counts=in_use,
        positions=positions,
        sources=sources,
        holds_token=(places >= 1) & (places <= slots[owners]),
        closes=places == in_use[owners] + 1,
    )
