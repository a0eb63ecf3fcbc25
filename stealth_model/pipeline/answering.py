"""From a reading to a record for each of its messages.

With the hidden search, no address, branch or shape here depends on what the reading holds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from stealth_model.answers.records import CODES_IN_SLOT, ERROR_BYTES, STATUSES, Asked, Shape
from stealth_model.encoder.network.model import NOT_FINITE
from stealth_model.encoder.spaces.legibility import MOST_UNKNOWN
from stealth_model.findings.coder import ENTRIES, Coder
from stealth_model.findings.mentions import Mentions
from stealth_model.pipeline.claims import Claims
from stealth_model.pipeline.embedding import Stopwatch
from stealth_model.pipeline.reading import Reading
from stealth_model.pipeline.verdicts import Judge, Verdicts
from stealth_model.retrieval.hidden import HiddenSearch
from stealth_model.retrieval.ranking import Hits, OpenSearch, Ranking
from stealth_model.retrieval.reranking import Reranker, split

_ERROR, _NO_MATCH = map(STATUSES.index, ("error", "no_match"))
_NUMBER = 4  # bytes


@dataclass(frozen=True)
class Answerer:
    search: HiddenSearch | OpenSearch
    reranker: Reranker | None
    judge: Judge
    coder: Coder | None
    top_k: int
    depth: int
    """The entries that are ranked for each query."""
    asked: Asked
    copy_level: float
    """The model's own match level, whatever threshold was asked for."""
    refusal: str
    """The error for a message that the model cannot read."""
    stopwatch: Stopwatch

    @torch.inference_mode()
    def records(self, reading: Reading) -> Iterator[bytes]:
        mentions, messages = reading.mentions, len(reading.vectors)
        ranking, fault = self._rank(reading, mentions), _faults(reading)
        with self.stopwatch.stage("search"):
            own, verdicts = self._answers(ranking, reading, mentions)
            sound, depth = fault == 0, own.found.shape[1]
            shown, tied = own.found[:, : self.top_k].sum(1), verdicts.tied.sum(1)
            wanted = (torch.arange(depth) < shown[:, None]) | (torch.arange(depth) <= tied[:, None])
            wanted = wanted & own.found & sound[:, None]
            rows = self._rows(own.rows, verdicts.scores, wanted, [1] * messages)

            counts, found, more = [0] * messages, 0 * shown, 0 * shown
            notes: Iterable[list[Tensor]] = [[]] * messages
            if mentions and self.asked.has_slots:
                counts = mentions.counts
                used = (mentions.slots.assertions > 0) & sound.repeat_interleave(
                    torch.tensor(counts)
                )
                notes = self._notes(ranking[messages:], mentions, used)
                found = torch.stack([some.sum() for some in used.split(counts)])
                more = mentions.lost > (0 if Asked.FINDINGS in self.asked else 1)
            head = torch.stack([verdicts.status, verdicts.confidence, shown, tied, found, more], 1)
            head = head * sound[:, None]
            head[:, 0] += _ERROR * ~sound
            causes = _causes(self.refusal)
            error = causes[0] * (fault == 1)[:, None] | causes[1] * (fault == 2)[:, None]
            heads = torch.cat([_octets(head), error], 1)
            for start, some, count, note in zip(heads, rows, counts, notes, strict=True):
                body = torch.cat([start, some.flatten(), *note]).numpy().tobytes()
                yield Shape(some.shape[2] - _NUMBER, depth, count).header() + body

    def _rank(self, reading: Reading, mentions: Mentions | None) -> Ranking:
        """The messages, and then their slots, in one pass over the index."""
        vectors = torch.cat([reading.vectors, *([mentions.vectors] if mentions else [])])
        with self.stopwatch.stage("search"):
            if isinstance(self.search, HiddenSearch):
                return self.search.rank(vectors, self.depth, reading.as_rows, self.copy_level)
            found = self.search.search(vectors, self.depth, reading.as_rows, self.copy_level)
        if self.reranker:
            with self.stopwatch.stage("rerank"):
                self._reorder(self.reranker, reading, found)
        with self.stopwatch.stage("search"):
            return self.search.ranking(vectors, found)

    def _reorder(self, reranker: Reranker, reading: Reading, found: Hits) -> None:
        """A hit at the model's match level stays first, so reranking never costs an exact match."""
        messages = split(reading.pieces)
        own = enumerate(found[: len(messages)])
        doubtful = [n for n, hits in own if hits and hits[0].score < self.copy_level]
        reordered = reranker.reorder([messages[n] for n in doubtful], [found[n] for n in doubtful])
        for row, hits in zip(doubtful, reordered, strict=True):
            found[row] = hits

    def _answers(
        self, ranking: Ranking, reading: Reading, mentions: Mentions | None
    ) -> tuple[Ranking, Verdicts]:
        """Each message's own answer. The corpus's own words keep theirs, whatever they say."""
        own, vectors = ranking[: len(reading.vectors)], reading.vectors
        if mentions is None:
            return own, self.judge(own, vectors, reading.unknown)
        claims = Claims.of(mentions, reading.pieces.counts.cpu())
        is_copy = own.scores[:, 0] - reading.unknown >= self.copy_level
        pairs = zip(vars(own).values(), vars(ranking[len(vectors) :]).values(), strict=True)
        own = Ranking(*(claims.spoken(*pair, is_copy) for pair in pairs))
        vectors = claims.spoken(vectors, mentions.vectors, is_copy)
        stands = claims.is_one | is_copy
        if self.coder:
            entries = self.coder.entries(self.search.positions(own.rows[:, 0]))
            stands = stands | (claims.is_family & self.coder.is_family_history(entries))
        # Only the message's own words can be a match, so a speaker's count as unknown.
        return own, self.judge(
            own, vectors, reading.unknown + 2 * claims.has_speaker(is_copy), stands
        )

    def _notes(self, ranking: Ranking, mentions: Mentions, used: Tensor) -> Iterator[list[Tensor]]:
        """The bytes that follow each message's rows."""
        slots, verdicts = mentions.slots, self.judge(ranking, mentions.vectors)
        answered = used & (verdicts.status != _NO_MATCH)
        places = torch.stack([slots.starts, slots.ends]) * (Asked.EVIDENCE in self.asked)
        sides = sureness = 0 * verdicts.status
        codes = torch.zeros(len(used), 8 * CODES_IN_SLOT, dtype=torch.uint8)
        if self.coder and (names := mentions.names) and Asked.CODES in self.asked:
            entries = self.coder.entries(self.search.positions(ranking.rows[:, :ENTRIES]))
            cosines = ranking.scores[:, :ENTRIES]
            proposed = self.coder.propose(names, entries, cosines, verdicts.confidence)
            sides, sureness = proposed.sides * answered, self.coder.confidence(proposed) * answered
            codes = self.coder.octets(proposed.codes * answered[:, None])
        numbers = [slots.assertions, verdicts.status, verdicts.confidence, slots.numbers]
        numbers += [slots.addressed, *places, sides, sureness]
        cells = torch.cat([_octets(torch.stack(numbers, 1) * used[:, None]), codes], 1)
        rows: Iterable[Tensor] = cells[:, None, :0].split(mentions.counts)
        if Asked.FINDINGS in self.asked:
            first = (ranking.rows[:, :1], verdicts.scores[:, :1], answered[:, None])
            rows = self._rows(*first, mentions.counts)
        for own, row, assessed in zip(
            cells.split(mentions.counts), rows, mentions.assessed, strict=True
        ):
            about = torch.tensor([self.asked.value, row.shape[2]])
            yield [
                _octets(about),
                _octets(assessed[None]),
                torch.cat([own, row[:, 0]], 1).flatten(),
            ]

    def _rows(
        self, rows: Tensor, scores: Tensor, wanted: Tensor, counts: list[int]
    ) -> Iterator[Tensor]:
        """`[queries, depth]` -> `[count, depth, bytes]` for each message: its scores and rows."""
        lines = self.search.fetch(rows, wanted, counts)
        numbers = _octets((scores * wanted)[..., None]).split(counts)
        return (torch.cat(pair, 2) for pair in zip(numbers, lines, strict=True))


def _faults(reading: Reading) -> Tensor:
    """`[messages]` 1 for an unreadable message, 2 where the model overflowed, and else 0."""
    unreadable = reading.unknown > MOST_UNKNOWN
    return unreadable + 2 * (reading.vectors.sum(1).isnan() & ~unreadable)


@cache
def _causes(refusal: str) -> Tensor:
    texts = (
        text.encode()[:ERROR_BYTES].ljust(ERROR_BYTES, b"\0") for text in (refusal, NOT_FINITE)
    )
    return torch.tensor([list(text) for text in texts], dtype=torch.uint8)


def _octets(numbers: Tensor) -> Tensor:
    return numbers.int().contiguous().view(torch.uint8)
