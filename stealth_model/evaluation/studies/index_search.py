"""Search a sample's texts in a real index, and see whether the answers carry their labels."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from stealth_model.data.labels import label_of
from stealth_model.data.records import text_identity
from stealth_model.errors import StealthError
from stealth_model.evaluation.harness import Bench
from stealth_model.evaluation.metrics.labels import agreement, are_icd_codes, icd_categories
from stealth_model.evaluation.samples import Sample
from stealth_model.retrieval import Index


def search_index(
    index: Index, index_label: str | None, sample: Sample, bench: Bench, scheme: str
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each contender's `score`, `exact_match` and `label_agreement` for every text.

    ICD-10 codes agree if their first three characters do.
    """
    if index.space.fingerprint != bench.space.fingerprint:
        raise StealthError(
            'The index belongs to another space than the models. Use `model="full"`.'
        )
    if not len(index):
        raise StealthError("The index is empty. Build it from a corpus with `stealth index`.")
    if sample.labels and not any(label_of(entry, index_label, "The index") for entry in index):
        raise StealthError(
            f"{sample.name} has labels and the index has none. Name its column with `index_label`."
        )
    for model, vectors in bench.embeddings(sample.texts, scheme, index.vectors()):
        scores, positions = index.nearest(vectors, 1)
        records = [index[position] for position in positions[:, 0].tolist()]
        agrees = np.full(len(records), math.nan)
        if sample.labels:
            given = [label_of(record, index_label, "The index") for record in records]
            coarsen = icd_categories if are_icd_codes(sample.labels) else list
            agrees = agreement(coarsen(sample.labels), coarsen(given))
        pairs = zip(records, sample.texts, strict=True)
        exact = [text_identity(record.text) == text_identity(text) for record, text in pairs]
        columns = {"score": scores[:, 0], "exact_match": exact, "label_agreement": agrees}
        yield model, pd.DataFrame(columns).astype(float)
