"""From a search's scores to the probability that its first answer is right."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stealth_model.errors import StealthError

MIN_EACH = 10
"""A fit needs this many right answers, and as many wrong ones."""
_SMALLEST_MARGIN = 0.01
_SERIES = 2 / torch.arange(1, 100, 2, dtype=torch.float64)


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
        curve = LogisticRegression(C=100).fit(_features(torch.tensor(scores)).numpy(), right)
        score, margin = curve.coef_[0].tolist()
        return cls(column, length, (score, margin, float(curve.intercept_[0])))

    @property
    def answers(self) -> tuple[str, int | None]:
        return self.column, self.length

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self.chances(torch.tensor(scores)).numpy()

    def chances(self, scores: Tensor) -> Tensor:
        """`[answers, 2]` -> `[answers]` probabilities, with no table read at a secret place."""
        first, margin = _features(scores).unbind(1)
        odds = first * self.weights[0] + margin * self.weights[1] + self.weights[2]
        return torch.stack([odds, 0 * odds], 1).softmax(1)[:, 0]


def _features(scores: Tensor) -> Tensor:
    first, rival = scores.double().unbind(1)
    return torch.stack([first, _logarithm(_SMALLEST_MARGIN + (first - rival).clamp(0, 1))], 1)


def _logarithm(values: Tensor) -> Tensor:
    """From 0.01 to about 1, to 9 digits, by the series of artanh. A library's reads a table."""
    ratio = (values - 0.1) / (values + 0.1)
    powers = (ratio * ratio)[:, None].expand(-1, len(_SERIES) - 1).cumprod(1)
    return ratio * (2 + (powers * _SERIES[1:]).sum(1)) + math.log(0.1)
