"""An index's own level and confidence, from its rows and from off-topic text.

The constants were chosen on Banking77's training set and on model-written FAQs.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stealth_model.data import Record
from stealth_model.data.labels import agree, alternatives
from stealth_model.encoder import Space
from stealth_model.encoder.spaces import off_topic
from stealth_model.encoder.spaces.calibration import MIN_EACH, Calibration
from stealth_model.retrieval import storage
from stealth_model.retrieval.labelled import answer_of
from stealth_model.retrieval.manifest import IndexSettings
from stealth_model.retrieval.search import Searcher

_OFF_TOPIC_BELOW, _COURTESIES_BELOW = 0.93, 0.95
_TOWARDS_ROWS = 0.25  # of the way from the off-topic texts to how near the rows are to each other
_LOWEST = 0.45  # of the way from an unrelated text to the space's level; few rows draw no strays
_LOWEST_TUNED = 0.85  # a model that learnt the off-topic texts scores them lower than new ones
_RIGHT_ANSWERS_LOST = 0.02
_STALE_SHARE = 0.2
_ASKED_ROWS, _DEPTH = 512, 256
_DIGITS = 4


@dataclass(frozen=True)
class Survey:
    """What an index answers to off-topic text, and to each of its rows without that row."""

    vectors: np.ndarray
    row: Callable[[int], Record]
    """The row of each vector."""
    space: Space

    def level(self, right_scores: np.ndarray | None = None) -> float:
        """The least score of an answer. The scores of right answers to real messages may lower it.

        It is never above the space's own level, at which two texts are related in any corpus.
        """
        highest = self.space.levels.related
        foreign = off_topic.foreign(self._strays, self.unrelated, highest)
        floor = float(np.nanquantile(self._strays[foreign], _OFF_TOPIC_BELOW))
        neighbours = [scores[0] for _, scores, _ in self._neighbours]
        level = floor + _TOWARDS_ROWS * max(0, np.median(neighbours or floor) - floor)
        if right_scores is not None:
            level = min(level, max(floor, np.quantile(right_scores, _RIGHT_ANSWERS_LOST)))
        # "Goodbye" is near "close my account", and far more common than its share of the texts.
        if len(courtesies := self._strays[foreign & off_topic.IS_COURTESY]):
            level = max(level, float(np.nanquantile(courtesies, _COURTESIES_BELOW)))
        share = _LOWEST_TUNED if self.space.tuning else _LOWEST
        lowest = self.unrelated + share * (highest - self.unrelated)
        return round(float(min(highest, max(level, lowest))), _DIGITS)

    def calibration(self, column: str, level: float) -> Calibration | None:
        """None unless the rows have two labels, and enough of them share theirs with another."""
        answers = [answer_of(self.row(at), column, None) for at in range(len(self.vectors))]
        counts, contests, right = Counter(answers), [], []
        for asked, scores, found in self._neighbours:
            own, first = answers[asked], answers[found[0]]
            if own and counts[own] > 1 and scores[0] >= level:
                rivals = (s for s, at in zip(scores, found, strict=True) if answers[at] != first)
                contests.append((scores[0], next(rivals, -1)))
                right.append(agree(own, first))
        if len(counts) < 2 or len(right) < MIN_EACH:
            return None
        return Calibration.estimate(
            column, None, np.array(contests), np.array(right), self.unrelated
        )

    @cached_property
    def unrelated(self) -> float:
        """The usual score of two texts that have nothing in common."""
        return float(np.nanmedian(self.space.off_topic_vectors @ self.vectors[self._asked].T))

    @cached_property
    def _strays(self) -> np.ndarray:
        return off_topic.best_scores(self.space.off_topic_vectors, self.vectors)

    @cached_property
    def _asked(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.vectors))[:_ASKED_ROWS]

    @cached_property
    def _neighbours(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Some rows, each with the scores and places of its nearest others. A copy is no other."""
        scores, found = Searcher(self.vectors).nearest(self.vectors[self._asked], _DEPTH)
        rows = zip(self._asked, scores, found, scores < self.space.levels.match, strict=True)
        return [(at, near[other], places[other]) for at, near, places, other in rows if other.any()]


def updated(
    settings: IndexSettings, changed: int, rows: int, survey: Callable[[], Survey]
) -> IndexSettings:
    """`settings` for an index of `rows`, of which `changed` were just added or removed."""
    if settings.calibration:
        settings = replace(settings, changed=settings.changed + changed)
        if settings.changed <= _STALE_SHARE * rows:
            return settings
        settings = replace(settings, calibration=None, changed=0)
    return _fitted(settings, survey()) if changed and settings.related is not None else settings


def fitter(settings: IndexSettings, space: Space, held: int, removed: int) -> storage.Fit:
    """For an index that is written with `held` old rows, and has just lost `removed` others."""

    def fit(vectors: np.ndarray, rows: storage.Rows) -> IndexSettings:
        survey = Survey(vectors, rows.__getitem__, space)
        return updated(settings, len(rows) - held + removed, len(rows), lambda: survey)

    return fit


def _fitted(settings: IndexSettings, survey: Survey) -> IndexSettings:
    level, column, calibration = survey.level(), settings.group_by, None
    if column and not _has_learnt(survey, column):
        calibration = survey.calibration(column, level)
    return replace(settings, related=level, estimate=calibration)


def _has_learnt(survey: Survey, column: str) -> bool:
    """Whether the model brings a confidence for these labels, from texts that it never saw."""
    tuning = survey.space.tuning
    learnt = tuning and tuning.calibration
    if not (tuning and learnt) or learnt.corpora or learnt.column != column:
        return False
    known, rows = set(tuning.labels), map(survey.row, range(len(survey.vectors)))
    new = [known.isdisjoint(alternatives(row.fields.get(column, ""))) for row in rows]
    return sum(new) <= _STALE_SHARE * len(new)
