"""What a BERT normaliser and pre-tokenizer do to each character, found by asking them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from tokenizers.normalizers import NFD, BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

_FENCE = "0"  # folds to itself, nothing else folds to it, and no mark is reordered across it
_CHUNK = 0x2000


@dataclass(frozen=True)
class Folding:
    changed: dict[str, str]  # only the characters that do not fold to themselves
    ideographs: dict[str, str]  # those that fold to one character between two spaces
    spaces: frozenset[str]
    punctuation: frozenset[str]


@functools.cache
def probe_folding(
    clean_text: bool, handle_chinese_chars: bool, strip_accents: bool, lowercase: bool
) -> Folding:
    normaliser = BertNormalizer(clean_text, handle_chinese_chars, strip_accents, lowercase)
    splitter = BertPreTokenizer()
    changed, ideographs = {}, {}
    spaces: set[str] = set()
    punctuation: set[str] = set()
    for characters in _every_character():
        fenced = _FENCE.join(["", *characters, ""])
        folded = normaliser.normalize_str(fenced)
        if folded != fenced:
            for character, result in zip(characters, folded.split(_FENCE)[1:-1], strict=True):
                if len(result) == 3 and result[0] == result[2] == " ":
                    ideographs[character] = result[1]
                elif result != character:
                    changed[character] = result
        words = [word for word, _ in splitter.pre_tokenize_str(fenced)]
        if words != [fenced]:
            spaces |= set(characters).difference(*words)
            punctuation |= {word for word in words if len(word) == 1} - {_FENCE}
    return Folding(changed, ideographs, frozenset(spaces), frozenset(punctuation))


def reorderable(characters: set[str]) -> bool:
    """Whether canonical ordering would swap some two of these characters.

    Accents are stripped after ordering, so only rare spacing marks, such as musical stems, are
    ever seen to move. Unless both of a pair are in the vocabulary, their word is unknown anyway.
    """
    order = NFD().normalize_str
    lowest, highest = "\u0334", "\u0345"  # combining classes 1 and 240
    marks = [c for c in characters if order(c) == c and order(highest + c + lowest)[0] != highest]
    return any(order(first + second) != first + second for first in marks for second in marks)


def _every_character() -> Iterator[list[str]]:
    for start, stop in (0, 0xD800), (0xE000, 0x110000):
        for low in range(start, stop, _CHUNK):
            yield [c for c in map(chr, range(low, min(low + _CHUNK, stop))) if c != _FENCE]
