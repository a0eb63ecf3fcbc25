"""What a BERT normaliser and pre-tokenizer do to each character, found by asking them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tokenizers.normalizers import NFD, BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

_FENCE = "0"  # folds to itself, nothing else folds to it, and no mark is reordered across it
_CHUNKS = 256


@dataclass(frozen=True)
class Folding:
    dropped: frozenset[str]
    changed: dict[str, str]  # the other characters that do not fold to themselves, except for
    ideographs: dict[str, str]  # those that fold to one character between two spaces
    spaces: frozenset[str]
    punctuation: frozenset[str]


@functools.cache
def probe_folding(
    clean_text: bool, handle_chinese_chars: bool, strip_accents: bool, lowercase: bool
) -> Folding:
    normaliser = BertNormalizer(clean_text, handle_chinese_chars, strip_accents, lowercase)
    dropped, changed, ideographs = set(), {}, {}
    for fenced in _every_character():
        folded = normaliser.normalize_str(fenced)
        if folded != fenced:
            for character, result in zip(fenced[1::2], folded.split(_FENCE)[1:-1], strict=True):
                if not result:
                    dropped.add(character)
                elif len(result) == 3 and result[0] == result[2] == " ":
                    ideographs[character] = result[1]
                elif result != character:
                    changed[character] = result
    return Folding(frozenset(dropped), changed, ideographs, *_spaces_and_punctuation())


@functools.cache
def _spaces_and_punctuation() -> tuple[frozenset[str], frozenset[str]]:
    spaces: set[str] = set()
    punctuation: set[str] = set()
    for fenced in _every_character():
        words = [word for word, _ in BertPreTokenizer().pre_tokenize_str(fenced)]
        if words != [fenced]:
            spaces |= set(fenced).difference(*words)
            punctuation |= {word for word in words if len(word) == 1} - {_FENCE}
    return frozenset(spaces), frozenset(punctuation)


def reorderable(characters: set[str]) -> bool:
    """Whether canonical ordering would swap some two of these characters.

    Accents are stripped after ordering, so only rare spacing marks, such as musical stems, are
    ever seen to move. Unless both of a pair are in the vocabulary, their word is unknown anyway.
    """
    order = NFD().normalize_str
    lowest, highest = "\u0334", "\u0345"  # combining classes 1 and 240
    marks = [c for c in characters if order(c) == c and order(highest + c + lowest)[0] != highest]
    return any(order(first + second) != first + second for first in marks for second in marks)


def _every_character() -> Iterator[str]:
    """All of Unicode in chunks, with a fence on each side of every character."""
    points = np.r_[: ord(_FENCE), ord(_FENCE) + 1 : 0xD800, 0xE000:0x110000]
    for chunk in np.array_split(points, _CHUNKS):
        fenced = np.full(2 * len(chunk) + 1, ord(_FENCE), dtype="<u4")
        fenced[1::2] = chunk
        yield fenced.tobytes().decode("utf-32-le")
