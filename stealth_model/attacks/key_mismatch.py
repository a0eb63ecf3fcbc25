"""A.12: a key that is a few bits off, with the checks in place and with them bypassed."""

from collections.abc import Iterator

import numpy as np

from stealth_model.attacks.identifying import LENGTH_ALONE, by_cosine, by_signature
from stealth_model.attacks.measurement import AttackFinding, compare
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.crypto import SCHEMES, AnyKey, Envelope, Key, RawKey, encrypt, unlock
from stealth_model.crypto.chosen import keyed_unchecked, variant_of
from stealth_model.crypto.ciphers import xor
from stealth_model.errors import StealthError

_FEWEST_TARGETS = 20


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    """The chosen scheme at 1, 2, 4... bits off, and then every other scheme at 1 bit."""
    targets = sample.held_out[: settings.targets]
    fewer = targets[: max(_FEWEST_TARGETS, settings.targets // 5)]
    distances = sorted({min(2**power, settings.bits) for power in range(8)})
    for bits in distances:
        yield _measure(sample, targets if bits == 1 else fewer, settings.scheme, bits)
    for scheme in SCHEMES:
        if scheme != settings.scheme:
            yield _measure(sample, fewer, scheme, 1)


def flip(key: bytes, bits: int, rng: np.random.Generator) -> bytes:
    return xor(key, np.packbits(rng.permutation(8 * len(key)) < bits).tobytes())


def _measure(sample: AuditSample, targets: np.ndarray, scheme: str, bits: int) -> AttackFinding:
    rng, truths = sample.rng(f"key-mismatch {scheme} {bits}"), sample.texts[targets]
    right = [message.variants[0] for message in sample.sealed(targets, scheme)]
    variants = [variant_of(keyed, scheme) for keyed in right]
    near_keys = [flip(keyed.key, bits, rng) for keyed in right]
    wrong = [keyed_unchecked(v, scheme, key) for v, key in zip(variants, near_keys, strict=True)]
    opened = [keyed_unchecked(v, scheme, k.key) for v, k in zip(variants, right, strict=True)]
    found, control = sample.embed_unchecked(wrong), sample.embed_unchecked(opened)

    master = Key(rng.bytes(32))
    own = [
        (encrypt(t, master, scheme=scheme, pad=False), Key(flip(master.secret, bits, rng)))
        for t in truths
    ]
    imported = [Envelope("", scheme, (variant,)) for variant in variants]
    references = sample.references[targets]
    details = {
        "refused": np.mean([_refused(envelope, key) for envelope, key in own]),
        "refused_if_imported": np.mean(
            [_refused(e, RawKey(scheme, key)) for e, key in zip(imported, near_keys, strict=True)]
        ),
        "right_key_refused": np.mean([_refused(envelope, master) for envelope, _ in own]),
        "cosine": (found * references).sum(1).mean(),
        "cosine_to_other_text": (found * np.roll(references, 1, 0)).sum(1).mean(),
        "right_key_cosine": (control * references).sum(1).mean(),
    }
    block = SCHEMES[scheme].block_bytes or 1
    sizes = [len(text.encode()) // block for text in sample.texts]
    return compare(
        f"{scheme}, {bits} bit{'s' * (bits > 1)} off",
        "texts identified",
        truths,
        by_cosine(found, sample.references, sample.texts, truths),
        by_signature([sizes[n] for n in targets], sizes, sample.texts, targets, LENGTH_ALONE),
        by_cosine(control, sample.references, sample.texts, truths, "the same, with the right key"),
        details=details,
    )


def _refused(envelope: Envelope, key: AnyKey) -> bool:
    """By `unlock`, or by the encoder, which reads nothing but UTF-8."""
    try:
        (keyed,) = unlock(envelope, key).variants
        xor(keyed.ciphertext, keyed.keystream).decode()
    except (StealthError, UnicodeDecodeError):
        return True
    return False
