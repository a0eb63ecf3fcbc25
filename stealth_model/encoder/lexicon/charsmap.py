"""What SentencePiece's precompiled normaliser does, as the tokenizers library runs it.

It takes a grapheme of up to `UNIT_BYTES` whole: if the grapheme begins with a key of the map, all
of it becomes the replacement of the shortest such key. Any other goes character by character.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from stealth_model.encoder.lexicon.symbols import refusal

UNIT_BYTES = 5
WORD_MARK = "\u2581"
JOINER = "\u200d"

# The roles that a character can have in a grapheme (Unicode's annex 29), one bit each.
CONTROL = 1  # nothing joins it
EXTENDING = 2  # it joins what is before it
PREPENDING = 4  # it joins what is after it
PICTURE, IN_PICTURE = 8, 16  # two pictures are joined by `IN_PICTURE* JOINER`
CONSONANT, IN_CONJUNCT, LINKER = 32, 64, 128  # two consonants, by `IN_CONJUNCT+` with a linker
ROLE_BITS = 8

_ACCENT, _VIRAMA = "\u0301", "\u094d"
_LIGATURE, _VOICING, _TRADEMARK, _QA = "\ufb01", "\uff9e", "\u2122", "\u0958"
_NMT_NFKC = dict.fromkeys(["\r", "\n", WORD_MARK], " ")
_NMT_NFKC |= {c: normalize("NFKC", c) for c in (_LIGATURE, _VOICING, _TRADEMARK, _QA)}
_FENCE = "\0"  # a grapheme by itself, which no map changes


@dataclass(frozen=True)
class Charsmap:
    replacements: dict[bytes, str]  # no key begins with another
    roles: dict[int, set[int]]  # the code points that have each role


@functools.cache
def read_charsmap(blob: bytes) -> Charsmap:
    replacements = dict(_shortest_keys(blob))
    if any(replacements.get(key.encode()) != to for key, to in _NMT_NFKC.items()):
        raise refusal("The tokenizer's precompiled map is not SentencePiece's nmt_nfkc")
    return Charsmap(replacements, _probe_roles(blob))


def _probe_roles(blob: bytes) -> dict[int, set[int]]:
    """Asking the library follows its version of Unicode, which is not Python's.

    A key of three bytes loses an accent that follows it, unless something more joins the two.
    """
    from tokenizers.normalizers import Precompiled

    normalise = Precompiled(blob).normalize_str

    def results(pattern: str, points: Iterable[int]) -> Iterator[tuple[int, str]]:
        texts = _FENCE.join(pattern.format(chr(point)) for point in points)
        return zip(points, normalise(texts).split(_FENCE), strict=True)

    def joining(pattern: str, points: Iterable[int]) -> set[int]:
        return {point for point, to in results(pattern + _ACCENT, points) if to.endswith(_ACCENT)}

    # The rest of Unicode is ideographs, private use and unassigned, which have no role.
    every = {*range(1, 0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE1000)}
    after_accent = results(_LIGATURE + _ACCENT + "{}", every)
    extending = {point for point, to in after_accent if to.startswith("fi" + _ACCENT)}
    return {
        CONTROL: {0} | (every - joining("{}" + _VOICING, every)),
        EXTENDING: extending,
        PREPENDING: joining("{}" + _LIGATURE, every),
        PICTURE: joining("{}" + JOINER + _TRADEMARK, every),
        IN_PICTURE: joining(_TRADEMARK + "{}" + JOINER + _TRADEMARK, extending),
        CONSONANT: joining("{}" + _VIRAMA + _QA, every),
        IN_CONJUNCT: joining(_QA + _VIRAMA + "{}" + _QA, extending),
        LINKER: joining(_QA + "{}" + _QA, extending),
    }


def _shortest_keys(blob: bytes) -> Iterator[tuple[bytes, str]]:
    """The map is a size, a double-array trie of that size, and the strings that it points to."""
    size = int.from_bytes(blob[:4], "little")
    units = np.frombuffer(blob, "<u4", size // 4, offset=4).astype(np.int64)
    strings = blob[4 + size :]
    children = np.arange(len(units)) ^ ((units >> 10) << ((units & 0x200) >> 6))
    labels, octets = units & 0x800000FF, np.arange(1, 256)
    pending = [(b"", 0)] if len(units) else []
    while pending:
        key, node = pending.pop()
        if key and units[node] & 0x100:
            start = units[children[node]] & 0x7FFFFFFF
            yield key, strings[start : strings.index(0, start)].decode()
        elif len(key) < UNIT_BYTES:
            found = octets[labels.take(children[node] ^ octets, mode="clip") == octets]
            pending += [(key + bytes([octet]), children[node] ^ octet) for octet in found]
