"""The main job: envelopes and a key in, graded corpus entries out (Eq. 1)."""

from collections.abc import Iterator
from itertools import chain

from stealth_model._io import StrPath
from stealth_model.crypto import MAX_TEXT_BYTES, AnyKey, BadEnvelope, Envelope
from stealth_model.encoder import Encoder, Lookup, load_encoder
from stealth_model.encoder.lexicon import Pieces
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline.embedding import Embedded, Envelopes, Stopwatch, batches, embed_batch
from stealth_model.pipeline.results import Candidate, Result
from stealth_model.retrieval import Hit, Index, grade, open_index
from stealth_model.retrieval.cross_encoder import DEFAULT_CROSS_ENCODER
from stealth_model.retrieval.grading import SCORE_DIGITS
from stealth_model.retrieval.reranking import SHORTLIST, Rerank, Reranker, split

DEFAULT_TOP_K = 5


class Reconstructor:
    """A model and an index, loaded once. It is cheap to make from ones that are already loaded."""

    def __init__(
        self,
        index: Index | StrPath,
        model: Encoder | StrPath = "full",
        *,
        lookup: Lookup = "scan",
        rerank: Rerank = "none",
        cross_encoder: str = DEFAULT_CROSS_ENCODER,
        device: str = "auto",
        dtype: str = "auto",
        max_bytes: int = MAX_TEXT_BYTES,
    ) -> None:
        """`index` may be a folder or a built-in corpus, and `model` a preset, folder or hub id."""
        if lookup not in ("scan", "table"):
            raise UsageError(f"Unknown lookup {lookup!r}. Choose scan or table.")
        self.index = open_index(index, device=device)
        if not isinstance(model, Encoder):
            model = load_encoder(str(model), space=self.index.space, device=device, dtype=dtype)
        if model.space.fingerprint != self.index.space.fingerprint:
            raise StealthError(
                "The index was made for another embedding space than the model's. "
                "Rebuild it with the model's reference, or use the model `full`."
            )
        if rerank != "none" and model.config.reader != "lexicon":
            raise UsageError("Reranking needs word pieces. Use the model `full` or `fast`.")
        self.encoder = model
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

    def reconstruct(
        self,
        envelopes: Envelopes,
        key: AnyKey,
        *,
        top_k: int = DEFAULT_TOP_K,
        threshold: float | None = None,
    ) -> Iterator[Result]:
        """One result for each envelope, in order. `threshold` replaces the model's match level."""
        check_settings(top_k, threshold)
        level = self.encoder.config.match_threshold if threshold is None else threshold
        self._stopwatch = stopwatch = Stopwatch()
        parts = batches(envelopes, min(top_k, len(self.index)))
        return chain.from_iterable(
            self._answer(batch, key, top_k, level, stopwatch) for batch in parts
        )

    def _answer(
        self,
        batch: list[Envelope | BadEnvelope],
        key: AnyKey,
        top_k: int,
        threshold: float,
        stopwatch: Stopwatch,
    ) -> list[Result]:
        embedded = embed_batch(batch, key, self.encoder, self.lookup, self.max_bytes, stopwatch)
        with stopwatch.stage("search"):
            depth = max(top_k, SHORTLIST) if self._reranker else top_k
            found = self.index.search(embedded.vectors, depth)
        if self._reranker and embedded.pieces:
            with stopwatch.stage("rerank"):
                self._reorder(self._reranker, embedded.pieces, found)
        hits = dict(zip(embedded.places, found, strict=True))
        return [
            self._grade(row, hits.get(place, [])[:top_k], threshold)
            for place, row in enumerate(embedded.rows)
        ]

    def _reorder(self, reranker: Reranker, pieces: Pieces, found: list[list[Hit]]) -> None:
        """A hit at the model's match level stays first, so reranking never costs an exact match."""
        level, messages = self.encoder.config.match_threshold, split(pieces)
        doubtful = [row for row, hits in enumerate(found) if hits and hits[0].score < level]
        reordered = reranker.reorder([messages[r] for r in doubtful], [found[r] for r in doubtful])
        for row, hits in zip(doubtful, reordered, strict=True):
            found[row] = hits

    def _grade(self, row: Embedded, hits: list[Hit], threshold: float) -> Result:
        if row.error is not None:
            return Result(row.id, "error", error=row.error)
        if not hits:
            return Result(row.id, "no_match")
        candidates = tuple(
            Candidate(
                hit.record.id,
                hit.record.text,
                round(hit.score, SCORE_DIGITS),
                dict(hit.record.fields),
            )
            for hit in hits
        )
        status = grade(candidates[0].score, threshold, self.encoder.config.related_threshold)
        return Result(row.id, status, candidates)


def check_settings(top_k: int, threshold: float | None) -> None:
    if top_k < 1:
        raise UsageError(f"--top-k is {top_k}. Ask for at least 1 candidate.")
    if threshold is not None and not -1 <= threshold <= 1:
        raise UsageError(f"--threshold is {threshold}. Give a cosine, from -1 to 1.")
