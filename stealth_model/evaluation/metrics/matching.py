"""Retrieval measures on embeddings that are already computed. They are quick enough for a slider.

`queries` is `[q, dim]` and `corpus` `[n, dim]`. Query i's own text is corpus entry i, and the
entries past q are background: texts that nobody asks for.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from stealth_model.answers.results import SCORE_DIGITS
from stealth_model.errors import UsageError
from stealth_model.evaluation.metrics.labels import agreement
from stealth_model.evaluation.metrics.uncertainty import least_proportion

COVERAGES = (1.0, 0.5, 0.2, 0.1, 0.05, 0.0)
THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
MIN_ANSWERS = 10
"""Fewer answers than this above a threshold say nothing about its precision."""


def own_ranks(scores: np.ndarray) -> np.ndarray:
    """The rank, from 1, of entry i in row i of `scores`. A tie goes to the earlier entry."""
    own = scores.diagonal()[:, None]
    earlier = np.tril(np.ones(scores.shape, bool), -1)
    return 1 + ((scores > own) | (earlier & (scores == own))).sum(1)


def retrieve(
    scores: np.ndarray, coverage: float = 1.0, seed: int = 0, labels: Sequence[str] | None = None
) -> pd.DataFrame:
    """Search with only the share `coverage` of the queries' own texts left in the corpus.

    `scores` is `queries @ corpus.T`. There is a row for each query, whose `answer` is a place in
    the corpus.
    """
    check_share("coverage", coverage)
    count, size = scores.shape
    present = np.ones(size, bool)
    # One order for all coverages, so that a smaller corpus is part of every larger one.
    present[np.random.default_rng(seed).permutation(count)[int(coverage * count + 1e-9) :]] = False
    if not present.any():
        raise UsageError("That coverage leaves no corpus. Add background texts, or raise it.")
    scores, covered = np.where(present, scores, -np.inf), present[:count]
    answers, ranks = scores.argmax(1), np.where(covered, own_ranks(scores), np.inf)
    agrees = np.full(count, math.nan)
    if labels is not None:
        agrees = agreement(labels[:count], [labels[answer] for answer in answers])
    return pd.DataFrame(
        {
            "answer": answers,
            "score": scores.max(1).astype(float),
            "covered": covered,
            "exact_match": (answers == np.arange(count)).astype(float),
            "recall_at_1": (ranks <= 1).astype(float),
            "recall_at_5": (ranks <= 5).astype(float),
            "mrr": 1 / ranks,
            "label_agreement": agrees,
        }
    )


def retrievals(
    queries: np.ndarray,
    corpus: np.ndarray,
    coverages: Sequence[float],
    seeds: Sequence[int],
    labels: Sequence[str] | None,
) -> Iterator[pd.DataFrame]:
    """`retrieve` for each coverage and seed, which become columns."""
    scores = queries @ corpus.T
    for coverage in coverages:
        for seed in seeds:
            yield retrieve(scores, coverage, seed, labels).assign(coverage=coverage, seed=seed)


def mean_over_seeds(answers: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Means, with `exact_match_std` and `label_agreement_std` taken between seeds."""
    runs = answers.drop(columns=["answer", "covered"]).groupby([*by, "seed"], sort=False).mean()
    groups = runs.groupby(by, sort=False)
    spread = groups[["exact_match", "label_agreement"]].std().add_suffix("_std")
    return groups.mean().join(spread).reset_index()


def threshold_curve(
    answers: pd.DataFrame, thresholds: Sequence[float] = THRESHOLDS
) -> pd.DataFrame:
    """Table 25, from `score`, `exact_match` and `label_agreement` for each query.

    `no_match_rate` is a share of all queries, and the other rates are shares of those `answered`.
    """
    scores, right = _scores(answers), _right(answers)
    exact, agrees = (answers[name].to_numpy(float) for name in ("exact_match", "label_agreement"))
    rows = []
    for threshold in thresholds:
        kept = scores >= threshold
        judged = right[kept & ~np.isnan(right)]
        rows.append(
            {
                "threshold": threshold,
                "answered": int(kept.sum()),
                "no_match_rate": 1 - kept.mean(),
                "exact_match": _mean(exact[kept]),
                "false_match_rate": 1 - _mean(exact[kept]),
                "wrong_label_rate": 1 - _mean(agrees[kept]),
                "precision": _mean(judged),
                "precision_low": least_proportion(int(judged.sum()), len(judged)),
            }
        )
    return pd.DataFrame(rows)


def threshold_for_precision(answers: pd.DataFrame, precision: float) -> float | None:
    """The lowest threshold whose answers are right that often, or None if there is none.

    Right means the same label where there are labels, and otherwise the same text.
    """
    check_share("precision", precision)
    scores, right = _scores(answers), _right(answers)
    order = np.argsort(-scores)
    order = order[~np.isnan(right[order])]
    scores, answered = scores[order], np.arange(1, len(order) + 1)
    ends_tie = np.diff(scores, append=-np.inf) < 0  # no threshold can part equal scores
    good = ends_tie & (answered >= MIN_ANSWERS) & (right[order].cumsum() / answered >= precision)
    return float(scores[good].min()) if good.any() else None


def check_share(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise UsageError(f"`{name}` is {value}. Give a fraction from 0 to 1.")


def _scores(answers: pd.DataFrame) -> np.ndarray:
    return answers["score"].to_numpy(float).round(SCORE_DIGITS)  # as `reconstruct` rounds them


def _right(answers: pd.DataFrame) -> np.ndarray:
    labelled = answers["label_agreement"].notna().any()
    return answers["label_agreement" if labelled else "exact_match"].to_numpy(float)


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan
