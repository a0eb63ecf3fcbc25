"""Encryption under keys that anyone can compute, for training, studies and attacks.

Nothing here is secret, and nothing here makes an envelope. `encrypt` does not import this module.
"""

from hashlib import shake_256

from stealth_model.crypto import ciphers
from stealth_model.crypto.ciphers import Variant
from stealth_model.crypto.padding import pad_to_bucket
from stealth_model.crypto.schemes import get_scheme
from stealth_model.crypto.unlocking import Keyed, Unlocked

Seed = int | str


def chosen_key(scheme: str, seed: Seed, step: int, sample: int, variant: int) -> bytes:
    return _expand(get_scheme(scheme).key_bytes, "key", scheme, seed, step, sample, variant)


def seal_chosen(
    data: bytes,
    scheme: str,
    *,
    seed: Seed,
    step: int,
    sample: int,
    variants: int,
    fixed_key: bool = False,
    pad: bool = False,
) -> Unlocked:
    """What `unlock` would return for `data`, under keys and nonces that the arguments determine.

    With `fixed_key`, every step, sample and variant has `chosen_key(scheme, seed, 0, 0, 0)`.
    Nonces still differ.
    """
    cipher = get_scheme(scheme)
    if pad:
        data = pad_to_bucket(data)
    keyed = []
    for variant in range(variants):
        place = (step, sample, variant)
        key = chosen_key(scheme, seed, *((0, 0, 0) if fixed_key else place))
        nonce = _expand(cipher.nonce_bytes, "nonce", scheme, seed, *place)
        sealed = ciphers.seal(cipher, key, nonce, data, None)
        # The text is known here, so this equals the keystream without a second run of the cipher.
        keystream = bytearray(ciphers.xor(data, sealed.ciphertext[: len(data)]))
        keyed.append(Keyed.of(sealed, keystream, key))
    return Unlocked(str(sample), pad, tuple(keyed))


def seal_with(data: bytes, scheme: str, key: bytes, nonce: bytes) -> Variant:
    """Encrypt as a tool that reuses keys or nonces would."""
    return ciphers.seal(get_scheme(scheme), key, nonce, data, None)


def keyed_unchecked(variant: Variant, scheme: str, key: bytes) -> Keyed:
    """What the encoder would get from `variant` under any `key`, if nothing were checked."""
    return Keyed.of(variant, ciphers.unchecked_keystream(get_scheme(scheme), key, variant), key)


def variant_of(keyed: Keyed, scheme: str) -> Variant:
    """Split `keyed.wire` back into its parts."""
    cipher, wire = get_scheme(scheme), keyed.wire
    start, end = cipher.nonce_bytes, len(wire) - cipher.tag_bytes
    return Variant(wire[:start], wire[start:end], wire[end:])


def _expand(size: int, purpose: str, scheme: str, seed: Seed, *place: int) -> bytes:
    # `:d` makes a NumPy integer and a Python one give the same key.
    numbers = "/".join(f"{number:d}" for number in place)
    return shake_256(f"{purpose}/{scheme}/{numbers}/{seed}".encode()).digest(size)
