"""Tables 1 to 11 and 26 to 28: reconstruction at full coverage, by data set, scheme and model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from stealth_model.crypto import SCHEMES, get_scheme
from stealth_model.evaluation.harness import Bench, check_size
from stealth_model.evaluation.metrics.geometry import cosines
from stealth_model.evaluation.metrics.matching import retrieve
from stealth_model.evaluation.metrics.text import TextScorer
from stealth_model.evaluation.metrics.uncertainty import bootstrap_interval, difference_p
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.workspace import counted
from stealth_model.progress import Progress

_RETRIEVAL = ["exact_match", "recall_at_1", "recall_at_5", "mrr", "cosine"]
_WITH_INTERVALS = ("exact_match", "cosine", "bleu_4", "bertscore_f1")


def measure_benchmark(
    samples: Sequence[Sample],
    bench: Bench,
    *,
    schemes: Sequence[str] = tuple(SCHEMES),
    queries: int = 100,
    scorer: TextScorer | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Each sample is the corpus, and its first `queries` texts are sent under every scheme."""
    schemes = [get_scheme(name).name for name in dict.fromkeys(schemes)]
    scorer = scorer or TextScorer(device=str(bench.runtime.device))
    samples = [bench.usable(sample) for sample in samples]
    for sample in samples:
        check_size(min(queries, len(sample.texts)), len(sample.texts))

    def report(number: int, done: int, _: int | None) -> None:
        if progress:
            progress(number * len(schemes) + done, len(samples) * len(schemes))

    rows, inputs = [], ["benchmark", bench.identity, scorer.settings, schemes, queries]
    for number, sample in enumerate(samples):
        cells = partial(_cells, sample, bench, schemes, queries, scorer, partial(report, number))
        rows += bench.workspace.value([*inputs, sample.name, sample.texts], cells)
    return pd.DataFrame(rows)


def _cells(
    sample: Sample,
    bench: Bench,
    schemes: list[str],
    queries: int,
    scorer: TextScorer,
    progress: Progress,
) -> list[dict[str, Any]]:
    texts, corpus = sample.texts[:queries], bench.reference(sample.texts)
    tables, times = [], {}
    for scheme in counted(schemes, progress):
        for model, found in bench.passes(texts, scheme, corpus):
            own = cosines(found.vectors, corpus[: len(texts)])
            answers = retrieve(found.vectors @ corpus.T)
            tables.append(answers.assign(scheme=scheme, model=model, cosine=own))
            times[scheme, model] = {"unlock_ms": found.unlock_ms, "model_ms": found.model_ms}
    answers = pd.concat(
        bench.with_text_metrics(own, sample.texts, scorer)
        for _, own in pd.concat(tables).groupby("model", sort=False)
    )

    scheme_p = {
        model: difference_p(np.reshape(own.to_numpy(), (len(schemes), -1)))
        for model, own in answers.groupby("model")["cosine"]
    }
    rows = []
    for (scheme, model), cell in answers.groupby(["scheme", "model"], sort=False):
        row = {"data": sample.name, "scheme": scheme, "model": model}
        row |= cell[_RETRIEVAL + scorer.columns].mean().to_dict()
        for name in filter(row.__contains__, _WITH_INTERVALS):
            interval = bootstrap_interval(cell[name], seed=bench.seed)
            row[f"{name}_low"], row[f"{name}_high"] = interval
        sizes = {"queries": len(texts), "corpus": len(corpus)}
        rows.append(row | times[scheme, model] | {"scheme_p": scheme_p[model]} | sizes)
    return rows
