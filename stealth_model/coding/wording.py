"""What each billable code asserts, as weighted words, for telling it from its category's others.

A code gains for each of its words that a mention has, and loses for each that the mention lacks.
So a bare "migraine" gets the code that asserts least.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

from stealth_model.coding.code_set import CATEGORY_LENGTH, CodeSet, Stem

Side = Literal["left", "right", "bilateral"]
SIDES: tuple[Side, ...] = ("left", "right", "bilateral")
WITHOUT, WITH, FILLER = "without", "with", ""
MOST_WORDS = 20
SYNONYMS = files(__package__).joinpath("synonyms.txt").read_text()

_FILLERS = frozenset(
    """a an and as at by due for from his her in my nos nec of on or s side sided the to unspecified
    site elsewhere classified part level region type organism cause""".split()
)
# The guidelines take these for granted where a note is silent.
_DEFAULTS = frozenset(
    """initial encounter closed displaced primary unilateral female native uncomplicated essential
    complication routine applicable adult""".split()
)
_GAIN, _TERM_GAIN = 1.0, 0.7
_COST, _ENTRY_COST, _WITHOUT_COST, _OTHER_COST = 1.0, 0.55, 0.1, 0.6
_DEFAULT_BONUS = 0.25
_NEGATED = "-"


@dataclass(frozen=True)
class Wording:
    code: str
    """Without its seventh character, or that character alone."""
    side: Side | None
    base: float
    """Its score for a mention that has none of its words."""
    weights: dict[str, float]
    """What each word adds. One that is said to be lacking has a minus sign before it."""
    extensions: str = ""
    """The group of its seventh characters, if it needs one."""


def meaning_of(phrase: str) -> str:
    """The word or phrase that stands for all its synonyms and their plurals."""
    singular = re.sub(r"(?<=\w{2}[^sui])s$", "", re.sub(r"(?<=\w{3})ies$", "y", phrase))
    known = _synonyms()
    return FILLER if phrase in _FILLERS else known.get(phrase) or known.get(singular, singular)


def spellings(words: set[str]) -> Iterator[tuple[str, str]]:
    """Each way to write one of the code list's `words`, with its meaning."""
    for phrase in sorted({*words, *_synonyms(), *_FILLERS}):
        for form in phrase, f"{phrase}s", meaning_of(phrase):
            if form and meaning_of(form) == meaning_of(phrase):
                yield form, meaning_of(phrase)


def groups(code_set: CodeSet) -> dict[str, list[Wording]]:
    """Each category's leaves under its name, and each set of seventh characters under a number."""
    found: dict[str, list[Wording]] = {}
    numbers: dict[tuple[tuple[str, str], ...], str] = {(): ""}
    for category in (stem for stem in code_set.stems.values() if stem.parent is None):
        leaves = list(category.leaves())
        own = [_words(_plain(leaf.description)) for leaf in leaves]
        shares = {w: n / len(leaves) for w, n in Counter(w for ws in own for w in ws).items()}
        found[category.code] = []
        for leaf, words in zip(leaves, own, strict=True):
            name = numbers.setdefault(tuple(leaf.extensions.items()), f"{len(numbers):03}")
            found[category.code].append(_of_leaf(leaf, words, shares, name))
    for options, name in list(numbers.items())[1:]:
        found[name] = [_wording(c, _words(_plain(text.split("/")[0])), {}) for c, text in options]
    return found


def side_of(description: str) -> Side | None:
    sides = [side for side in SIDES if side in _words(_plain(description))]
    return sides[0] if len(sides) == 1 else None


def _of_leaf(leaf: Stem, words: list[str], shares: dict[str, float], extensions: str) -> Wording:
    """The search has already weighed the words of the entry above it, so those cost less."""
    lineage = list(leaf.lineage())
    entry = next(stem for stem in lineage if len(stem.code) <= len("A00.0"))
    weighed = set(_words(entry.description))
    costs = {w: (1 - shares[w]) * (_ENTRY_COST if w in weighed else _COST) for w in words}
    terms = [term for stem in lineage if len(stem.code) > CATEGORY_LENGTH for term in stem.terms]
    hints = [w for text in (leaf.description, *terms) for w in _words(text) if w not in SIDES]
    own = _wording(leaf.code, words, costs, hints)
    defaults = leaf.description.lower().count("unspecified") + any("NOS" in t for t in leaf.terms)
    base = own.base + _DEFAULT_BONUS * min(defaults, 2)
    return Wording(own.code, own.side, base, own.weights, extensions)


def _wording(
    code: str, words: list[str], costs: dict[str, float], hints: list[str] | None = None
) -> Wording:
    def cost(word: str) -> float:
        if word in _DEFAULTS or word == "specified":
            return 0
        if word.startswith(_NEGATED):
            return _WITHOUT_COST
        return _OTHER_COST if word == "other" else costs.get(word, _COST)

    sides = [word for word in words if word in SIDES]
    side = next((one for one in SIDES if sides == [one]), None)
    asserted = [word for word in words if word != side]
    weights = {word: _GAIN + cost(word) for word in asserted}
    weights |= {word: _TERM_GAIN for word in hints or () if word not in weights}
    # A mention that has what the code says is lacking speaks against it.
    denied = [word[1:] for word in asserted if word.startswith(_NEGATED)]
    against = {word: -_GAIN for word in denied if word not in weights}
    kept = dict([*against.items(), *weights.items()][:MOST_WORDS])
    return Wording(code, side, -sum(map(cost, asserted)), kept)


def _plain(description: str) -> str:
    """Words in brackets are optional, or are other names."""
    return re.sub(r"\(.*?\)|\[.*?\]", " ", description)


@cache
def _words(text: str) -> list[str]:
    """Its meanings, once each. As in a mention, the longest phrase counts at each word."""
    found = []
    for clause in text.lower().replace("not elsewhere classified", "").split(","):
        words, sign = re.findall(r"[^\W_]+", clause), ""
        for at in range(len(words)):
            phrases = (" ".join(words[at : at + size]) for size in (3, 2))
            word = meaning_of(next((p for p in phrases if p in _synonyms()), words[at]))
            if word in (WITH, WITHOUT):
                sign = _NEGATED if word == WITHOUT else ""
            elif word:
                found.append(word if word in SIDES else sign + word)
    return list(dict.fromkeys(found))


@cache
def _synonyms() -> dict[str, str]:
    lines = (line.split(", ") for line in SYNONYMS.splitlines() if not line.startswith("#"))
    return {phrase: phrases[0] for phrases in lines for phrase in phrases}
