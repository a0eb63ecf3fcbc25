"""The hidden search: every row is scored, ranked and read, whatever the query.

What is prepared here comes from the public corpus alone. See docs/design/hidden.md.
"""

import json
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import layer, rank, scan
from stealth_kernels.layer import MIXED_LENGTH, Int8Rows, Int8Weights
from stealth_model.data import Record
from stealth_model.encoder.network.runtime import Runtime
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.errors import StealthError
from stealth_model.retrieval.confidence import RIVAL_DEPTH, answer_of
from stealth_model.retrieval.index import Index
from stealth_model.retrieval.ranking import MOST_TIED, Ranking
from stealth_model.retrieval.search import TIE
from stealth_model.retrieval.segment import Segment
from stealth_model.retrieval.storage import row_lines
from stealth_model.retrieval.structures import first_copies

MOST_ROWS = 1_000_000
LONGEST_ROW = 128 * 1024

_TURN_BITS = 11  # a row's place is `shelf << _TURN_BITS | its turn on that shelf`
_SHELF_STEP = 64
_CPU_SCORES, _GPU_SCORES = 1 << 21, 1 << 26  # at once
LEAST_ROUNDED = 4096  # fewer rows take so little time that their scores may as well be exact
_FLOAT32 = Runtime(torch.device("cpu"), torch.float32)
_COPY_BONUS = 2  # puts a row above every cosine
_OR_OPENLY = "or give `lookup=table`, which hides neither texts nor answers from the host."

_Numbers = dict[Hashable, int]
_prepared: WeakKeyDictionary[Segment, dict[Hashable, "_Block"]] = WeakKeyDictionary()
_preparing = threading.Lock()


@dataclass(frozen=True, repr=False)
class _Block:
    """One segment of an index, laid out to be read whole."""

    vectors: Tensor
    shelves: Tensor
    """`[shelves, width]` the rows' JSON lines. Short rows share a shelf, so little is padding."""
    labels: rank.Labels
    numbers: tuple[_Numbers, _Numbers]
    """Of the entries and of the answers, for the next segment to go on from."""
    most_copies: int
    """The most entries that have one vector, and so can tie."""

    @cached_property
    def rounded(self) -> Int8Rows:
        """Each keeps its length, so that a text still meets itself at a cosine of nearly 1."""
        integers = torch.cat([Int8Rows.of(some).integers for some in self.vectors.split(4096)])
        lengths = torch.cat([some.float().norm(dim=1) for some in integers.split(4096)])
        return Int8Rows(integers, MIXED_LENGTH * self.vectors.norm(dim=1) / lengths.clamp(min=1))

    @cached_property
    def numbering(self) -> tuple[Tensor, Tensor]:
        """A table from a place to how many of these rows lie at or before it."""
        return self.labels.table[:1].long(), torch.arange(1, len(self.vectors) + 1)


class HiddenSearch:
    def __init__(self, index: Index, blocks: list[_Block], int8: bool) -> None:
        self._int8, self.device = int8, blocks[0].vectors.device
        self._blocks, self._size = blocks, sum(len(block.vectors) for block in blocks)
        self._labels = _merged(tuple(block.labels for block in blocks), frozenset(index.removed))
        self.width = max(block.shelves.shape[1] for block in blocks)

    @classmethod
    def of(
        cls,
        index: Index,
        calibration: Calibration | None,
        legible: bool,
        runtime: Runtime = _FLOAT32,
    ) -> Self:
        """The exact search of all of `index`. With `legible`, unreadable rows are left out.

        It runs on the device of `runtime`, and in int8 if that does and the index is large.
        Each segment is prepared once, so this is cheap from the second time on.
        """
        if len(index) > MOST_ROWS:
            raise StealthError(
                f"The index has {len(index):,} rows, and the hidden search takes {MOST_ROWS:,}. "
                f"Split the corpus, {_OR_OPENLY}"
            )
        blocks: list[_Block] = []
        settings = index.settings.group_by, legible, calibration and calibration.answers
        key = *settings, runtime.device
        with _preparing:
            for segment in index.segments:
                known = _prepared.setdefault(segment, {})
                if key not in known:
                    own = _prepare(index, segment, blocks, calibration, legible)
                    vectors, shelves = (t.to(runtime.device) for t in (own.vectors, own.shelves))
                    known[key] = replace(own, vectors=vectors, shelves=shelves)
                blocks.append(known[key])
        return cls(index, blocks, runtime.dtype == torch.int8 and len(index) >= LEAST_ROUNDED)

    @property
    def tables(self) -> list[Tensor]:
        """What the search for a lone message reads, for an audit to watch."""
        scored = (b.rounded.integers if self._int8 else b.vectors for b in self._blocks)
        return [*scored, self._labels.rows, *(block.shelves for block in self._blocks)]

    def depth(self, top_k: int) -> int:
        """Enough entries for `top_k`, and for any tie that the corpus's copies can cause."""
        ties = min(sum(block.most_copies for block in self._blocks), MOST_TIED) + 1
        return min(max(top_k, ties), self._size)

    @torch.no_grad()
    def rank(
        self, vectors: Tensor, depth: int, as_rows: Tensor | None = None, match_level: float = 1
    ) -> Ranking:
        """Rank `vectors` [queries, dim]. A row that `as_rows` matches goes first, at that score."""
        most = _CPU_SCORES if self.device.type == "cpu" else _GPU_SCORES
        parts, step = [], max(rank.LANES, min(most // self._size, 1024) & -rank.LANES)
        for start in range(0, len(vectors), step):
            scores = order = self._score(vectors[start : start + step])
            if as_rows is not None:
                alike = self._score(as_rows[start : start + step])
                is_copy = alike >= match_level
                order = scores * ~is_copy + (alike + _COPY_BONUS) * is_copy
            ranked = rank.best_entries(scores, order, self._labels, depth, TIE)
            parts.append((ranked.scores, ranked.places, ranked.rival))
        scores, places, rival = (
            _join(own)[: len(vectors)].cpu() for own in zip(*parts, strict=True)
        )
        if as_rows is not None:
            scores = scores - _COPY_BONUS * (scores > 1.5)
        # As in the open search, nothing is near a vector of zeros, which a vague name has.
        found = (scores > -1.5) & (vectors.abs().sum(1, keepdim=True) > 0)
        return Ranking(scores.clamp(-1, 1), found, rival.clamp(-1, 1), places.long())

    def positions(self, places: Tensor) -> Tensor:
        """Where the rows that `rank` found stand in the index."""
        queries = places.flatten()[None]
        counts = [scan.search(*block.numbering, queries, fixed=True) for block in self._blocks]
        return torch.stack(counts).sum(0).view(places.shape) - 1

    def fetch(self, places: Tensor, wanted: Tensor, counts: list[int]) -> Sequence[Tensor]:
        """`[queries, depth]` -> `[count, depth, width]` bytes for each of `counts`.

        They hold each wanted row's line, with zeros on both sides.
        """
        shelf = ((places >> _TURN_BITS) + 1).flatten().long() * wanted.flatten() - 1
        shelf = shelf.to(self.device, non_blocking=True)
        cells, *others = (
            pad(
                scan.fetch(block.shelves, shelf - first),
                (0, self.width - block.shelves.shape[1]),
            )
            for block, first in zip(self._blocks, _first_shelves(self._blocks), strict=False)
        )
        for other in others:
            cells = cells | other
        cells = cells.cpu()
        ends = cells == ord("\n")
        own = ends.cumsum(1, dtype=torch.int16) == (places & ((1 << _TURN_BITS) - 1)).reshape(-1, 1)
        return (cells * (own & ~ends)).unflatten(0, places.shape).split(counts)

    def _score(self, queries: Tensor) -> Tensor:
        """-> `[rows, queries]`, with queries of zeros to fill the last `LANES`."""
        queries = pad(queries, (0, 0, 0, -len(queries) % rank.LANES))
        if self._int8:
            rounded = Int8Weights.of(queries)
            return _join([layer.linear(block.rounded, rounded) for block in self._blocks])
        queries = queries.to(self.device, non_blocking=True)
        return _join([block.vectors @ queries.T for block in self._blocks])


def _prepare(
    index: Index,
    segment: Segment,
    before: list[_Block],
    calibration: Calibration | None,
    legible: bool,
) -> _Block:
    lines = row_lines(segment.rows)
    if len(longest := max(lines, key=len)) > LONGEST_ROW:
        raise StealthError(
            f"The index's row {json.loads(longest)[0][:40]!r} has {len(longest):,} bytes, and the "
            f"hidden search takes {LONGEST_ROW:,}. Shorten it, {_OR_OPENLY}"
        )
    rows = [Record(*cells) for cells in json.loads(b"[%b]" % b",".join(lines))]
    start = sum(len(block.vectors) for block in before)
    numbers = (dict(before[-1].numbers[0]), dict(before[-1].numbers[1])) if before else ({}, {})
    names = index.settings.group_by
    entries = answers = _number((row.fields.get(names or "") for row in rows), start, numbers[0])
    if calibration:
        answers = _number((answer_of(row, *calibration.answers) for row in rows), start, numbers[1])
    copies = set(zip(first_copies(segment.vectors).tolist(), entries.tolist(), strict=True))
    if legible:
        unreadable = index.space.legibility.unreadable([row.text for row in rows])
        entries = entries.masked_fill(torch.tensor(unreadable), -1)
    shelves, places = _shelve(lines, _first_shelves(before)[-1])
    vectors = torch.from_numpy(segment.vectors)
    labels = rank.Labels(places, entries, answers, RIVAL_DEPTH)
    most_copies = max(Counter(first for first, _ in copies).values())
    return _Block(vectors, shelves, labels, numbers, most_copies)


@lru_cache(4)
def _merged(labels: tuple[rank.Labels, ...], removed: frozenset[int]) -> rank.Labels:
    if len(labels) == 1 and not removed:
        return labels[0]
    places, entries, answers = torch.cat([own.table for own in labels], 1)
    entries[list(removed)] = -1
    return rank.Labels(places, entries, answers, RIVAL_DEPTH)


def _number(names: Iterable[str | None], start: int, numbers: _Numbers) -> Tensor:
    """For each row, the position of the first that has its name. One with no name stands alone."""
    rows = enumerate(names, start)
    return torch.tensor([numbers.setdefault(name, at) if name else at for at, name in rows])


def _shelve(lines: list[bytes], first_shelf: int) -> tuple[Tensor, Tensor]:
    width = -(-max(map(len, lines)) // _SHELF_STEP) * _SHELF_STEP
    octets, places, turn = bytearray(), [], 0
    for line in lines:
        room = -len(octets) % width
        if len(line) > room or turn == 1 << _TURN_BITS:
            octets += bytes(room)
            turn = 0
        places.append((first_shelf + len(octets) // width) << _TURN_BITS | turn)
        octets += line
        turn += 1
    octets += bytes(-len(octets) % width)
    return torch.frombuffer(octets, dtype=torch.uint8).view(-1, width), torch.tensor(places)


def _first_shelves(blocks: list[_Block]) -> list[int]:
    return list(accumulate((len(block.shelves) for block in blocks), initial=0))


def _join(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
