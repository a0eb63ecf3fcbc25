"""The main job: envelopes and a key in, graded corpus entries out (Eq. 1)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from stealth_model._io import StrPath
from stealth_model.answers.results import Candidate, Result
from stealth_model.crypto import MAX_TEXT_BYTES, AnyKey, BadEnvelope, Envelope, Key, encrypt_records
from stealth_model.data import load_records
from stealth_model.data.icd10 import CATEGORY_LENGTH
from stealth_model.data.labels import column_of, label_of
from stealth_model.encoder import Encoder, Lookup, Space, load_encoder
from stealth_model.encoder.calibration import Calibration
from stealth_model.encoder.lexicon import Pieces
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline.embedding import (
    Envelopes,
    Stopwatch,
    batches,
    embed_batch,
    embed_envelopes,
)
from stealth_model.progress import Progress
from stealth_model.retrieval import Hit, Index, grade, open_index
from stealth_model.retrieval.builtin import with_terms
from stealth_model.retrieval.confidence import (
    calibration_for,
    contest,
    judge,
    model_digest,
    off_topic_scores,
)
from stealth_model.retrieval.cross_encoder import DEFAULT_CROSS_ENCODER
from stealth_model.retrieval.reranking import SHORTLIST, Rerank, Reranker, split
from stealth_model.retrieval.resolve import default_model, is_builtin
from stealth_model.retrieval.search import TIE

DEFAULT_TOP_K = 5
_MOST_TIED = 100


class Reconstructor:
    """A model and an index, loaded once. It is cheap to make from ones that are already loaded."""

    def __init__(
        self,
        index: Index | StrPath,
        model: Encoder | StrPath | None = None,
        *,
        lookup: Lookup = "scan",
        rerank: Rerank = "none",
        cross_encoder: str = DEFAULT_CROSS_ENCODER,
        device: str = "auto",
        dtype: str = "auto",
        max_bytes: int = MAX_TEXT_BYTES,
        terms: StrPath | None = None,
        reference: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`index` may be a folder or a built-in corpus, and `model` a name, folder or hub id.

        The default model is `clinical` for a built-in corpus, and the index's own for any other.
        `terms` is a file of text and code to add to a built-in corpus.
        """
        if lookup not in ("scan", "table"):
            raise UsageError(f"Unknown lookup {lookup!r}. Choose scan or table.")
        model, space = model or default_model(index), None
        if is_builtin(index):
            space = model.space if isinstance(model, Encoder) else Space.of_model(model)
        self.index = open_index(
            index, reference=reference, device=device, progress=progress, space=space
        )
        if terms is not None:
            self.index = with_terms(self.index, terms, device=device)
        if not isinstance(model, Encoder):
            model = load_encoder(str(model), space=self.index.space, device=device, dtype=dtype)
        if model.space.fingerprint != self.index.space.fingerprint:
            raise StealthError(
                "The index was made for another embedding space than the model's. "
                "Rebuild it with the model's reference, or use `model=full`."
            )
        if rerank != "none" and model.config.reader != "lexicon":
            raise UsageError("Reranking needs word pieces. Use `model=full` or fast.")
        self.encoder = model
        self._legibility = model.space.legibility if model.config.reader == "lexicon" else None
        self.rerank = rerank
        self.cross_encoder = cross_encoder if rerank == "cross-encoder" else None
        self._reranker = None
        if rerank != "none":
            self._reranker = Reranker(self.index, rerank, model.runtime, cross_encoder)
        self.lookup = lookup
        self.max_bytes = max_bytes
        self._stopwatch = Stopwatch()

    @property
    def seconds(self) -> dict[str, float]:
        """The time that each stage has taken in the latest call of `reconstruct`."""
        return dict(self._stopwatch.seconds)

    @property
    def calibration(self) -> Calibration | None:
        """What gives results their confidence. Without one, they have none."""
        return calibration_for(self.index, self.encoder)

    def calibrate(
        self,
        data: StrPath,
        *,
        column: str | None = None,
        label_column: str | None = None,
        index_label: str | None = None,
        category_length: int | None = None,
    ) -> float:
        """Fit the confidence to a file of labelled messages, and return their accuracy.

        The calibration becomes part of `self.index`, and is kept if that is saved.
        """
        index, key, name = self.index.copy(), Key.generate(), Path(data).name
        rows = [
            row for row in load_records(data, column=column) if label_of(row, label_column, name)
        ]
        if not rows:
            raise StealthError(f"{name} has no labels. Name their column with `label_column`.")
        answers = column_of(next(iter(index)), index_label or index.settings.group_by, "The index")
        if not answers:
            raise StealthError("The index has no labels. Name their column with `index_label`.")
        envelopes = encrypt_records((replace(row, id="1") for row in rows), key)
        embedded = embed_envelopes(envelopes, key, self.encoder, lookup=self.lookup)
        read = [(e.vector, row) for e, row in zip(embedded, rows, strict=True) if not e.error]
        vectors = np.array([vector for vector, _ in read]).reshape(-1, index.space.dim)
        labels = [label_of(row, label_column, name) for _, row in read]
        length = category_length or (CATEGORY_LENGTH if index.settings.builtin else None)
        judged = judge(index, vectors, labels, answers, length)
        calibration = replace(judged.calibration(), model=model_digest(self.encoder))
        index.settings = replace(index.settings, calibration=calibration)
        self.index = index
        return judged.accuracy

    def reconstruct(
        self,
        envelopes: Envelopes,
        key: AnyKey,
        *,
        top_k: int = DEFAULT_TOP_K,
        threshold: float | None = None,
        min_confidence: float | None = None,
    ) -> Iterator[Result]:
        """One result for each envelope, in order. `threshold` replaces the model's match level.

        An answer with less than `min_confidence` is held back, with the status `review`.
        """
        check_settings(top_k, threshold, min_confidence)
        if min_confidence is not None and self.calibration is None:
            raise UsageError(
                "This index and model give no confidence. "
                "Calibrate them on labelled messages, or leave out `min_confidence`."
            )
        level = self.encoder.config.match_threshold if threshold is None else threshold
        self._stopwatch = stopwatch = Stopwatch()
        parts = batches(envelopes, min(top_k, len(self.index)))
        return (
            _held_back(result, min_confidence)
            for batch in parts
            for result in self._answer(batch, key, top_k, level, stopwatch)
        )

    def _answer(
        self,
        batch: list[Envelope | BadEnvelope],
        key: AnyKey,
        top_k: int,
        threshold: float,
        stopwatch: Stopwatch,
    ) -> list[Result]:
        twice = self.encoder.space.prompts.differ and self.encoder.config.reader == "lexicon"
        embedded = embed_batch(
            batch, key, self.encoder, self.lookup, self.max_bytes, stopwatch, also_as_rows=twice
        )
        depth = max(top_k, SHORTLIST if self._reranker else 2)
        with stopwatch.stage("search"):
            found = self._search_readable(embedded.vectors, depth)
            if embedded.as_rows is not None:
                copies = self._search_readable(embedded.as_rows, depth)
                found = [self._copies_first(*pair) for pair in zip(copies, found, strict=True)]
        if self._reranker and embedded.pieces:
            with stopwatch.stage("rerank"):
                self._reorder(self._reranker, embedded.pieces, found)
        with stopwatch.stage("search"):
            sureness = self._confidences(embedded.vectors, found)
            best = np.array([hits[0].score if hits else np.inf for hits in found])
            off_topic = off_topic_scores(self.index, embedded.vectors) > best
            refusals, matches = self._weigh_unknown(embedded.pieces, found, threshold)
        results = [Result(row.id, "error", error=row.error) for row in embedded.rows]
        for row, (place, hits) in enumerate(zip(embedded.places, found, strict=True)):
            name = results[place].id
            if error := results[place].error or refusals.get(row):
                results[place] = Result(name, "error", error=error)
            else:
                graded = self._grade(name, hits, top_k, matches[row], off_topic[row])
                results[place] = replace(graded, confidence=sureness.get(row))
        return results

    def _weigh_unknown(
        self, pieces: Pieces | None, found: list[list[Hit]], threshold: float
    ) -> tuple[dict[int, str], list[bool]]:
        """The unreadable messages, and whether each is a match. The results show as much."""
        firsts = [Candidate.of(hits[0]).score if hits else -np.inf for hits in found]
        scores = torch.tensor(firsts, dtype=torch.float64)
        if not (self._legibility and pieces):
            return {}, (scores >= threshold).tolist()
        return self._legibility.judge(pieces, self.lookup, scores, threshold)

    def _search_readable(self, vectors: np.ndarray, depth: int) -> list[list[Hit]]:
        """Where an unreadable row could become the answer, search again without such rows."""
        found, legibility = self._search(vectors, depth), self._legibility
        if legibility is None:
            return found
        contenders = [hits[: SHORTLIST if self._reranker else 1] for hits in found]
        texts = list({hit.record.text for hits in contenders for hit in hits})
        bad = set(compress(texts, legibility.unreadable(texts)))
        rows = [r for r, hits in enumerate(contenders) if any(h.record.text in bad for h in hits)]
        if rows:
            readable = cache(lambda text: not legibility.unreadable([text])[0])
            again = self._search(vectors[rows], depth, lambda hit: readable(hit.record.text))
            for row, hits in zip(rows, again, strict=True):
                found[row] = hits
        return found

    def _search(
        self, vectors: np.ndarray, depth: int, keep: Callable[[Hit], bool] | None = None
    ) -> list[list[Hit]]:
        """The `depth` nearest entries, and more where all of those are tied."""
        search = partial(self.index.search, keep=keep)
        found = search(vectors, depth)
        rows = [row for row, hits in enumerate(found) if len(_tied(hits)) == depth - 1]
        for row, hits in zip(rows, search(vectors[rows], _MOST_TIED + 1), strict=True):
            found[row] = max(found[row], hits, key=len)
        return found

    def _copies_first(self, as_row: list[Hit], as_message: list[Hit]) -> list[Hit]:
        """Under two prompts, only a message that is read as a row meets its own text at 1."""
        copies = [hit for hit in as_row if hit.score >= self.encoder.config.match_threshold]
        taken = set(map(self.index.entry_of, copies))
        return copies + [hit for hit in as_message if self.index.entry_of(hit) not in taken]

    def _confidences(self, vectors: np.ndarray, found: list[list[Hit]]) -> dict[int, float]:
        if (calibration := self.calibration) is None:
            return {}
        rows = [row for row, hits in enumerate(found) if hits]
        firsts = [found[row][0] for row in rows]
        scores = contest(self.index, vectors[rows], firsts, calibration.column, calibration.length)
        # No calibration is finer than a hundredth, or ever certain. More digits would only leak.
        chances = calibration(scores).round(2).clip(0.01, 0.99)
        return dict(zip(rows, chances.tolist(), strict=True))

    def _reorder(self, reranker: Reranker, pieces: Pieces, found: list[list[Hit]]) -> None:
        """A hit at the model's match level stays first, so reranking never costs an exact match."""
        level, messages = self.encoder.config.match_threshold, split(pieces)
        doubtful = [row for row, hits in enumerate(found) if hits and hits[0].score < level]
        reordered = reranker.reorder([messages[r] for r in doubtful], [found[r] for r in doubtful])
        for row, hits in zip(doubtful, reordered, strict=True):
            found[row] = hits

    def _grade(
        self, name: str | None, hits: list[Hit], top_k: int, is_match: bool, off_topic: bool
    ) -> Result:
        if not hits:
            return Result(name, "no_match")
        candidates = tuple(map(Candidate.of, hits[:top_k]))
        related = np.inf if off_topic else self.encoder.config.related_threshold
        status = "match" if is_match else grade(candidates[0].score, np.inf, related)
        tied = () if status == "no_match" else tuple(map(Candidate.of, _tied(hits)[:_MOST_TIED]))
        return Result(name, status, candidates, tied=tied)


def _tied(hits: list[Hit]) -> list[Hit]:
    return [hit for hit in hits[1:] if abs(hit.score - hits[0].score) <= TIE]


def _held_back(result: Result, least: float | None) -> Result:
    unsure = least is not None and result.entry and (result.confidence or 0) < least
    return replace(result, status="review", tied=()) if unsure else result


def check_settings(top_k: int, threshold: float | None, min_confidence: float | None) -> None:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UsageError(f"`min_confidence` is {min_confidence}. Give a probability, from 0 to 1.")
    if top_k < 1:
        raise UsageError(f"`top_k` is {top_k}. Ask for at least 1 candidate.")
    if threshold is not None and not -1 <= threshold <= 1:
        raise UsageError(f"`threshold` is {threshold}. Give a cosine, from -1 to 1.")
