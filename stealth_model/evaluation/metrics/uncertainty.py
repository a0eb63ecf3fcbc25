"""Correlation, intervals and significance tests."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000
FLAT = 1e-6
"""A smaller spread is rounding error."""
_CELLS = 1 << 24  # resampled values held at once


def bootstrap_interval(values: ArrayLike, *, seed: int = 0) -> tuple[float, float]:
    """A 95% percentile interval for the mean. NaN values are left out."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    if len(known) < 2:
        return math.nan, math.nan
    if np.ptp(known) == 0:
        return float(known[0]), float(known[0])
    return _paired_interval((known,), np.mean, RESAMPLES, seed)


def spearman_interval(a: np.ndarray, b: np.ndarray, *, seed: int = 0) -> tuple[float, float]:
    """A 95% percentile interval for Spearman's correlation, by resampling the pairs."""

    def spearman(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
        return pearson(stats.rankdata(a, axis=axis), stats.rankdata(b, axis=axis), axis)

    return _paired_interval((a, b), spearman, RESAMPLES // 2, seed)


def pearson(a: np.ndarray, b: np.ndarray, axis: int = -1) -> np.ndarray:
    """Correlation along `axis`, and 0 where either side is constant."""
    a, b = (np.moveaxis(x, axis, -1).astype(float) for x in (a, b))
    varies, correlations = (a.std(-1) > FLAT) & (b.std(-1) > FLAT), np.zeros(a.shape[:-1])
    if varies.any():
        correlations[varies] = stats.pearsonr(a[varies], b[varies], axis=-1).statistic
    return correlations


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


def resampled_interval(
    data: tuple[np.ndarray, ...], statistic: Any, resamples: int, **options: Any
) -> tuple[float, float]:
    """A 95% percentile interval. `options` go to SciPy's `bootstrap`."""
    found = stats.bootstrap(data, statistic, n_resamples=resamples, method="percentile", **options)
    return float(found.confidence_interval.low), float(found.confidence_interval.high)


def _paired_interval(
    data: tuple[np.ndarray, ...], statistic: Any, resamples: int, seed: int
) -> tuple[float, float]:
    batch = max(1, _CELLS // len(data[0]))
    return resampled_interval(data, statistic, resamples, paired=True, batch=batch, rng=seed)
