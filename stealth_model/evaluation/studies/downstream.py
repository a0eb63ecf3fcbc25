"""Section 6: are the embeddings useful when the answer is not simply waiting in the corpus?"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression

from stealth_model.crypto import DEFAULT_SCHEME
from stealth_model.errors import StealthError
from stealth_model.evaluation.harness import MIN_TEXTS, Bench
from stealth_model.evaluation.metrics.geometry import cosines
from stealth_model.evaluation.metrics.labels import agreement, are_icd_codes
from stealth_model.evaluation.metrics.uncertainty import bootstrap_interval, spearman_interval
from stealth_model.evaluation.samples import Pairs, Sample
from stealth_model.evaluation.studies.index_search import search_index
from stealth_model.evaluation.workspace import counted
from stealth_model.progress import Progress
from stealth_model.retrieval import Index, builtin_index

Rows = Iterator[dict[str, Any]]

_PROBE_C = 10.0  # unit rows have small features, so scikit-learn's default of 1 underfits


def measure_downstream(
    samples: Sequence[Sample | Pairs],
    bench: Bench,
    *,
    train: Sample | None = None,
    index: Index | None = None,
    index_label: str | None = None,
    scheme: str = DEFAULT_SCHEME,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each data set and model. The data decides the task:

    - `similarity`, for pairs: Spearman's correlation of their cosines with their scores;
    - `coding`, for labels that are ICD-10 codes, or any labels if there is an `index`: how often
      the nearest entry of `index` (by default the built-in icd10) has the label;
    - `probe`, for other labels: the accuracy of a linear classifier, fitted on `train` or else on
      half of the sample.
    """
    tasks = []
    for sample in samples:
        if isinstance(sample, Pairs):
            tasks.append(_similarity(sample, bench, scheme))
        elif index is not None or are_icd_codes(sample.labels or []):
            tasks.append(_coding(_labelled(sample, bench), index, index_label, bench, scheme))
        else:
            tasks.append(_probe(_labelled(sample, bench), train, bench, scheme))
    named = zip(samples, tasks, strict=True)
    return pd.DataFrame(
        {"data": sample.name} | row for sample, rows in counted(named, progress) for row in rows
    )


def _similarity(pairs: Pairs, bench: Bench, scheme: str) -> Rows:
    readable = np.reshape(bench.readable([t for row in pairs.rows for t in row[:2]]), (-1, 2))
    rows = [pairs.rows[place] for place in np.flatnonzero(readable.all(1))]
    judged = np.array([score for _, _, score in rows])
    if len(rows) < MIN_TEXTS or np.ptp(judged) == 0:
        raise StealthError(
            f"{pairs.name} needs {MIN_TEXTS} pairs or more, with differing scores. Add pairs."
        )
    for model, vectors in bench.embeddings([text for row in rows for text in row[:2]], scheme):
        found = cosines(vectors[::2], vectors[1::2])
        score = stats.spearmanr(found, judged)[0] if np.ptp(found) else 0.0
        interval = spearman_interval(found, judged, seed=bench.seed)
        yield _row("similarity", model, "spearman", score, interval, len(rows))


def _coding(
    sample: Sample, index: Index | None, index_label: str | None, bench: Bench, scheme: str
) -> Rows:
    if index is None:
        index = builtin_index("icd10", space=bench.space, device=bench.placement["device"])
    for model, answers in search_index(index, index_label, sample, bench, scheme):
        yield _accuracy("coding", model, answers["label_agreement"].to_numpy(), bench.seed)


def _probe(test: Sample, train: Sample | None, bench: Bench, scheme: str) -> Rows:
    if train is None:
        places = range(len(test.texts))
        train, test = test.take(places[::2]), test.take(places[1::2])
    else:
        train, asked = _labelled(train, bench), set(test.texts)
        train = train.take([n for n, text in enumerate(train.texts) if text not in asked])
    taught, truths = train.labels or [], test.labels or []
    if len(set(taught) & set(truths)) < 2:
        raise StealthError(
            f"The probe's training texts share fewer than two labels with {test.name}. "
            "Give `train` a file with the same labels, or add texts."
        )
    count = len(train.texts)
    for model, vectors in bench.embeddings(train.texts + test.texts, scheme):
        probe = LogisticRegression(C=_PROBE_C, max_iter=1000).fit(vectors[:count], taught)
        right = agreement(truths, probe.predict(vectors[count:]).tolist())
        yield _accuracy("probe", model, right, bench.seed)


def _labelled(sample: Sample, bench: Bench) -> Sample:
    if not sample.labels:
        raise StealthError(
            f"{sample.name} has no labels. Give `label_column`, or pairs in columns a, b and score."
        )
    return bench.usable(sample.take([n for n, label in enumerate(sample.labels) if label]))


def _accuracy(task: str, model: str, right: np.ndarray, seed: int) -> dict[str, Any]:
    interval = bootstrap_interval(right, seed=seed)
    return _row(task, model, "accuracy", float(np.nanmean(right)), interval, len(right))


def _row(
    task: str, model: str, metric: str, score: float, interval: tuple[float, float], texts: int
) -> dict[str, Any]:
    scores = {"score": score, "score_low": interval[0], "score_high": interval[1]}
    return {"task": task, "model": model, "metric": metric, **scores, "texts": texts}
