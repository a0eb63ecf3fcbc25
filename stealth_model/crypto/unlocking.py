"""Envelope and key to ciphertext and keystream, which is all that the encoder is given."""

from dataclasses import dataclass, field
from hmac import compare_digest

from stealth_model.crypto import ciphers
from stealth_model.crypto.ciphers import DAMAGED, Variant
from stealth_model.crypto.derivation import Header
from stealth_model.crypto.envelope import CHECK_BYTES, Envelope, check_shape
from stealth_model.crypto.keys import AnyKey, Key, Keyring, RawKey
from stealth_model.crypto.padding import MAX_TEXT_BYTES, padded_size
from stealth_model.crypto.schemes import SCHEMES
from stealth_model.errors import StealthError


@dataclass(frozen=True, slots=True, repr=False)
class Keyed:
    """One variant. `ciphertext` XOR `keystream` is the UTF-8 text and then any length padding."""

    ciphertext: bytes
    keystream: bytearray
    wire: bytes
    """The nonce, ciphertext and tag as they were sent."""
    key: bytes

    @classmethod
    def of(cls, variant: Variant, keystream: bytearray, key: bytes) -> "Keyed":
        wire = variant.nonce + variant.ciphertext + variant.tag
        return cls(variant.ciphertext[: len(keystream)], keystream, wire, key)


@dataclass(frozen=True, slots=True)
class Unlocked:
    """A message whose key and tags held. It has no plaintext, but is as secret as the plaintext."""

    id: str
    padded: bool
    variants: tuple[Keyed, ...] = field(repr=False)

    def wipe(self) -> None:
        """Zero the keystreams. Python gives no way to do the same to the keys."""
        for variant in self.variants:
            ciphers.wipe(variant.keystream)


def unlock(envelope: Envelope, key: AnyKey, *, max_bytes: int = MAX_TEXT_BYTES) -> Unlocked:
    """Check the key and every variant, and expand each message key into its keystream."""
    check_shape(envelope)
    scheme = SCHEMES[envelope.scheme]
    limit = padded_size(max_bytes) if envelope.padded else max_bytes
    _check_size(max(len(v.ciphertext) for v in envelope.variants) - scheme.block_bytes, limit)
    keys, associated = message_keys(envelope, key)
    keyed = tuple(
        Keyed.of(variant, ciphers.checked_keystream(scheme, secret, variant, associated), secret)
        for variant, secret in zip(envelope.variants, keys, strict=True)
    )
    size = len(keyed[0].ciphertext)
    _check_size(size, limit)
    expected = padded_size(size) if envelope.padded else size
    if any(len(variant.ciphertext) != expected for variant in keyed):
        raise StealthError(DAMAGED)
    return Unlocked(envelope.id, envelope.padded, keyed)


def message_keys(envelope: Envelope, key: AnyKey) -> tuple[list[bytes], bytes | None]:
    """Each variant's key, and the associated data that its tag covers."""
    if envelope.imported:
        return [_raw_key(envelope, key).secret], envelope.associated
    if not isinstance(key, Key):
        raise StealthError(
            "Wrong key: this envelope needs the master key that encrypted it, not a raw key."
        )
    count = len(envelope.variants)
    header = Header(envelope.id, SCHEMES[envelope.scheme], count, envelope.padded, envelope.salt)
    if not compare_digest(header.key_check(key), envelope.check[: CHECK_BYTES // 2]):
        raise StealthError("Wrong key for this envelope. Use the key file that encrypted it.")
    if not compare_digest(header.header_check(key), envelope.check[CHECK_BYTES // 2 :]):
        raise StealthError(
            "The envelope's id, scheme, padding or variants were changed after it was encrypted. "
            "Use the original."
        )
    return [header.message_key(key, variant) for variant in range(count)], header.associated


def _raw_key(envelope: Envelope, key: AnyKey) -> RawKey:
    if isinstance(key, Key):
        raise StealthError(
            "Wrong key: an imported envelope needs the other tool's key, not a master key. "
            "Convert that key with `read_raw_key`."
        )
    if isinstance(key, Keyring):
        if envelope.key_id is None:
            raise StealthError(
                "The envelope names no key of the keyring. Import it with `key_id_column`."
            )
        if envelope.key_id not in key.keys:
            raise StealthError("The keyring lacks this envelope's key id. Add that key to it.")
        key = key.keys[envelope.key_id]
    if key.scheme != envelope.scheme:
        raise StealthError(
            f"Wrong key: it is pinned to {key.scheme}, and the envelope says {envelope.scheme}. "
            "Use the same scheme for both."
        )
    return key


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise StealthError(
            f"The message is over the limit of {limit:,} bytes. Split it, or raise `max_bytes`."
        )
