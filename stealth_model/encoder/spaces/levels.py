"""The least cosines of a `match` and of a `related` answer, which differ from space to space."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stealth_model.encoder.spaces import off_topic

_STRAYS_ANSWERED = 0.02
_DIGITS = 4


@dataclass(frozen=True)
class Levels:
    """The defaults suit the default reference, in which unrelated texts score about 0."""

    match: float = 0.98
    related: float = 0.6

    @classmethod
    def measure(
        cls, strays: tuple[Tensor, Tensor], sample: tuple[Tensor, Tensor], corpus: Tensor
    ) -> Self:
        """From unit vectors `[texts, dim]`. Each pair is read as messages and then as corpus rows.

        `strays` are the off-topic texts.
        `match` is judged between texts that were read alike, and lies as far from unrelated towards
        1 as its default does from 0. `related` is halfway from unrelated to identical, or higher
        where the default or the stray texts' best answers call for that.
        """
        asked, held = sample
        identical = (asked * held).sum(1).median()
        scores, scores_alike = (stray @ corpus.T for stray in strays)
        match = float(torch.lerp(scores_alike.nanmedian(), torch.ones(()), cls.match))
        unrelated, best = float(scores.nanmedian()), scores.amax(1)
        related = max((unrelated + float(identical)) / 2, float(identical) * cls.related)
        foreign = torch.from_numpy(off_topic.foreign(best.numpy(), unrelated, related))
        related = max(related, float(best[foreign].nanquantile(1 - _STRAYS_ANSWERED)))
        return cls(round(match, _DIGITS), round(min(related, match), _DIGITS))
