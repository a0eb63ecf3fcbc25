"""Textbook attacks with an encryption oracle, under reused keys and under per-message keys."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stealth_model.attacks.identifying import LENGTH_ALONE, by_signature
from stealth_model.attacks.measurement import AttackFinding, Attempt, compare
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.crypto import SCHEMES, Key, encrypt
from stealth_model.crypto.chosen import seal_with

Oracle = Callable[[str], bytes]
"""Encrypts for the victim and for the attacker alike."""

FRESH, ONE_KEY, ONE_NONCE = "per-message keys", "reused key", "reused key and nonce"

_BLOCK = 8
_HEAD = 256  # the bytes of each text that a byte-level attack goes for


@dataclass(frozen=True)
class Method:
    name: str
    metric: str
    weak_scheme: str
    """Under a reused key, the method is known to break this one. That is its control."""
    attack: Callable[[Oracle, AuditSample, np.ndarray], tuple[Attempt, Attempt]]
    """Gives the attacker's attempt and the baseline's."""


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    targets, scheme = sample.held_out[: settings.targets], settings.scheme
    truths, rng = sample.texts[targets], sample.rng("chosen-plaintext")
    for method in METHODS:
        weak = method.weak_scheme
        cases = [(scheme, FRESH), (scheme, ONE_KEY)]
        cases += [(scheme, ONE_NONCE)] if SCHEMES[scheme].nonce_bytes else []
        attempts = {
            case: method.attack(oracle(*case, rng), sample, targets)
            for case in dict.fromkeys([*cases, (weak, FRESH), (weak, ONE_KEY)])
        }
        control = replace(
            attempts[weak, ONE_KEY][0], description=f"the same attack on {weak} with a reused key"
        )
        for (name, keys), (attacker, baseline) in attempts.items():
            yield compare(
                f"{method.name}: {name}, {keys}",
                method.metric,
                truths,
                attacker,
                baseline,
                control,
                defence=FRESH if keys == FRESH else None,
                defended_case=None if keys == FRESH else f"{method.name}: {name}, {FRESH}",
            )


def oracle(scheme: str, keys: str, rng: np.random.Generator) -> Oracle:
    """`encrypt` itself, or else a tool that reuses what it should not."""
    if keys == FRESH:
        master = Key.generate()
        return lambda text: encrypt(text, master, scheme=scheme, pad=False).variants[0].ciphertext
    size = SCHEMES[scheme].nonce_bytes
    key, nonce = rng.bytes(SCHEMES[scheme].key_bytes), rng.bytes(size)

    def reusing(text: str) -> bytes:
        used = nonce if keys == ONE_NONCE else rng.bytes(size)
        return seal_with(text.encode(), scheme, key, used).ciphertext

    return reusing


def equal_blocks(
    oracle: Oracle, sample: AuditSample, targets: np.ndarray
) -> tuple[Attempt, Attempt]:
    """Have every candidate encrypted, and pick the one that shares most blocks with the target."""
    candidates = [oracle(text) for text in sample.texts]
    seen = [oracle(text) for text in sample.texts[targets]]
    by_size: dict[int, dict[int, set[bytes]]] = defaultdict(dict)
    for place, ciphertext in enumerate(candidates):
        by_size[len(ciphertext)][place] = set(_blocks(ciphertext))
    scores, guesses = [], []
    for target, ciphertext in zip(targets, seen, strict=True):
        blocks = set(_blocks(ciphertext))
        shared = {place: len(own & blocks) for place, own in by_size[len(ciphertext)].items()}
        most = max(shared.values())
        best = [place for place, count in shared.items() if count == most]
        scores.append((target in best) / len(best))
        guesses.append(sample.texts[best[-1]])
    sizes = [*map(len, seen)], [*map(len, candidates)]
    baseline = by_signature(*sizes, sample.texts, targets, LENGTH_ALONE)
    return Attempt(np.array(scores), guesses), baseline


def repeats(oracle: Oracle, sample: AuditSample, targets: np.ndarray) -> tuple[Attempt, Attempt]:
    """Tell which of two chosen texts was encrypted. One of them says the same thing twice."""
    rng, right = sample.rng("repeats"), []
    for doubled in [True, False] * max(len(targets) // 2, 50):
        first, second = rng.bytes(16).hex(), rng.bytes(16).hex()
        blocks = _blocks(oracle(first + (first if doubled else second)))
        right.append((len(set(blocks)) < len(blocks)) == doubled)
    return Attempt(np.array(right)), Attempt(np.full(len(right), 0.5), description="a coin")


def keystream_reuse(
    oracle: Oracle, sample: AuditSample, targets: np.ndarray
) -> tuple[Attempt, Attempt]:
    """Have zeros encrypted, and take the answer for everyone's keystream."""
    keystream = _head(oracle("\0" * _HEAD))
    return _unmask([oracle(text) for text in sample.texts[targets]], keystream, sample, targets)


def frequencies(
    oracle: Oracle, sample: AuditSample, targets: np.ndarray
) -> tuple[Attempt, Attempt]:
    """For each position, find the mask that makes all ciphertexts' bytes most like text."""
    ciphertexts, values = [oracle(text) for text in sample.texts], np.arange(256)
    counts = np.zeros((_HEAD, 256))
    for octets in map(_head, ciphertexts):
        counts[np.arange(len(octets)), octets] += 1
    usual = _byte_counts(sample)
    likelihood = np.log([usual[value] + 0.1 for value in range(256)])
    masks = (counts @ likelihood[values[:, None] ^ values]).argmax(1).astype(np.uint8)
    return _unmask([ciphertexts[target] for target in targets], masks, sample, targets)


METHODS = (
    Method("equal blocks", "texts identified", "aes-ecb", equal_blocks),
    Method("repeats in a text", "right answers", "aes-ecb", repeats),
    Method("keystream reuse", "bytes recovered", "rc4", keystream_reuse),
    Method("frequencies", "bytes recovered", "xor", frequencies),
)


def _unmask(
    ciphertexts: Sequence[bytes], masks: np.ndarray, sample: AuditSample, targets: np.ndarray
) -> tuple[Attempt, Attempt]:
    truths = [_head(text.encode()) for text in sample.texts[targets]]

    def attempt(guesses: list[np.ndarray], description: str = "") -> Attempt:
        scores = [(g[: len(t)] == t).mean() for g, t in zip(guesses, truths, strict=True)]
        return Attempt(np.array(scores), [_printable(guess) for guess in guesses], description)

    [(commonest, _)] = _byte_counts(sample).most_common(1)
    unmasked = [octets ^ masks[: len(octets)] for octets in map(_head, ciphertexts)]
    constant = [np.full_like(truth, commonest) for truth in truths]
    return attempt(unmasked), attempt(constant, "the commonest byte everywhere")


def _byte_counts(sample: AuditSample) -> Counter[int]:
    return Counter("".join(sample.texts[sample.known]).encode())


def _head(data: bytes) -> np.ndarray:
    return np.frombuffer(data[:_HEAD], np.uint8)


def _blocks(data: bytes) -> list[bytes]:
    return [data[start : start + _BLOCK] for start in range(0, len(data) - _BLOCK + 1, _BLOCK)]


def _printable(octets: np.ndarray) -> str:
    text = octets.tobytes().decode(errors="replace")
    return "".join(character if character.isprintable() else "\ufffd" for character in text)
