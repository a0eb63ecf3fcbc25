"""Decrypt-then-embed, the ordinary way, beside which every model is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stealth_model.crypto import AnyKey, BadEnvelope, Envelope, open_id
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder import EncoderConfig
from stealth_model.encoder.network.model import NOTHING_TO_READ
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.errors import StealthError
from stealth_model.pipeline import Candidate, Result
from stealth_model.pipeline.embedding import Stopwatch
from stealth_model.pipeline.reconstructor import DEFAULT_TOP_K
from stealth_model.retrieval import Index, Status


@dataclass
class DecryptThenEmbed:
    """The plaintext becomes a string, and sentence-transformers reads all the strings at once."""

    embedder: PlaintextEmbedder
    long_texts: frozenset[str] | None = field(default=None, repr=False)
    """Those that need several windows. Being told this spares a timed run from finding out."""
    batch_size: int = 32
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that each stage took in the latest call of `reconstruct`."""

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """`[texts, dim]` unit rows."""
        strings, known = np.array(texts, object), self.long_texts
        fits = np.array([known is not None and text not in known for text in texts], bool)
        vectors = np.empty((len(texts), self.embedder.space.dim), np.float32)
        if not fits.all():
            vectors[~fits] = self.embedder.embed(strings[~fits].tolist())
        if fits.any():
            encoded = self.embedder.model.encode(
                strings[fits].tolist(),
                prompt=self.embedder.prompt,
                batch_size=self.batch_size,
                convert_to_tensor=True,
                show_progress_bar=False,
            )
            vectors[fits] = self.embedder.space.project(encoded.float()).numpy()
        return vectors

    def reconstruct(
        self,
        envelopes: Sequence[Envelope | BadEnvelope],
        key: AnyKey,
        index: Index,
        levels: EncoderConfig,
    ) -> list[Result]:
        """Each envelope's nearest entry, graded at the thresholds of `levels`."""
        stopwatch, texts, results = Stopwatch(), {}, {}
        with stopwatch.stage("unlock"):
            for place, envelope in enumerate(envelopes):
                try:
                    texts[place] = _readable_text(envelope, key)
                except StealthError as error:
                    results[place] = Result(open_id(envelope, key), "error", error=str(error))
        with stopwatch.stage("encode"):
            vectors = self.embed([*texts.values()])
        with stopwatch.stage("search"):
            found = index.search(vectors, DEFAULT_TOP_K)
        for place, (hit, *_) in zip(texts, found, strict=True):
            entry = Candidate.of(hit)
            status = plain_status(entry.score, levels)
            results[place] = Result(open_id(envelopes[place], key), status, (entry,))
        self.seconds = stopwatch.seconds
        return [results[place] for place in range(len(envelopes))]


def plain_status(score: float, levels: EncoderConfig) -> Status:
    """Two thresholds alone. A rival is not made to pay for `Judge`'s checks in a timed run."""
    if score >= levels.match_threshold:
        return "match"
    return "related" if score >= levels.related_threshold else "no_match"


def _readable_text(envelope: Envelope | BadEnvelope, key: AnyKey) -> str:
    if isinstance(envelope, BadEnvelope):
        raise StealthError(envelope.error)
    if not (text := decrypt(envelope, key)).strip():
        raise StealthError(NOTHING_TO_READ)
    return text
