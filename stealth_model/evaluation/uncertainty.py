"""Intervals and significance tests."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000
_CELLS = 1 << 24  # resampled values held at once


def bootstrap_interval(
    values: ArrayLike, *, confidence: float = 0.95, resamples: int = RESAMPLES, seed: int = 0
) -> tuple[float, float]:
    """A percentile interval for the mean. NaN values are left out."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    if len(known) < 2:
        return math.nan, math.nan
    if np.ptp(known) == 0:
        return float(known[0]), float(known[0])
    low, high = stats.bootstrap(
        (known,),
        np.mean,
        n_resamples=resamples,
        batch=max(1, _CELLS // len(known)),
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(seed),
    ).confidence_interval
    return float(low), float(high)


def least_proportion(successes: int, trials: int) -> float:
    """The low end of Wilson's 95% interval, which unlike a bootstrap still doubts 20 out of 20."""
    if not trials:
        return math.nan
    return float(stats.binomtest(successes, trials).proportion_ci(method="wilson").low)


def difference_p(scores: np.ndarray) -> float:
    """The p-value of "all conditions score alike", from paired `[conditions, texts]` scores.

    It is Friedman's test, as in Table 28, or for two conditions Wilcoxon's.
    """
    if len(scores) < 2:
        return math.nan
    scores = scores.round(5)  # past this lies float32 noise, which ranks would magnify
    if (scores == scores[0]).all():
        return 1.0
    test = stats.wilcoxon if len(scores) == 2 else stats.friedmanchisquare
    return float(test(*scores).pvalue)
