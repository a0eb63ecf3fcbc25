"""Sizes alone: the bytes that an envelope shows, and the piece count that the encoder shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stealth_model.attacks.identifying import by_signature
from stealth_model.attacks.measurement import AttackFinding, Attempt, compare
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.attacks.words import Texts
from stealth_model.crypto import Key, encrypt, unlock

_SMALL_CORPUS = 100


@dataclass(frozen=True)
class Sizes:
    ciphertext: list[int]
    slots: list[int]
    stored: int
    """The bytes of all the envelopes together."""

    def signatures(self, with_pieces: bool) -> list[tuple[int, int]]:
        return [(b, p * with_pieces) for b, p in zip(self.ciphertext, self.slots, strict=True)]


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    """Every text is a target, since the adversary holds the whole corpus.

    The padded cases come first, because they are what `encrypt` does by default.
    """
    texts = sample.texts
    watch = partial(observe, sample, scheme=settings.scheme, pad=False)
    # The attacker works out each text's sizes under a key of its own.
    views = {pad: (watch(texts, pad=pad), watch(texts, pad=pad)) for pad in (True, False)}
    plain, padded = views[False][0], views[True][0]
    cost = {
        "ciphertext_growth": sum(padded.ciphertext) / sum(plain.ciphertext),
        "envelope_growth": padded.stored / plain.stored,
        "piece_growth": sum(padded.slots) / max(sum(plain.slots), 1),
    }
    unlike = list(dict(zip(plain.ciphertext, texts, strict=True)).values())
    control = _identify(unlike, watch(unlike), watch(unlike), False, len(unlike))
    control = Attempt(control.scores, description="the same, where no two texts have one length")

    for size in dict.fromkeys([len(texts), min(len(texts), _SMALL_CORPUS)]):
        blind = Attempt(np.full(len(texts) // size * size, 1 / size), description="a random text")
        for pad, (seen, expected) in views.items():
            for with_pieces in (False, True):
                case = f"{'bytes and pieces' if with_pieces else 'bytes'}, among {size:,}"
                yield compare(
                    f"padded {case}" if pad else case,
                    "texts identified",
                    texts,
                    _identify(texts, seen, expected, with_pieces, size),
                    blind,
                    control,
                    defence="padding" if pad else None,
                    defended_case=None if pad else f"padded {case}",
                    details=cost if pad else None,
                )


def observe(sample: AuditSample, texts: Texts, scheme: str, pad: bool) -> Sizes:
    """Encrypt and read `texts` as the product does, and keep only what that lets show."""
    key = Key.generate()
    envelopes = [encrypt(text, key, scheme=scheme, pad=pad) for text in texts]
    keyed = [unlock(envelope, key).variants[0] for envelope in envelopes]
    pieces = sample.lexicon.read(
        [k.ciphertext for k in keyed], [k.keystream for k in keyed], [pad] * len(keyed), "table"
    )
    sizes = [len(envelope.variants[0].ciphertext) for envelope in envelopes]
    return Sizes(sizes, pieces.slots, sum(len(envelope.to_json()) for envelope in envelopes))


def _identify(texts: Texts, seen: Sizes, expected: Sizes, with_pieces: bool, size: int) -> Attempt:
    """Divide `texts` into corpora of `size`, and look for each text in its own."""
    observed, predicted = seen.signatures(with_pieces), expected.signatures(with_pieces)
    corpora = [slice(start, start + size) for start in range(0, len(texts) - size + 1, size)]
    attempts = [by_signature(observed[c], predicted[c], texts[c], range(size)) for c in corpora]
    return Attempt(np.concatenate([attempt.scores for attempt in attempts]), attempts[0].guesses)
