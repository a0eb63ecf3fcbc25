"""Both lookups give exactly a Unigram tokenizer's pieces."""

import json
import random
import unicodedata

from stealth_kernels import compiled
from tests.lexicon.unigram import CHANGED, COMPOSED, LETTERS
from tests.lexicon.wordpiece import ODDITIES, as_lists, assert_agrees, expected_pieces, read

ACCENTS = "".join(map(chr, range(0x300, 0x370)))
# Whatever holds a grapheme together: joiners, viramas, vowel signs, prefixes, jamo and flags.
JOINING = "\u200d\u200c\ufe0f\u094d\u093c\u093e\u0e33\uff9e\u0600\u0d4e\u1100\u1161🇵\U0001f3fd"
CORNERS = [
    *("", " ", "  a  b  ", "\x01", "\x01 ", "a\x01b", "\x00", "a\x85b\x85", "a\r\nb", "▁a▁▁b▁"),
    *("<s>a</s> <unk><unk>\u0378<unk> <mask>", "\u0378\u0378 \u0378a\u0378", "ЖЯ ЯЖ aЯЖ"),
    *("\u0301", "e", "\u0301a", "\u0600", "ª\u0301", "\n\u0301", "\xa0\u0301", " \u0340\u0301"),
    *("e\u0301 e\u0301\u0301 e\u0301\u0301\u0301 a\u0323\u0302 u\u0308\u0304", "ｶ\uff9e か\u3099"),
    *(
        "™\u0301 😀\u200d™\u0301 😀\u0301\u200d™\u0301 😀\u200d\u200d™\u0301 a\u200d™\u0301",
        "😀\u200d",
    ),
    *("™\u0301", "\u0958\u0301 क\u094d\u0958\u0301 क\u093c\u0958\u0301 a\u094d\u0958\u0301"),
    *("\u0600e\u0301 \u0600\n\u0340\u0301", "\ufdfa", "\ufdfb", "½" * 40, "\u3316" * 40, "น้ำ"),
    *("a" * size for size in (2, 3, 4, 5, 15, 16, 17, 33, 130)),
]


def arbitrary_texts(count, seed):
    """Characters from all of Unicode among the awkward ones. A third are decomposed."""
    rng = random.Random(seed)
    ends = (0x80, 0x800, 0xD800, 0x20000, 0x110000)
    anywhere = [chr(rng.randrange(end)) for end in ends for _ in range(count)]
    anywhere = [c for c in anywhere if unicodedata.category(c) != "Cs"]
    changed = CHANGED.replace("\ufdfa", "")
    pools = ["abc ", "a", ".0", LETTERS, changed, COMPOSED, ACCENTS, JOINING, ODDITIES, anywhere]
    for number in range(count):
        some = rng.sample(pools, rng.randint(1, 4))
        text = "".join(rng.choice(rng.choice(some)) for _ in range(rng.randint(0, 30)))
        yield text if number % 3 else unicodedata.normalize("NFD", text)


def test_corners_and_arbitrary_unicode(any_unigram, lookup):
    assert_agrees(any_unigram, [*CORNERS, *arbitrary_texts(2000, seed=0)], lookup)


def test_a_text_read_alone(tiny_unigram, lookup):
    for text in CORNERS:
        assert_agrees(tiny_unigram, [text], lookup)


def test_every_character_of_the_first_two_planes(multilingual):
    """Each comes before and after a character that would take an accent."""
    points = [*range(0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE0200)]
    words = [f"e{chr(point)}ª\u0301" for point in points]
    texts = ["".join(words[start : start + 100]) for start in range(0, len(words), 100)]
    assert_agrees(multilingual, texts, "table")


def test_real_text(multilingual, shared_data, lookup):
    with (shared_data / "eval" / "multilingual.jsonl").open(encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    decomposed = [unicodedata.normalize("NFD", text) for text in texts]
    assert_agrees(multilingual, list(dict.fromkeys(texts + decomposed)), lookup)


def test_a_word_of_8_kib_among_short_texts(tiny_unigram, lookup):
    word = "".join(random.Random(0).choices("aabc", k=1 << 13))
    assert_agrees(tiny_unigram, ["ab", word, "", "c."], lookup)


def test_the_scan_needs_no_compiled_code(tiny_unigram, monkeypatch):
    monkeypatch.setattr(compiled, "library", lambda _: "llvmlite is not installed")
    assert_agrees(tiny_unigram, [*CORNERS, *arbitrary_texts(50, seed=1)], "scan")


def test_what_outgrows_its_room_is_one_unknown_piece(any_unigram, lookup):
    """The one difference from the library. Two of these make 36 symbols, and 24 have room."""
    lexicon, reference = any_unigram
    crowded = "\ufdfa" * 2
    kept = reference.normalizer.normalize_str(crowded)[:23] + "\u0378"
    pieces = read(lexicon, [crowded, "ab"], lookup)
    assert as_lists(pieces) == expected_pieces(reference, [kept, "ab"])


def test_padding_and_damage_stay_within_their_text(spaced_unigram, lookup):
    lexicon, reference = spaced_unigram
    contents = [b"ab \xff\xff", b"e\xcc", b"\x81", b"\xff", b"e\xff", "\u0301"]
    pieces = read(lexicon, contents, lookup, [True] * 5 + [False])
    assert pieces.valid == [True, False, False, True, True, True]
    assert pieces.slots[:5] == [16, 0, 0, 0, 16]
    found = [ids[:count] for ids, count in zip(as_lists(pieces), pieces.counts, strict=True)]
    assert found == expected_pieces(reference, ["ab ", "", "", "", "e", "\u0301"])
