"""Under `scan`, the encoder's tensor operations show a text's length and piece count, no more."""

import pytest
import torch

from stealth_kernels import compiled
from stealth_model.crypto import encrypt, unlock
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder import Encoder, load_encoder, preset_config
from stealth_model.encoder.spaces.tuning import LABELS, Tuning, pack
from tests.privacy.tracing import traced

# Equal in bytes and in pieces, and unlike in everything else that the reader has to work out.
PLAIN, EXOTIC = "acute pain of a lung, fevers", "É中\u200b  각😀x, ab LUNG."
PAIRS = {
    "short": (PLAIN, EXOTIC, False),
    "several windows": (f"{PLAIN} " * 12, f"{EXOTIC} " * 12, False),
    "overlong word": ("a" * 101 + " b", "disease" + " " * 90 + "asthma", False),
    "padded, unequal within a bucket": ("fever", "é 中 pain, ab", True),
    "padded, a window left empty": ("a " * 65, "." * 127 + "   ", True),
}
# These also differ in how they normalise: by growing, by shrinking, by composing, or not at all.
UNCHANGED, CHANGED = "left lung kidney a x.y z ab", "e\u0301中\u200b ½ЖЖ😀ﬁ\x01 x."
UNIGRAM_PAIRS = {
    "short": (UNCHANGED, CHANGED, False),
    "several windows": (f"{UNCHANGED} " * 12, f"{CHANGED} " * 12, False),
    "padded, unequal within a bucket": ("fever", "e\u0301 中 ½ ab", True),
    "padded, one outgrows its room": ("a" * 30 + "\ufdfa" * 10, "½" * 15, True),
}


def trace_pair(model, embed, key, first, second, pad=False):
    """Each text is read beside the same companion, under its own fresh keys."""
    traces = []
    for text in first, first, second:  # the first run fills caches
        envelopes = [
            encrypt(text, key, pad=pad, variants=2),
            encrypt("left lung", key, variants=2, pad=False),
        ]
        with traced(model) as trace:
            embed(envelopes)
        traces.append(trace)
    return traces[1:]


def trace_encoder(encoder, lookup, key, *pair):
    def embed(envelopes):
        assert not encoder.embed([unlock(envelope, key) for envelope in envelopes], lookup).errors

    return trace_pair(encoder, embed, key, *pair)


def leaks(one, other):
    """Empty just when the claim holds. The last thing to leave a run is its embeddings."""
    found = {f"secret index or condition in {name}" for name in one.misuses | other.misuses}
    if one.operations != other.operations:
        found.add("operations differ")
    if [t.tolist() for t in one.exits[:-1]] != [t.tolist() for t in other.exits[:-1]]:
        found.add("Python sees different values")
    return found


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_scan_shows_only_sizes(tiny_encoder, key, pair):
    one, other = trace_encoder(tiny_encoder, "scan", key, *pair)
    assert leaks(one, other) == set()
    slots, valid, vectors = one.exits
    assert (slots.shape, valid.tolist()) == ((2,), [True, True])
    assert not torch.allclose(vectors[0], other.exits[-1][0], atol=1e-3)


def test_so_does_the_scan_in_plain_torch(tiny_encoder, key, monkeypatch):
    monkeypatch.setattr(compiled, "library", lambda _: "llvmlite is not installed")
    pair = PAIRS["padded, unequal within a bucket"]
    assert leaks(*trace_encoder(tiny_encoder, "scan", key, *pair)) == set()


@pytest.mark.parametrize("pair", UNIGRAM_PAIRS.values(), ids=UNIGRAM_PAIRS)
def test_so_does_a_unigram_tokenizer(unigram_encoder, key, pair):
    one, other = trace_encoder(unigram_encoder, "scan", key, *pair)
    assert leaks(one, other) == set()
    assert not torch.allclose(one.exits[-1][0], other.exits[-1][0], atol=1e-3)


def test_so_does_a_unigram_tokenizer_in_plain_torch(unigram_encoder, key, monkeypatch):
    monkeypatch.setattr(compiled, "library", lambda _: "llvmlite is not installed")
    assert leaks(*trace_encoder(unigram_encoder, "scan", key, *UNIGRAM_PAIRS["short"])) == set()


def test_so_does_the_byte_model(tiny_space, key):
    encoder = Encoder(preset_config("byte", tiny_space.reference), tiny_space).eval()
    pair = PAIRS["padded, unequal within a bucket"]
    assert leaks(*trace_encoder(encoder, "scan", key, *pair)) == set()


def test_so_does_a_model_that_was_tuned_on_labels(tiny_space, key):
    changes = pack({LABELS: torch.randn(7, tiny_space.dim)})
    space = tiny_space.tuned(Tuning("tuned", tiny_space.fingerprint, changes, 0.05, 0.5))
    one, other = trace_encoder(load_encoder(space=space, device="cpu"), "scan", key, PLAIN, EXOTIC)
    assert leaks(one, other) == set()
    assert any("softmax" in str(operation) for operation in one.operations)


def test_without_padding_the_piece_count_does_show(tiny_encoder, key):
    found = leaks(*trace_encoder(tiny_encoder, "scan", key, "fever", "a b c"))
    assert found == {"operations differ", "Python sees different values"}


def test_the_table_lookup_fails_this_check(tiny_encoder, key):
    found = leaks(*trace_encoder(tiny_encoder, "table", key, PLAIN, EXOTIC))
    assert {"operations differ", "secret index or condition in index_select"} <= found


def test_the_table_lookup_of_a_unigram_tokenizer_fails_it_too(unigram_encoder, key):
    found = leaks(*trace_encoder(unigram_encoder, "table", key, *UNIGRAM_PAIRS["short"]))
    assert {"operations differ", "secret index or condition in index_select"} <= found


def test_decrypt_then_embed_fails_this_check(plaintext_embedder, key):
    def embed(envelopes):
        plaintext_embedder.embed([decrypt(envelope, key) for envelope in envelopes])

    found = leaks(*trace_pair(plaintext_embedder.model, embed, key, PLAIN, EXOTIC))
    assert found & {"operations differ", "secret index or condition in embedding"}
