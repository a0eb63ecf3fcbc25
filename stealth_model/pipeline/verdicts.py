"""Status, ties and confidence, by arithmetic alone. The hidden and the open search share them."""

from dataclasses import dataclass

from torch import Tensor

from stealth_model.answers.records import STATUSES
from stealth_model.answers.results import SCORE_DIGITS
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.retrieval import Index
from stealth_model.retrieval.confidence import contest, off_topic_scores
from stealth_model.retrieval.ranking import MOST_TIED, Ranking
from stealth_model.retrieval.search import TIE

_MATCH, _RELATED, _NO_MATCH = map(STATUSES.index, ("match", "related", "no_match"))
_COPY = 0.995  # a row's own text reaches this in any precision


@dataclass(frozen=True, repr=False)
class Verdicts:
    status: Tensor
    """`[queries]` indices into `STATUSES`."""
    confidence: Tensor
    """`[queries]` in hundredths, or 0 for none."""
    tied: Tensor
    """`[queries, depth - 1]` whether each later entry ties with the answer."""
    scores: Tensor
    """`[queries, depth]` in units of the last digit that is shown."""


@dataclass(frozen=True)
class Judge:
    index: Index
    calibration: Calibration | None
    match_level: float
    related_level: float
    rates_no_match: bool = False
    """Whether the calibration was fitted under `related_level` too, and so holds there."""

    def __call__(
        self,
        ranking: Ranking,
        vectors: Tensor,
        unknown: Tensor | float = 0,
        stands: Tensor | bool = True,
    ) -> Verdicts:
        """An unknown piece may stand for anything, so their share comes off a match's score.

        A message has no answer unless it `stands` for one entry.
        """
        scores = (ranking.scores * 10**SCORE_DIGITS).round()
        best, shown, found = (
            ranking.scores[:, 0],
            scores[:, 0] / 10**SCORE_DIGITS,
            ranking.found[:, 0],
        )
        off_topic, usable = off_topic_scores(self.index, vectors), found & stands
        is_match = (shown - unknown >= self.match_level) & usable
        is_related = (shown >= self.related_level) & (best >= off_topic) & usable & ~is_match
        status = _NO_MATCH + (_MATCH - _NO_MATCH) * is_match + (_RELATED - _NO_MATCH) * is_related

        close = (ranking.scores[:, 1:] - ranking.scores[:, :1]).abs() <= TIE
        tied = close & ranking.found[:, 1:] & (is_match | is_related)[:, None]
        tied[:, MOST_TIED:] = False

        confidence = 0 * status
        if self.calibration:
            chances = self.calibration.chances(contest(best, ranking.rival, off_topic))
            settings = self.index.settings
            if settings.related is not None and self.calibration is not settings.calibration:
                # Such a curve was fitted without copies of rows, and a copy has its row's label.
                is_copy = (shown - unknown >= _COPY) & (best - ranking.rival > TIE)
                chances = chances + (1 - chances) * is_copy
            chances = chances * (stands if self.rates_no_match else is_match | is_related)
            # No calibration is finer than a hundredth, or ever certain. More would only leak.
            confidence = (100 * chances).round().long().clamp(1, 99) * found
        return Verdicts(status, confidence, tied, scores.int())
