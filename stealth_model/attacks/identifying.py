"""Picking a target out of a corpus that holds it."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from stealth_model.attacks.measurement import Attempt
from stealth_model.attacks.words import Texts

LENGTH_ALONE = "a guess among the texts of the same length"


def by_signature(
    observed: Sequence[Hashable],
    expected: Sequence[Hashable],
    texts: Texts,
    targets: Sequence[int] | np.ndarray,
    description: str = "",
) -> Attempt:
    """Guess at random among the `texts` whose `expected` signature is the one `observed`.

    `observed[n]` belongs to `texts[targets[n]]`. The score is the chance of being right.
    """
    sharing = Counter(expected)
    one_of = dict(zip(expected, texts, strict=True))
    scores = [
        (expected[target] == seen) / max(sharing[seen], 1)
        for seen, target in zip(observed, targets, strict=True)
    ]
    return Attempt(np.array(scores), [one_of.get(seen, "") for seen in observed], description)


def by_cosine(
    queries: np.ndarray,
    corpus: np.ndarray,
    texts: np.ndarray,
    truths: np.ndarray,
    description: str = "",
) -> Attempt:
    """Guess the nearest of `texts`, whose vectors are `corpus` [texts, dim]."""
    guesses = np.array([texts[(corpus @ query).argmax()] for query in queries], object)
    return Attempt(guesses == truths, list(guesses), description)
