"""From a search's scores to the probability that its first answer is right."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stealth_model.errors import StealthError

MIN_EACH = 10
"""A fit needs this many right answers, and as many wrong ones."""
_SMALLEST_MARGIN = 0.01


@dataclass(frozen=True)
class Calibration:
    """A logistic curve over the first answer's score and its margin over the next other one."""

    column: str
    """The corpus column that holds the answer."""
    length: int | None
    """Answers are the same if this many leading characters are. None compares them whole."""
    weights: tuple[float, float, float]
    """For the score, the margin's logarithm, and 1."""
    model: str = ""
    """A digest of the settings of the encoder that was measured. It is empty for `full`."""
    corpora: tuple[str, ...] = ()
    """If any are named, it holds only for these built-in corpora."""

    @classmethod
    def fit(cls, column: str, length: int | None, scores: np.ndarray, right: np.ndarray) -> Self:
        """`scores` `[answers, 2]` are those of each first answer and of its nearest rival."""
        from sklearn.linear_model import LogisticRegression

        if min(right.sum(), (~right).sum()) < MIN_EACH:
            raise StealthError(
                f"{right.sum():,} of {len(right):,} answers were right, and a calibration needs at "
                f"least {MIN_EACH} right and {MIN_EACH} wrong. Give more labelled texts."
            )
        curve = LogisticRegression(C=100).fit(_features(scores), right)
        score, margin = curve.coef_[0].tolist()
        return cls(column, length, (score, margin, float(curve.intercept_[0])))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """`[answers, 2]` -> `[answers]` probabilities."""
        odds = _features(scores) @ self.weights[:2] + self.weights[2]
        return (1 + np.tanh(odds / 2)) / 2


def _features(scores: np.ndarray) -> np.ndarray:
    first, rival = scores.T
    return np.stack([first, np.log(_SMALLEST_MARGIN + np.clip(first - rival, 0, 1))], 1)
