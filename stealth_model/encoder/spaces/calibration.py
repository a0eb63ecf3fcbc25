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
# The usual curve, and how firmly an estimate is held to it, for scores that run from 0 for
# unrelated texts to 1. They were chosen on Banking77's training set.
_USUAL, _FIRMNESS = np.array([4, 1.4, 1.9]), np.array([1, 20, 10])
_USUAL_SCORE, _USUAL_MARGIN = 0.6, 0.1
_NEWTON_STEPS = 30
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
        check_enough(right)
        features = np.c_[_features(torch.tensor(scores)).numpy(), np.ones(len(right))]
        score, margin, bias = _regress(features, right, np.zeros(3), np.array([0.01, 0.01, 0]))
        return cls(column, length, (score, margin, bias))

    @classmethod
    def estimate(
        cls,
        column: str,
        length: int | None,
        scores: np.ndarray,
        right: np.ndarray,
        unrelated: float,
    ) -> Self:
        """As `fit`, from too few answers for that: they only move the usual curve."""
        span = max(1 - unrelated, _SMALLEST_MARGIN)
        middle = np.array([unrelated + _USUAL_SCORE * span, math.log(_USUAL_MARGIN * span)])
        scaled = (_features(torch.tensor(scores)).numpy() - middle) / [span, 1]
        score, margin, bias = _regress(np.c_[scaled, np.ones(len(right))], right, _USUAL, _FIRMNESS)
        slopes = score / span, margin
        return cls(column, length, (*slopes, bias - float(middle @ slopes)))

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


def are_enough(right: np.ndarray) -> bool:
    return bool(min(right.sum(), (~right).sum()) >= MIN_EACH)


def check_enough(right: np.ndarray) -> None:
    if not are_enough(right):
        raise StealthError(
            f"{right.sum():,} of {len(right):,} answers were right, and a calibration needs at "
            f"least {MIN_EACH} right and {MIN_EACH} wrong. Give more labelled texts."
        )


def _regress(
    features: np.ndarray, right: np.ndarray, prior: np.ndarray, firmness: np.ndarray
) -> list[float]:
    """Logistic regression with a Gaussian prior, by Newton's method."""
    weights = np.zeros(len(prior))
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(features @ weights / 2)) / 2
        slope = features.T @ (chances - right) + firmness * (weights - prior)
        curvature = (features.T * chances * (1 - chances)) @ features + np.diag(firmness)
        weights -= np.linalg.solve(curvature, slope)
    return weights.tolist()


def _features(scores: Tensor) -> Tensor:
    first, rival = scores.double().unbind(1)
    return torch.stack([first, _logarithm(_SMALLEST_MARGIN + (first - rival).clamp(0, 1))], 1)


def _logarithm(values: Tensor) -> Tensor:
    """From 0.01 to about 1, to 9 digits, by the series of artanh. A library's reads a table."""
    ratio = (values - 0.1) / (values + 0.1)
    powers = (ratio * ratio)[:, None].expand(-1, len(_SERIES) - 1).cumprod(1)
    return ratio * (2 + (powers * _SERIES[1:]).sum(1)) + math.log(0.1)
