"""Where pieces stand, against the offsets of the tokenizer itself."""

import random
import re

import pytest

from stealth_model.crypto.padding import padded_size

PARTS = [*"abcABéÉßσΣİ😀zZ#.-¿、中", "abc" * 7, "Fever", *"    \t\n\n\r\xa0\u2028\u3000", "\r\n"]
DROPPED = "\u0301\u200b\xad"
BREAK = re.compile("\r\n|[\r\n\u2028\u2029]")


def expected(reference, text):
    """A piece also takes the dropped characters that follow it, such as an accent."""
    found = reference.encode(text, add_special_tokens=False)
    for at, (start, end) in enumerate(found.offsets):
        end = len(text) - len(text[end:].lstrip(DROPPED))
        yield (
            len(text[:start].encode()),
            len(text[:end].encode()),
            len(BREAK.findall(text[:start])),
            len(re.findall("[A-Z]", text[start:end])),
            at > 0 and found.word_ids[at] == found.word_ids[at - 1],
        )


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("kind", ["uncased", "minilm"])
def test_extents_are_the_tokenizer_s_offsets_in_bytes(request, kind, lookup, padded):
    (lexicon, reference), rng = request.getfixturevalue(kind), random.Random(0)
    reference.no_padding()
    reference.no_truncation()
    texts = ["".join(rng.choices([*PARTS, *DROPPED], k=rng.randint(0, 30))) for _ in range(100)]
    texts += ["a" * 101 + " b", "a" * 64, "No fever\r\nSjögren’s\r\n\r\n- E11.9"]
    plain = [text.encode() for text in texts]
    if padded:
        plain = [data.ljust(padded_size(len(data)), b"\xff") for data in plain]
    keystreams = [rng.randbytes(len(data)) for data in plain]
    hidden = [bytes(map(int.__xor__, *pair)) for pair in zip(plain, keystreams, strict=True)]
    pieces = lexicon.read(hidden, keystreams, [padded] * len(texts), lookup, locate=True)
    found = zip(*(values.tolist() for values in vars(pieces.extents).values()), strict=True)
    for text, slots in zip(texts, pieces.slots, strict=True):
        wanted = list(expected(reference, text))
        wanted += [(0, 0, 0, 0, False)] * (slots - len(wanted))
        assert [next(found) for _ in range(slots)] == wanted, ascii(text)
