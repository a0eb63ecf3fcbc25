import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch

from stealth_model.attacks import AuditSample, Settings, decoder, run_attacks
from stealth_model.attacks.ciphertext_only import token_accuracy
from stealth_model.attacks.key_mismatch import flip
from stealth_model.attacks.measurement import Attempt, compare, interval
from stealth_model.attacks.membership import auc, true_positive_rate
from stealth_model.attacks.words import content_words, words_recovered
from stealth_model.encoder import Encoder, EncoderConfig
from stealth_model.errors import StealthError, UsageError


def test_content_words():
    assert content_words("Crohn's disease of the type-2 Disease, 糖尿") == (
        ["crohn", "disease", "type", "2", "糖", "尿"]
    )


def test_a_long_guess_earns_nothing():
    guesses = ["the lung", "lung lung fever", "a1 b1 lung fever"]
    assert words_recovered(["fever of lung"] * 3, guesses).tolist() == [0.5, 1, 0]
    assert token_accuracy(["a b c d"] * 2, ["a c", "x b c d e"]).tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("hits", "control", "verdict"),
    [(60, 100, "leaks"), (10, 100, "no gain"), (10, 11, "inconclusive"), (13, 100, "inconclusive")],
)
def test_verdicts(hits, control, verdict):
    attacker, baseline, control = (Attempt(np.arange(100) < count) for count in (hits, 10, control))
    assert compare("", "", [], attacker, baseline, control).verdict == verdict


def test_no_hits_in_a_few_tries_is_not_certainty():
    assert interval(np.zeros(20)) == pytest.approx((0, 0.161), abs=1e-3)


def test_membership_statistics():
    others = np.arange(200.0)
    assert auc(np.array([49.5, 149.5]), others) == pytest.approx(0.5)
    assert true_positive_rate(np.array([500, 198.5, 190.5, -1]), others) == 0.5


@pytest.mark.parametrize("bits", [1, 7, 128])
def test_flip_changes_exactly_that_many_bits(bits):
    assert int.from_bytes(flip(bytes(16), bits, np.random.default_rng(0))).bit_count() == bits


@torch.no_grad()
def test_a_wide_beam_finds_the_likeliest_text_where_a_greedy_search_does_not(monkeypatch):
    monkeypatch.setattr(decoder, "MAX_WORDS", 2)  # too short for pruning, so the search is exact
    generator = torch.Generator().manual_seed(0)
    network = decoder._Network(features=4, vocabulary=5, layers=1)
    decoder.reseed(network, generator)
    features = 10 * torch.randn(40, 4, generator=generator)

    def likelihood(texts):
        labels = torch.tensor([[*text, 0][:2] for text in texts])
        chances = network.words(network(features, labels[:, :-1])).log_softmax(2)
        return chances.gather(2, labels[..., None]).mean((1, 2))

    possible = [text for size in (1, 2) for text in itertools.permutations(range(1, 5), size)]
    best = torch.stack([likelihood([text] * 40) for text in possible]).amax(0)
    greedy, wide = (likelihood(decoder.beam_search(network, features, beam)) for beam in (1, 64))
    assert torch.allclose(wide, best, atol=1e-4)
    assert (greedy < best - 1e-2).any()


def test_the_papers_decoder_has_six_layers(audited):
    settings = Settings(layers=6, beam=4, epochs=1)
    texts, vectors = audited.texts[:40], audited.embeddings[:40]
    attacker = decoder.Decoder(texts, vectors, audited.model_words, settings, seed=0)
    assert len(attacker._network.layers) == 6
    assert all(attacker.write(vectors[:3]))


def test_no_target_is_known_in_any_spelling(phrases, tiny_encoder):
    sample = AuditSample(
        [*phrases, *(f" {t.upper()}" for t in phrases), "?!", "of the"], tiny_encoder
    )
    assert sorted(sample.texts) == sorted(phrases)
    assert sorted([*sample.known, *sample.held_out]) == list(range(len(phrases)))


def test_given_vectors_follow_their_texts_and_nothing_is_embedded(phrases, tiny_encoder):
    vectors = np.arange(len(phrases))[:, None] * np.ones(tiny_encoder.space.dim)
    sample = AuditSample(phrases, tiny_encoder, vectors=vectors, limit=100, seed=3)
    assert sample.embeddings[:, 0].tolist() == [phrases.index(text) for text in sample.texts]
    with pytest.raises(StealthError, match="Give one each"):
        AuditSample(phrases, tiny_encoder, vectors=vectors[1:])


def test_long_texts_make_a_smaller_default_sample(tiny_encoder):
    texts = [f"note {number:04} ".ljust(1024, "x") for number in range(300)]
    assert len(AuditSample(texts, tiny_encoder).texts) == 256
    assert len(AuditSample(texts, tiny_encoder, limit=300).texts) == 300


@pytest.mark.parametrize("reader", ["bytes", "wire"])
def test_byte_models_and_awkward_texts_give_finite_figures(tiny_space, reader):
    encoder = Encoder(EncoderConfig("byte", reader, 1, 16, 2, 16, variants=2), tiny_space).eval()
    texts = [f"糖尿病 é{n} \ud83d\0" if n % 2 else str(n) for n in range(60)]
    texts += [f"{n} fever " * 60 for n in range(5)]
    names = ["ciphertext-only", "chosen-plaintext", "linkage", "output"]
    report = run_attacks(
        AuditSample(texts, encoder), names, Settings.quick(scheme="aes-cbc", epochs=1)
    )
    assert np.isfinite(report.figures().rows[["score", "low", "baseline", "control"]]).all(
        axis=None
    )


@pytest.mark.parametrize("changes", [{"beam": 0}, {"bits": 129}, {"scheme": "rot13"}])
def test_bad_settings(changes):
    with pytest.raises(UsageError):
        Settings(**changes)


def test_a_bad_setting_is_named_as_an_argument():
    with pytest.raises(UsageError, match=r"`top_k` is 257.*256"):
        Settings.quick(top_k=257)


def test_auditing_envelopes_needs_no_torch():
    code = "import sys, stealth_model.cli.commands.audit; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
