"""What a search hands on for grading, and the open search, which reads only what it needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.retrieval.confidence import rivals
from stealth_model.retrieval.index import Hit, Index
from stealth_model.retrieval.search import TIE
from stealth_model.retrieval.storage import row_line

MOST_TIED = 100

Hits = list[list[Hit]]


@dataclass(frozen=True, repr=False)
class Ranking:
    scores: Tensor
    """`[queries, depth]` float64 cosines of the nearest entries, best first."""
    found: Tensor
    """`[queries, depth]` whether there is such an entry."""
    rival: Tensor
    """`[queries]` the cosine of the nearest row with another answer than the first's, or -1."""
    rows: Tensor
    """`[queries, depth]` where the search can fetch each entry's nearest row."""

    def __getitem__(self, queries: slice) -> "Ranking":
        return Ranking(*(values[queries] for values in vars(self).values()))


@dataclass(frozen=True)
class OpenSearch:
    """Works on any index. Its addresses and branches give the answer away."""

    index: Index
    calibration: Calibration | None
    legible: bool
    """Whether to pass over the rows that the reference cannot read."""

    def search(
        self, vectors: Tensor, depth: int, as_rows: Tensor | None = None, match_level: float = 1
    ) -> Hits:
        """Under two prompts, only a message that is read `as_rows` meets its own text at 1."""
        found = self._readable(vectors.numpy(), depth)
        if as_rows is None:
            return found
        for row, alike in enumerate(self._readable(as_rows.numpy(), depth)):
            copies = [hit for hit in alike if hit.score >= match_level]
            taken = set(map(self.index.entry_of, copies))
            found[row] = copies + [h for h in found[row] if self.index.entry_of(h) not in taken]
        return found

    def ranking(self, vectors: Tensor, found: Hits) -> Ranking:
        scores = np.full((len(found), max(1, *map(len, found))), -2.0)
        positions = np.zeros(scores.shape, np.int64)
        for row, hits in enumerate(found):
            scores[row, : len(hits)] = [hit.score for hit in hits]
            positions[row, : len(hits)] = [hit.position for hit in hits]
        rival, answered = np.full(len(found), -1.0), scores[:, 0] >= -1
        if self.calibration:
            firsts, asked = [hits[0] for hits in found if hits], vectors.numpy()[answered]
            rival[answered] = rivals(self.index, asked, firsts, *self.calibration.answers)
        table = torch.from_numpy(scores)
        return Ranking(table.clamp(min=-1), table >= -1, *map(torch.from_numpy, (rival, positions)))

    def positions(self, rows: Tensor) -> Tensor:
        return rows

    def fetch(self, rows: Tensor, wanted: Tensor, counts: list[int]) -> Iterator[Tensor]:
        """As the hidden search's, but each message's lines are only as wide as its longest."""
        for some, needed in zip(rows.split(counts), wanted.split(counts), strict=True):
            pairs = zip(some.flatten().tolist(), needed.flatten().tolist(), strict=True)
            lines = np.array([row_line(self.index[row]) if own else b"" for row, own in pairs])
            yield torch.from_numpy(lines.view(np.uint8)).view(*some.shape, -1)

    def _readable(self, vectors: np.ndarray, depth: int) -> Hits:
        found = self._with_ties(vectors, depth)
        if not self.legible:
            return found
        unreadable = self.index.space.legibility.unreadable
        texts = list({hit.record.text for hits in found for hit in hits})
        bad = set(compress(texts, unreadable(texts)))
        rows = [row for row, hits in enumerate(found) if any(h.record.text in bad for h in hits)]
        readable = cache(lambda text: not unreadable([text])[0])
        again = self._with_ties(vectors[rows], depth, lambda hit: readable(hit.record.text))
        for row, hits in zip(rows, again, strict=True):
            found[row] = hits
        return found

    def _with_ties(
        self, vectors: np.ndarray, depth: int, keep: Callable[[Hit], bool] | None = None
    ) -> Hits:
        """The `depth` nearest entries, and more where all of those are tied."""
        search = partial(self.index.search, keep=keep)
        found = search(vectors, depth)
        rows = [row for row, hits in enumerate(found) if 1 < depth == len(hits) and _tied(hits)]
        for row, hits in zip(rows, search(vectors[rows], MOST_TIED + 1), strict=True):
            found[row] = max(found[row], hits, key=len)
        return found


def _tied(hits: Sequence[Hit]) -> bool:
    return all(abs(hit.score - hits[0].score) <= TIE for hit in hits)
