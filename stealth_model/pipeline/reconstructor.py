"""The main job: envelopes and a key in, graded corpus entries out (Eq. 1)."""

from collections.abc import Iterator
from itertools import chain

from stealth_model.crypto import MAX_TEXT_BYTES, AnyKey, BadEnvelope, Envelope
from stealth_model.encoder import Encoder, Lookup, load_encoder
from stealth_model.errors import StealthError, UsageError
from stealth_model.files import StrPath
from stealth_model.pipeline.embedding import Embedded, Envelopes, Stopwatch, batches, embed_batch
from stealth_model.pipeline.results import Candidate, Result
from stealth_model.retrieval import Hit, Index, grade, open_index
from stealth_model.retrieval.grading import SCORE_DIGITS

DEFAULT_TOP_K = 5


class Reconstructor:
    """A model and an index, loaded once. It is cheap to make from ones that are already loaded."""

    def __init__(
        self,
        index: Index | StrPath,
        model: Encoder | StrPath = "full",
        *,
        lookup: Lookup = "scan",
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
        self.encoder = model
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
        return chain.from_iterable(
            self._answer(batch, key, top_k, level, stopwatch) for batch in batches(envelopes)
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
            found = self.index.search(embedded.vectors, top_k)
        hits = dict(zip(embedded.places, found, strict=True))
        return [
            self._grade(row, hits.get(place, []), threshold)
            for place, row in enumerate(embedded.rows)
        ]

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
