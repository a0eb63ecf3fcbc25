"""Small WordPiece tokenizers whose vocabularies reach the awkward corners of Unicode."""

import itertools
import random

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

LETTERS = "abcABéÉßẞσςΣiİı\u0307\u0301\u1100\u1161\u11a8가각\u0b47\u0b3e\U0001d165\U0001d157😀"
ALONE = "[]#.-¿、中丽"
# Characters that vanish, split, space, reorder or expand, and some that no vocabulary here has.
ODDITIES = (
    " \t\n\r\x00\x0b\x1c\x7f\x85\xa0\xad\u2028\u3000\u200b\u200d\ufeff\ufffd\ue000\u0378\U0010ffff"
    "\u0323\u034f\u0344\u302e\U0001d16d\U0001d15f\U0001d160\u0b4b힣ǅŉﬁ\u212a\u212b≠\u037e\u1fef"
    "国\U0002f800\uf900\U0002b820\U0002b920z!"
)


def vocabulary(prefix="##"):
    rng = random.Random(0)
    stems = [*LETTERS, *map("".join, itertools.product("abc", repeat=2))]
    stems += ["".join(rng.choices(LETTERS, k=rng.randint(2, 4))) for _ in range(150)]
    stems += ["a" * 7, "a" * 8, "a" * 15, "a" * 16 + "b", "abc" * 7, "SEP", "sep"]
    pieces = [start + stem for stem in stems for start in ("", prefix) if rng.random() < 0.9]
    unreachable = ["...", "a-b", "a b", "中中", prefix + "中", prefix + ".", prefix, "b" * 101]
    everything = ["[PAD]", "[UNK]", "[SEP]", "a", prefix + "a", *ALONE, *pieces, *unreachable]
    return list(dict.fromkeys(filter(None, everything)))


def tokenizer(pieces=None, prefix="##", longest_word=100, **normaliser):
    ids = {piece: number for number, piece in enumerate(pieces or vocabulary(prefix))}
    made = Tokenizer(
        models.WordPiece(
            ids, continuing_subword_prefix=prefix, max_input_chars_per_word=longest_word
        )
    )
    made.normalizer = normalizers.BertNormalizer(**normaliser)
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.add_special_tokens(["[PAD]", "[UNK]", "[SEP]"])
    return made


def expected_pieces(reference, texts):
    reference.no_padding()
    reference.no_truncation()
    reference.encode_special_tokens = True  # a literal [SEP] is plain text
    return [found.ids for found in reference.encode_batch_fast(texts, add_special_tokens=False)]


def read(lexicon, contents, lookup, padded=False):
    """Read texts or byte strings from under a random keystream."""
    plain = [text.encode() if isinstance(text, str) else text for text in contents]
    rng = random.Random(1)
    keystreams = [rng.randbytes(len(data)) for data in plain]
    ciphertexts = [
        (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))
        for data, keystream in zip(plain, keystreams, strict=True)
    ]
    flags = [padded] * len(plain) if isinstance(padded, bool) else padded
    return lexicon.read(ciphertexts, keystreams, flags, lookup)


def as_lists(pieces):
    return [ids.tolist() for ids in pieces.ids.split(pieces.slots)]


def assert_agrees(pair, texts, lookup):
    lexicon, reference = pair
    pieces = read(lexicon, texts, lookup)
    expected = expected_pieces(reference, texts)
    for text, found, ids in zip(texts, as_lists(pieces), expected, strict=True):
        assert found == ids, ascii(text)
    assert pieces.counts.tolist() == pieces.slots
    assert pieces.unknown.tolist() == [ids.count(lexicon.layout.unknown_id) for ids in expected]
    assert all(pieces.valid)
