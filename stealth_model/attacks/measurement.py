"""One measurement: an attacker beside its baseline and its positive control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stealth_model.attacks.words import Texts
from stealth_model.evaluation.metrics.uncertainty import bootstrap_interval, least_proportion

Verdict = Literal["leaks", "no gain", "inconclusive"]

MARGIN = 0.01
"""The least gain over the baseline that counts as one."""

_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 300


@dataclass(frozen=True)
class Example:
    """A target text, and what the attacker, the baseline and the control made of it."""

    text: str
    recovered: str
    baseline: str
    control: str


@dataclass(frozen=True, kw_only=True)
class AttackFinding:
    """`score`, `baseline` and `control` are in one metric. Higher is better for the attacker."""

    attack: str = ""
    case: str
    metric: str
    defence: str | None = None
    defended_case: str | None = None
    """The `case` of the finding that repeats this one with the defence."""
    score: float
    low: float
    high: float
    baseline: float
    control: float
    verdict: Verdict
    targets: int
    baseline_is: str
    control_is: str
    details: dict[str, float] = field(default_factory=dict)
    examples: tuple[Example, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Attempt:
    """One attacker's score, and if it makes any its guess, for each target."""

    scores: np.ndarray
    guesses: Sequence[str] = field(default=(), repr=False)
    description: str = ""

    @property
    def mean(self) -> float:
        return float(self.scores.mean())


def compare(
    case: str,
    metric: str,
    texts: Texts,
    attacker: Attempt,
    baseline: Attempt,
    control: Attempt,
    *,
    defence: str | None = None,
    defended_case: str | None = None,
    details: Mapping[str, Any] | None = None,
) -> AttackFinding:
    """The attacker and the baseline are paired by target. The control may have other targets."""
    low, high = interval(attacker.scores)
    gain = attacker.mean - baseline.mean
    least_gain, _ = bootstrap_interval(np.subtract(attacker.scores, baseline.scores, dtype=float))
    columns = [texts, attacker.guesses, baseline.guesses, control.guesses]
    examples = tuple(
        Example(*(column[row][:_EXAMPLE_CHARACTERS] if len(column) else "" for column in columns))
        for row in range(min(_EXAMPLES, len(attacker.guesses)))
    )
    return AttackFinding(
        case=case,
        metric=metric,
        defence=defence,
        defended_case=defended_case,
        score=attacker.mean,
        low=low,
        high=high,
        baseline=baseline.mean,
        control=control.mean,
        verdict=judge(gain, least_gain, interval(control.scores)[0] - baseline.mean),
        targets=len(attacker.scores),
        baseline_is=baseline.description,
        control_is=control.description,
        details={name: float(value) for name, value in (details or {}).items()},
        examples=examples,
    )


def judge(gain: float, least_gain: float, least_control_gain: float) -> Verdict:
    """Gains are over the baseline, and the least is the low end of an interval.

    Neither a failed control nor a gain that is merely uncertain gives the all-clear.
    """
    if least_gain > MARGIN:
        return "leaks"
    return "no gain" if gain <= MARGIN < least_control_gain else "inconclusive"


def interval(scores: np.ndarray) -> tuple[float, float]:
    """95%: Wilson's for a proportion, so that 0 out of 20 is still in doubt, else a bootstrap."""
    if not np.isin(scores, (0, 1)).all():
        return bootstrap_interval(scores)
    hits, trials = int(scores.sum()), len(scores)
    return least_proportion(hits, trials), 1 - least_proportion(trials - hits, trials)
