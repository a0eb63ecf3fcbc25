"""From a reading to its answers: as records by the hidden search, or as results by the open one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import compress, islice

import torch
from torch import Tensor

from stealth_model.answers.records import ASSERTIONS, ERROR_BYTES, STATUSES, Shape
from stealth_model.answers.results import Candidate, NoteFinding, Result
from stealth_model.encoder.legibility import MOST_UNKNOWN
from stealth_model.encoder.model import NOT_FINITE
from stealth_model.pipeline.embedding import Stopwatch
from stealth_model.pipeline.reading import Reading, Slots
from stealth_model.pipeline.verdicts import Judge
from stealth_model.retrieval.hidden import HiddenSearch
from stealth_model.retrieval.ranking import Hits, OpenSearch
from stealth_model.retrieval.reranking import SHORTLIST, Reranker, split

_ERROR, _NO_MATCH = map(STATUSES.index, ("error", "no_match"))


@dataclass(frozen=True)
class Answerer:
    judge: Judge
    top_k: int
    copy_level: float
    """The model's own match level, whatever threshold was asked for."""
    refusal: str
    """The error for a message that the model cannot read."""
    stopwatch: Stopwatch

    def records(self, search: HiddenSearch, reading: Reading) -> list[bytes]:
        """No address, branch or shape here depends on what `reading` holds."""
        with self.stopwatch.stage("search"):
            depth, slots = search.depth(self.top_k), reading.slots
            ranking = search.rank(reading.vectors, depth, reading.as_rows, self.copy_level)
            verdicts = self.judge(ranking, reading.vectors, reading.unknown, reading.affirmed)
            fault = _faults(reading)
            sound = fault == 0
            shown, tied = ranking.found[:, : self.top_k].sum(1), verdicts.tied.sum(1)
            wanted = (torch.arange(depth) < shown[:, None]) | (torch.arange(depth) <= tied[:, None])
            wanted = wanted & ranking.found & sound[:, None]
            rows = _rows(verdicts.scores * wanted, search.fetch(ranking.rows, wanted))

            found = more = 0 * shown
            tails = [rows[:0, 0]] * len(rows)
            if slots:
                cells, used = self._finding_cells(search, slots, sound)
                found = torch.stack([own.sum() for own in used.split(slots.counts)])
                more, tails = slots.overflow, list(cells.split(slots.counts))
            head = torch.stack([verdicts.status, verdicts.confidence, shown, tied, found, more], 1)
            head = head * sound[:, None]
            head[:, 0] += _ERROR * ~sound
            causes = _causes(self.refusal)
            error = causes[0] * (fault == 1)[:, None] | causes[1] * (fault == 2)[:, None]
            bodies = torch.cat([_octets(head), error, rows.flatten(1)], 1)
            return [
                Shape(search.width, depth, len(tail)).header()
                + torch.cat([body, tail.flatten()]).numpy().tobytes()
                for body, tail in zip(bodies, tails, strict=True)
            ]

    def _finding_cells(
        self, search: HiddenSearch, slots: Slots, sound: Tensor
    ) -> tuple[Tensor, Tensor]:
        ranking = search.rank(slots.vectors, 1)
        verdicts = self.judge(ranking, slots.vectors)
        used = (slots.assertions > 0) & sound[torch.repeat_interleave(torch.tensor(slots.counts))]
        head = torch.stack([slots.assertions, verdicts.status, verdicts.confidence], 1)
        wanted = (used & (verdicts.status != _NO_MATCH))[:, None]
        rows = _rows(verdicts.scores * wanted, search.fetch(ranking.rows, wanted))
        return torch.cat([_octets(head * used[:, None]), rows[:, 0]], 1), used

    def results(
        self, search: OpenSearch, reranker: Reranker | None, reading: Reading
    ) -> Iterator[Result]:
        """The results have no id yet."""
        with self.stopwatch.stage("search"):
            depth = max(self.top_k, SHORTLIST if reranker else 2)
            found = search.search(reading.vectors, depth, reading.as_rows, self.copy_level)
        if reranker:
            with self.stopwatch.stage("rerank"):
                self._reorder(reranker, reading, found)
        with self.stopwatch.stage("search"):
            ranking = search.ranking(reading.vectors, found)
            verdicts = self.judge(ranking, reading.vectors, reading.unknown, reading.affirmed)
            findings = list(self._findings(search, reading.slots)) if reading.slots else None
        for row, (hits, fault) in enumerate(zip(found, _faults(reading).tolist(), strict=True)):
            if fault:
                yield Result(None, "error", error=(self.refusal, NOT_FINITE)[fault - 1])
                continue
            yield Result(
                None,
                STATUSES[int(verdicts.status[row])],
                tuple(map(Candidate.of, hits[: self.top_k])),
                confidence=int(verdicts.confidence[row]) / 100 or None,
                tied=tuple(map(Candidate.of, compress(hits[1:], verdicts.tied[row].tolist()))),
                findings=findings[row] if findings else None,
                more_findings=bool(reading.slots and reading.slots.overflow[row]),
            )

    def _findings(self, search: OpenSearch, slots: Slots) -> Iterator[tuple[NoteFinding, ...]]:
        vectors = slots.vectors * (slots.assertions > 0)[:, None]  # a zero vector is not searched
        found = search.search(vectors, 1)
        verdicts = self.judge(search.ranking(vectors, found), vectors)
        columns = (slots.assertions, verdicts.status, verdicts.confidence)
        cells = zip(*(column.tolist() for column in columns), found, strict=True)
        for count in slots.counts:
            yield tuple(
                NoteFinding(
                    assertion,
                    STATUSES[status],
                    None if status == _NO_MATCH else Candidate.of(hits[0]),
                    confidence / 100 or None,
                )
                for kind, status, confidence, hits in islice(cells, count)
                if (assertion := ASSERTIONS[kind])
            )

    def _reorder(self, reranker: Reranker, reading: Reading, found: Hits) -> None:
        """A hit at the model's match level stays first, so reranking never costs an exact match."""
        messages = split(reading.pieces)
        doubtful = [n for n, hits in enumerate(found) if hits and hits[0].score < self.copy_level]
        reordered = reranker.reorder([messages[n] for n in doubtful], [found[n] for n in doubtful])
        for row, hits in zip(doubtful, reordered, strict=True):
            found[row] = hits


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


def _rows(scores: Tensor, cells: Tensor) -> Tensor:
    return torch.cat([_octets(scores[..., None]), cells], -1)


def _octets(numbers: Tensor) -> Tensor:
    return numbers.int().contiguous().view(torch.uint8)
