"""The slips and liberties of real typing, made afresh each time that a text is seen."""

import random
import string

_SHORTEST_MISTYPED = 6  # a slip in a short word or an abbreviation often spells another


def roughened(text: str, rng: random.Random) -> str:
    """`text` with one typo, or with its words in another order."""
    words = text.split()
    long = [n for n, word in enumerate(words) if len(word) >= _SHORTEST_MISTYPED and word.isalpha()]
    if long and (len(words) == 1 or rng.random() < 0.4):
        place = rng.choice(long)
        words[place] = _mistyped(words[place], rng)
    elif len(words) > 1:
        cut = rng.randrange(1, len(words))
        words = [*words[cut:], rng.choice(["", "", ",", "-"]), *words[:cut]]
    return " ".join(filter(None, words))


def _mistyped(word: str, rng: random.Random) -> str:
    place = rng.randrange(1, len(word) - 1)
    one, two = word[place], word[place + 1]
    slips = [two, two + one, one + one + two, rng.choice(string.ascii_lowercase) + two]
    return word[:place] + rng.choice(slips) + word[place + 2 :]
