"""The hidden search: every row is scored, ranked and read, whatever the query.

What is prepared here comes from the public corpus alone. See docs/design/hidden.md.
"""

import json
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from stealth_kernels import compiled, rank, scan
from stealth_model.data import Record
from stealth_model.encoder.network.linear import Linear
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
_QUERY_STEP = 4  # oneDNN keeps code for each shape that it meets
_SCORES_AT_ONCE = 1 << 22
_COPY_BONUS = 2  # puts a row above every cosine
_OR_OPENLY = "or give `lookup=table`, which hides neither texts nor answers from the host."

_Numbers = dict[Hashable, int]
_prepared: WeakKeyDictionary[Segment, dict[Hashable, "_Block"]] = WeakKeyDictionary()
_preparing = threading.Lock()


@dataclass(frozen=True, repr=False)
class _Block:
    """One segment of an index, laid out to be read whole."""

    vectors: Tensor
    scorer: Linear
    shelves: Tensor
    """`[shelves, width]` the rows' JSON lines. Short rows share a shelf, so little is padding."""
    labels: Tensor
    numbers: tuple[_Numbers, _Numbers]
    """Of the entries and of the answers, for the next segment to go on from."""
    most_copies: int
    """The most entries that have one vector, and so can tie."""

    def score(self, queries: Tensor) -> Tensor:
        if len(queries) == 1 and not compiled.obstacle(rank.LOOPS, queries.device):
            return self.packed.dots(queries[0])[None]
        return self.scorer(pad(queries, (0, 0, 0, -len(queries) % _QUERY_STEP)))[: len(queries)]

    @cached_property
    def packed(self) -> rank.PackedRows:
        return rank.PackedRows(self.vectors)

    @cached_property
    def numbering(self) -> tuple[Tensor, Tensor]:
        """A table from a place to how many of these rows lie at or before it."""
        rows = len(self.vectors)
        return self.labels[:1, :rows].long(), torch.arange(1, rows + 1)


class HiddenSearch:
    def __init__(self, index: Index, blocks: list[_Block]) -> None:
        self._blocks, self._size = blocks, sum(len(block.vectors) for block in blocks)
        self._labels = blocks[0].labels
        if len(blocks) > 1 or index.removed:
            labels = torch.cat([block.labels[:, : len(block.vectors)] for block in blocks], 1)
            labels[1, list(index.removed)] = -1
            self._labels = rank.label_rows(*labels)
        self.width = max(block.shelves.shape[1] for block in blocks)

    @classmethod
    def of(cls, index: Index, calibration: Calibration | None, legible: bool) -> Self:
        """The exact search of all of `index`. With `legible`, unreadable rows are left out.

        Each segment is prepared once, so this is cheap from the second time on.
        """
        if len(index) > MOST_ROWS:
            raise StealthError(
                f"The index has {len(index):,} rows, and the hidden search takes {MOST_ROWS:,}. "
                f"Split the corpus, {_OR_OPENLY}"
            )
        blocks: list[_Block] = []
        settings = index.settings.group_by, legible, calibration and calibration.answers
        with _preparing:
            for segment in index.segments:
                known = _prepared.setdefault(segment, {})
                if settings not in known:
                    known[settings] = _prepare(index, segment, blocks, calibration, legible)
                blocks.append(known[settings])
        return cls(index, blocks)

    @property
    def tables(self) -> list[Tensor]:
        """What the search for a lone message reads, for an audit to watch."""
        return [t for b in self._blocks for t in (b.packed.words, b.labels, b.shelves)]

    def depth(self, top_k: int) -> int:
        """Enough entries for `top_k`, and for any tie that the corpus's copies can cause."""
        ties = min(sum(block.most_copies for block in self._blocks), MOST_TIED) + 1
        return min(max(top_k, ties), self._size)

    @torch.no_grad()
    def rank(
        self, vectors: Tensor, depth: int, as_rows: Tensor | None = None, match_level: float = 1
    ) -> Ranking:
        """Rank `vectors` [queries, dim]. A row that `as_rows` matches goes first, at that score."""
        parts, step = [], max(_QUERY_STEP, min(_SCORES_AT_ONCE // self._size, 64) & -_QUERY_STEP)
        for start in range(0, len(vectors), step):
            scores = order = self._score(vectors[start : start + step])
            if as_rows is not None:
                alike = self._score(as_rows[start : start + step])
                is_copy = alike >= match_level
                order = scores * ~is_copy + (alike + _COPY_BONUS) * is_copy
            ranked = rank.best_entries(scores, order, self._labels, depth, TIE)
            parts.append((ranked.scores, ranked.places, ranked.rival, ranked.ahead))
        scores, places, rival, ahead = map(_join, zip(*parts, strict=True))
        if as_rows is not None:
            scores = scores - _COPY_BONUS * (scores > 1.5)
        rival = rival - 2 * (ahead >= RIVAL_DEPTH)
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
        cells, *others = (
            pad(scan.fetch(block.shelves, shelf - first), (0, self.width - block.shelves.shape[1]))
            for block, first in zip(self._blocks, _first_shelves(self._blocks), strict=False)
        )
        for other in others:
            cells = cells | other
        ends = cells == ord("\n")
        own = ends.cumsum(1, dtype=torch.int16) == (places & ((1 << _TURN_BITS) - 1)).reshape(-1, 1)
        return (cells * (own & ~ends)).unflatten(0, places.shape).split(counts)

    def _score(self, queries: Tensor) -> Tensor:
        return _join([block.score(queries) for block in self._blocks], 1)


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
    scorer = Linear(index.space.dim, len(rows), bias=False, device="meta").eval()
    scorer.weight = nn.Parameter(vectors, requires_grad=False)
    labels = rank.label_rows(places, entries, answers)
    most_copies = max(Counter(first for first, _ in copies).values())
    return _Block(vectors, scorer, shelves, labels, numbers, most_copies)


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


def _join(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)
