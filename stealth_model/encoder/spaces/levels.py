"""The least cosines of a `match` and of a `related` answer, which differ from space to space."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

STRAY_TEXTS = (
    "The ferry was late because of fog in the harbour.",
    "How long should bread dough rise in a cold kitchen?",
    "My cousin plays the trombone in a marching band.",
    "Saturn's rings are mostly made of ice.",
    "Who won the chess tournament last spring?",
    "We painted the garden fence green on Sunday.",
    "Is it too early to plant tulips?",
    "The Romans built their roads in straight lines.",
    "an old lighthouse on a rocky island",
    "Why do cats sleep so much?",
    "She finished the marathon in under four hours.",
    "Please bring a folding chair to the picnic.",
    "The second act of the opera drags a little.",
    "volcanic soil",
    "What is the square root of a negative number?",
    "I knitted a scarf for my grandfather.",
    "The committee will vote on the new bridge tomorrow.",
    "Where do swallows go in winter?",
    "rules of cricket",
    "A good carpenter measures twice.",
)
"""On so many subjects that most pairs of one of these and a corpus row are unrelated."""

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

        `match` is judged between texts that were read alike, and lies as far from unrelated towards
        1 as its default does from 0. `related` is halfway from unrelated to identical, or higher
        where the default or the stray texts' best answers call for that.
        """
        asked, held = sample
        identical = (asked * held).sum(1).median()
        scores, scores_alike = (stray @ corpus.T for stray in strays)
        match = float(torch.lerp(scores_alike.median(), torch.ones(()), cls.match))
        related = max(
            float(scores.median() + identical) / 2,
            float(identical) * cls.related,
            float(scores.amax(1).quantile(1 - _STRAYS_ANSWERED)),
        )
        return cls(round(match, _DIGITS), round(min(related, match), _DIGITS))
