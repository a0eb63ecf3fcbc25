"""Score a model on held-out texts, and calibrate its two thresholds."""

import math
from dataclasses import astuple

import numpy as np

from stealth_model.encoder.spaces.levels import Levels

NEVER = 1.0
_MAX_DISTRACTORS = 50_000
_WRONG_MATCH_COST = 99  # a match is relied on, so it must be right 99 times in 100
_MIN_GAIN = 10  # a smaller one could be luck


def scores(vectors: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """The mean cosine to `g`, and how often the nearest of `targets` is the text's own."""
    similarities = vectors @ targets.T
    own = similarities.argmax(1) == np.arange(len(vectors))
    return {"cosine": float(similarities.diagonal().mean()), "recall_at_1": float(own.mean())}


def calibrate(
    vectors: np.ndarray, targets: np.ndarray, others: np.ndarray, levels: Levels | None = None
) -> tuple[float, float]:
    """The model's (match, related) thresholds, which mean what the reference's do.

    The corpus is every second held-out text among `others`, so half the queries have no answer.
    An answer is right at a level if the reference itself scores it at that level or above.
    """
    corpus = np.concatenate([targets[::2], others[:_MAX_DISTRACTORS]])
    similarities = vectors @ corpus.T
    order = np.argsort(-similarities.max(1))
    ours = similarities.max(1)[order]
    reference = (targets * corpus[similarities.argmax(1)]).sum(1)[order]
    strict, loose = astuple(levels or Levels())
    match = _best_threshold(ours, reference >= strict, _WRONG_MATCH_COST)
    related = _best_threshold(ours, reference >= loose, cost=1)
    return match, min(related, match)


def _best_threshold(descending: np.ndarray, right: np.ndarray, cost: int) -> float:
    """The score down to which answering gains most, if a wrong answer costs `cost` right ones."""
    gain = np.cumsum(np.where(right, 1, -cost))
    if gain.max() < _MIN_GAIN:
        return NEVER
    return math.floor(descending[gain.argmax()] * 1000) / 1000
