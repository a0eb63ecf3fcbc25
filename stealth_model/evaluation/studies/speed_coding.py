"""The speed study's part on a large index: what its hidden search costs, and what int8 loses."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from stealth_model._io import StrPath
from stealth_model.coding.code_set import CATEGORY_LENGTH
from stealth_model.crypto import Key, encrypt
from stealth_model.data import Record
from stealth_model.data.labels import label_of
from stealth_model.encoder import load_encoder
from stealth_model.errors import StealthError
from stealth_model.evaluation.metrics.labels import agreement, are_icd_codes
from stealth_model.evaluation.samples import MAX_LIMIT, Sample
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.pipeline.embedding import embed_envelopes
from stealth_model.retrieval.resolve import default_model

_SEARCHES = 50


class Coding:
    """Labelled messages, and the index that codes them, with its default model."""

    def __init__(self, labelled: StrPath, index: StrPath, device: str) -> None:
        self.sample = Sample.load(labelled, limit=MAX_LIMIT)
        if not self.sample.labels:
            raise StealthError(f"{self.sample.name} has no labels. Name their column label.")
        self._model, self._device, self._key = default_model(index), device, Key.generate()
        self._exact = Reconstructor(index, device=device, dtype="float32")

    def rows(self, dtypes: Sequence[str]) -> Iterator[dict[str, Any]]:
        """One for float32, and one for int8 if that is among `dtypes`."""
        index = self._exact.index
        names: dict[str, Any] = {
            "data": self.sample.name,
            "model": self._exact.encoder.name,
            "lookup": "scan",
        }
        names |= {"texts": len(self.sample.texts), "index_rows": len(index)}
        accuracy, vectors = self._accuracy(self._exact), self._vectors(self._exact)
        yield names | {"dtype": "float32", "accuracy": accuracy} | self._search(self._exact)
        if "int8" in dtypes:
            encoder = load_encoder(
                self._model, space=index.space, device=self._device, dtype="int8"
            )
            rounded = Reconstructor(index, encoder)
            own = self._accuracy(rounded)
            yield (
                names
                | self._search(rounded)
                | {
                    "dtype": "int8",
                    "accuracy": own,
                    "accuracy_loss": accuracy - own,
                    "mean_cosine": float((vectors * self._vectors(rounded)).sum(1).mean()),
                    "matches_lost": self._matches_lost(rounded),
                }
            )

    def _answers(self, reconstructor: Reconstructor, texts: Iterable[str]) -> Iterator[Result]:
        envelopes = (encrypt(text, self._key, pad=False) for text in texts)
        return reconstructor.reconstruct(envelopes, self._key, top_k=1)

    def _accuracy(self, reconstructor: Reconstructor) -> float:
        column, labels = reconstructor.index.settings.group_by, self.sample.labels or []
        given = [
            next((label_of(Record(c.id, c.text, c.fields), column, "The index") for c in found), "")
            for found in (r.candidates for r in self._answers(reconstructor, self.sample.texts))
        ]
        length = CATEGORY_LENGTH if are_icd_codes(labels) else None
        return float(np.mean(agreement(labels, given, length)))

    def _vectors(self, reconstructor: Reconstructor) -> np.ndarray:
        envelopes = (encrypt(text, self._key, pad=False) for text in self.sample.texts)
        embedded = embed_envelopes(envelopes, self._key, reconstructor.encoder)
        return np.array([each.vector for each in embedded if not each.error])

    def _matches_lost(self, rounded: Reconstructor) -> int:
        """Of all the index's own texts, those that are a `match` in float32 alone."""
        texts = [record.text for record in rounded.index]
        results = zip(texts, self._answers(rounded, texts), strict=True)
        missed = [text for text, result in results if result.status != "match"]
        return sum(result.status == "match" for result in self._answers(self._exact, missed))

    def _search(self, reconstructor: Reconstructor) -> dict[str, float]:
        """For one message on its own, with the usual five candidates."""
        seconds = []
        for text in self.sample.texts[:_SEARCHES]:
            list(reconstructor.reconstruct([encrypt(text, self._key, pad=False)], self._key))
            seconds.append(reconstructor.seconds.get("search", 0))
        return {"search_ms": round(1e3 * statistics.median(seconds), 3)}
