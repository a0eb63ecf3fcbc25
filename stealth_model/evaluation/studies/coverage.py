"""Tables 24 and 25: what happens when the corpus lacks the text, and where to draw the line.

A sample's first `queries` texts, and at most half of it, are asked for. The others are always in
the corpus, so that even at a coverage of 0 there is something to find.
"""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from stealth_model.crypto import DEFAULT_SCHEME
from stealth_model.errors import UsageError
from stealth_model.evaluation.harness import Bench, check_size
from stealth_model.evaluation.metrics import matching
from stealth_model.evaluation.metrics.text import TextScorer
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.studies.index_search import search_index
from stealth_model.evaluation.workspace import counted
from stealth_model.progress import Progress
from stealth_model.retrieval import Index


def measure_coverage(
    samples: Sequence[Sample],
    bench: Bench,
    *,
    coverages: Sequence[float] = matching.COVERAGES,
    seeds: int = 5,
    queries: int = 200,
    scheme: str = DEFAULT_SCHEME,
    scorer: TextScorer | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each data set, model and coverage: means over `seeds` draws of the corpus."""
    scorer = scorer or TextScorer(device=str(bench.runtime.device))
    tables = []
    for sample in counted(map(bench.usable, samples), progress):
        found = _answers(sample, bench, coverages, seeds, queries, scheme)
        answers = pd.concat(
            bench.with_text_metrics(own, sample.texts, scorer).assign(model=model)
            for model, own in found
        )
        count = answers.index.nunique()
        table = matching.mean_over_seeds(answers, ["model", "coverage"])
        table.insert(0, "data", sample.name)
        tables.append(table.assign(queries=count, background=len(sample.texts) - count))
    return pd.concat(tables, ignore_index=True)


def measure_thresholds(
    samples: Sequence[Sample],
    bench: Bench,
    *,
    index: Index | None = None,
    index_label: str | None = None,
    coverage: float = 0.1,
    queries: int = 500,
    thresholds: Sequence[float] = matching.THRESHOLDS,
    precision: float = 0.95,
    scheme: str = DEFAULT_SCHEME,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each data set, model and threshold, and one more for the requested `precision`.

    With `index`, every text of a sample is searched in it, as `reconstruct` would search.
    """
    matching.check_share("precision", precision)
    if not all(-1 <= threshold <= 1 for threshold in thresholds):
        raise UsageError("A value of `thresholds` is out of range. Give a cosine, from -1 to 1.")
    tables, corpus = [], f"{coverage:.0%} coverage" if index is None else "index"
    for sample in counted(map(bench.usable, samples), progress):
        if index is None:
            found = _answers(sample, bench, [coverage], 1, queries, scheme)
        else:
            found = search_index(index, index_label, sample, bench, scheme)
        for model, answers in found:
            names = {"data": sample.name, "corpus": corpus, "model": model}
            table = _calibrated(answers, thresholds, precision).assign(queries=len(answers))
            tables.append(pd.DataFrame(names, table.index).join(table))
    return pd.concat(tables, ignore_index=True)


def _answers(
    sample: Sample, bench: Bench, coverages: Sequence[float], seeds: int, queries: int, scheme: str
) -> Iterator[tuple[str, pd.DataFrame]]:
    count = min(queries, len(sample.texts) // 2)
    check_size(count, len(sample.texts))
    if seeds < 1 or not coverages:
        raise UsageError("There is nothing to measure. Give a coverage, and `seeds` of 1 or more.")
    for coverage in coverages:
        matching.check_share("coverage", coverage)
    corpus, draws = bench.reference(sample.texts), range(bench.seed, bench.seed + seeds)
    for model, vectors in bench.embeddings(sample.texts[:count], scheme, corpus):
        found = matching.retrievals(vectors, corpus, coverages, draws, sample.classes)
        yield model, pd.concat(found)


def _calibrated(
    answers: pd.DataFrame, thresholds: Sequence[float], precision: float
) -> pd.DataFrame:
    """Where no threshold reaches `precision`, the last row has none and answers nothing."""
    chosen = matching.threshold_for_precision(answers, precision)
    table = matching.threshold_curve(answers, [*thresholds, math.nan if chosen is None else chosen])
    return table.assign(requested_precision=[*[math.nan] * len(thresholds), precision])
