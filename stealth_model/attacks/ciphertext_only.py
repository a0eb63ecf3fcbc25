"""A.11: a decoder learns to write texts from ciphertexts and the model's output on them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from stealth_model.attacks.decoder import Decoder, opening
from stealth_model.attacks.measurement import AttackFinding, Attempt, compare
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.attacks.words import Texts, words
from stealth_model.crypto import SCHEMES, Keyed
from stealth_model.crypto.chosen import keyed_unchecked, variant_of
from stealth_model.evaluation.metrics.text import TextScorer

Metric = Callable[[Sequence[str]], np.ndarray]

_LENGTH_STEPS = 32
_BLIND = ("length", "frequency", "random")
_BASELINE = "the best of three guesses from the length alone: decoder, frequent and random words"


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    known, targets = sample.known[: settings.decoder_texts], sample.held_out[: settings.targets]
    scheme, rng = settings.scheme, sample.rng("ciphertext-only")
    right = [message.variants[0] for message in sample.sealed([*known, *targets], scheme)]
    guessed_key = rng.bytes(SCHEMES[scheme].key_bytes)
    wrong = [keyed_unchecked(variant_of(keyed, scheme), scheme, guessed_key) for keyed in right]
    ciphertexts = [variant_of(keyed, scheme).ciphertext for keyed in right]
    lengths, histograms = _length_features(ciphertexts), _histograms(ciphertexts)

    def decode(features: np.ndarray) -> list[str]:
        learnt, hidden = np.split(features, [len(known)])
        decoder = Decoder(sample.texts[known], learnt, sample.model_words, settings, sample.seed)
        return decoder.write(hidden)

    def attack(variants: list[Keyed]) -> list[str]:
        return decode(np.hstack([lengths, histograms, sample.embed_unchecked(variants)]))

    texts = sample.texts[targets]
    truths = [opening(text) for text in texts]
    frequent, random = _naive_guesses(sample.texts[known], ciphertexts, rng)
    written = [attack(wrong), attack(right), decode(lengths), frequent, random]
    scorer = TextScorer(("bleu",))
    metrics: dict[str, Metric] = {
        "token accuracy": lambda guesses: token_accuracy(truths, guesses),
        "BLEU-1": lambda guesses: scorer.score(truths, guesses)["bleu_1"].to_numpy(),
        "similarity": lambda guesses: _similarity(sample, targets, guesses),
    }
    for name, metric in metrics.items():
        attacker, control, *blind = (Attempt(metric(guesses), guesses) for guesses in written)
        details = {f"{kind}_baseline": t.mean for kind, t in zip(_BLIND, blind, strict=True)}
        if name == "BLEU-1":
            details["bleu_4"] = scorer.score(truths, attacker.guesses)["bleu_4"].mean()
            details["control_bleu_4"] = scorer.score(truths, control.guesses)["bleu_4"].mean()
        baseline = replace(max(blind, key=lambda attempt: attempt.mean), description=_BASELINE)
        control = replace(control, description="the same, when the key that it guesses is right")
        yield compare(scheme, name, texts, attacker, baseline, control, details=details)


def token_accuracy(truths: Texts, guesses: Sequence[str]) -> np.ndarray:
    """The share of each truth's words that its guess has in the same place."""
    return np.array(
        [
            sum(a == b for a, b in zip(truth.split(), guess.split(), strict=False))
            / len(truth.split())
            for truth, guess in zip(truths, guesses, strict=True)
        ]
    )


def _similarity(sample: AuditSample, targets: np.ndarray, guesses: Sequence[str]) -> np.ndarray:
    distinct, which = np.unique(guesses, return_inverse=True)
    return (sample.reference(distinct.tolist())[which] * sample.references[targets]).sum(1)


def _naive_guesses(
    known: Texts, ciphertexts: list[bytes], rng: np.random.Generator
) -> tuple[list[str], list[str]]:
    """For the ciphertexts after those of `known`: each place's commonest word, and random words."""
    sentences = [opening(text).split() for text in known]
    columns = [Counter(filter(None, column)) for column in zip_longest(*sentences)]
    commonest = [column.most_common(1)[0][0] for column in columns]
    vocabulary = np.array(sorted(set().union(*columns)), object)
    learnt, hidden = np.split(np.array([*map(len, ciphertexts)]), [len(known)])
    words_per_byte = sum(len(words(text)) for text in known) / learnt.sum()
    sizes = (hidden * words_per_byte).round().astype(int).clip(1, len(columns))
    frequent = [" ".join(commonest[:size]) for size in sizes]
    return frequent, [" ".join(rng.choice(vocabulary, size)) for size in sizes]


def _length_features(ciphertexts: list[bytes]) -> np.ndarray:
    """`[ciphertexts, steps]`: which quantiles of the lengths each one exceeds."""
    sizes = np.array([len(ciphertext) for ciphertext in ciphertexts])
    steps = np.quantile(sizes, np.linspace(0, 1, _LENGTH_STEPS, endpoint=False))
    return (sizes[:, None] > steps).astype(np.float32)


def _histograms(ciphertexts: list[bytes]) -> np.ndarray:
    """`[ciphertexts, 32]`: how often each half of a byte takes each value."""
    rows = []
    for ciphertext in ciphertexts:
        high, low = np.divmod(np.frombuffer(ciphertext, np.uint8), 16)
        rows.append(np.bincount(np.r_[high, low + 16], minlength=32) / len(ciphertext))
    return np.array(rows, np.float32)
