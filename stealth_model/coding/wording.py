"""What each billable code asserts, as weighted words, for telling it from its category's others.

A code gains for each of its words that a mention has, and loses for each that the mention lacks.
So a bare "migraine" gets the code that asserts least.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    re.findall(
        r"\w+",
        """an and as at by due for from his her in my nos nec of on or s side sided the to
        unspecified site elsewhere classified part level region type organism cause""",
    )
)
QUALIFIERS = frozenset(
    re.findall(
        r"\w+",
        """mild moderate severe slight minimal marked significant large small worsening increased
        intermittent occasional constant persistent recurrent progressive ongoing new onset stable
        acute chronic active symptomatic known residual long standing longstanding""",
    )
)
"""A name that is known without these has the same category with them."""
# The guidelines take these for granted where a note is silent.
_DEFAULTS = frozenset(
    re.findall(
        r"\w+",
        """initial encounter closed displaced primary unilateral female native uncomplicated
        essential complication routine applicable adult joint affecting dominant nondominant""",
    )
)
_GAIN, _TERM_GAIN, _QUALIFIER_GAIN = 1.0, 0.7, 2.5
_COST, _ENTRY_COST, _WITHOUT_COST, _OTHER_COST = 1.6, 0.9, 0.1, 0.8
_SITE_COST = 0.3
_DEFAULT_BONUS = 0.25
_NEGATED = "-"


@dataclass(frozen=True)
class Wording:
    code: str
    """Without its seventh character, or that character alone."""
    side: Side | None
    bonus: float
    """For being the list's own default."""
    words: dict[str, tuple[float, float]]
    """Each one's gain and cost. One that is said to be lacking has a minus sign before it."""
    extensions: str = ""
    """The group of its seventh characters, if it needs one."""


@cache
def meaning_of(phrase: str) -> str:
    """The word or phrase that stands for all its synonyms and their plurals."""
    singular = re.sub(r"(?<=\w{2}[^sui])s$", "", re.sub(r"(?<=\w{3})ies$", "y", phrase))
    known = _synonyms()
    return FILLER if phrase in _FILLERS else known.get(phrase) or known.get(singular, singular)


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def bag_of(name: str) -> tuple[str, ...]:
    """Its meanings, in no order of its own. Two names with one bag are one name."""
    bag, skipped = [], 0
    for meaning, length in _phrases(words_of(name)):
        bag += [meaning] * (not skipped and meaning not in (FILLER, WITH))
        skipped = (skipped or length) - 1
    return tuple(sorted(bag))


def spellings(words: set[str]) -> Iterator[tuple[str, str]]:
    """Each way to write one of the code list's `words`, with its meaning."""
    for phrase in sorted({*words, *_synonyms(), *_FILLERS, *QUALIFIERS}):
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


@cache
def side_of(description: str) -> Side | None:
    words = _words(_plain(description))
    sides = [side for side in SIDES if side in words]
    return sides[0] if len(sides) == 1 else None


@cache
def asserted_words(description: str) -> frozenset[str]:
    """Those that a note would have to give."""
    return frozenset(w for w in _words(_plain(description)) if w[0] != _NEGATED) - _DEFAULTS


def _of_leaf(leaf: Stem, words: list[str], shares: dict[str, float], extensions: str) -> Wording:
    """The search has already weighed the words of the entry above it, so those cost less."""
    lineage = list(leaf.lineage())
    entry = next(stem for stem in lineage if len(stem.code) <= len("A00.0"))
    weighed = set(_words(entry.description))
    costs = {w: (1 - shares[w]) * (_ENTRY_COST if w in weighed else _COST) for w in words}
    # In "right ankle and foot", a mention needs only one of the sites.
    if sites := re.search(r"\b(left|right|unspecified) \w+ (and|or) [^,]*$", leaf.description):
        costs |= {
            word: min(costs[word], _SITE_COST) for word in _words(_plain(sites[0])) if word in costs
        }
    terms = [term for stem in lineage if len(stem.code) > CATEGORY_LENGTH for term in stem.terms]
    hints = [w for text in (leaf.description, *terms) for w in _words(text) if w not in SIDES]
    own = _wording(leaf.code, words, costs, hints)
    defaults = leaf.description.lower().count("unspecified") + any("NOS" in t for t in leaf.terms)
    return replace(own, bonus=_DEFAULT_BONUS * min(defaults, 2), extensions=extensions)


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
    weights = {w: (_QUALIFIER_GAIN if w in QUALIFIERS else _GAIN, cost(w)) for w in asserted}
    weights |= {word: (_TERM_GAIN, 0) for word in hints or () if word not in weights}
    # A mention that has what the code says is lacking speaks against it.
    denied = [word[1:] for word in asserted if word.startswith(_NEGATED)]
    against = {word: (-_GAIN, 0.0) for word in denied if word not in weights}
    kept = dict([*against.items(), *weights.items()][:MOST_WORDS])
    return Wording(code, side, 0, kept)


def _plain(description: str) -> str:
    """Words in brackets are optional, or are other names."""
    return re.sub(r"\(.*?\)|\[.*?\]", " ", description)


@cache
def _words(text: str) -> list[str]:
    """Its meanings, once each, with those of the words inside a phrase."""
    found = []
    for clause in text.replace("not elsewhere classified", "").split(","):
        sign = ""
        for word, _ in _phrases(words_of(clause)):
            if word in (WITH, WITHOUT):
                sign = _NEGATED if word == WITHOUT else ""
            elif word:
                found.append(word if word in SIDES else sign + word)
    return list(dict.fromkeys(found))


def _phrases(words: list[str]) -> Iterator[tuple[str, int]]:
    """As in a mention, the meaning and the length of the longest phrase at each word."""
    for at in range(len(words)):
        phrases = (" ".join(words[at : at + size]) for size in (3, 2))
        phrase = next(
            (one for one in phrases if one.removesuffix("s") in _synonyms() or one in _synonyms()),
            words[at],
        )
        yield meaning_of(phrase), phrase.count(" ") + 1


@cache
def _synonyms() -> dict[str, str]:
    lines = (line.split(", ") for line in SYNONYMS.splitlines() if not line.startswith("#"))
    return {phrase: phrases[0] for phrases in lines for phrase in phrases}
