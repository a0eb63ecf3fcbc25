"""Envelope and key to ciphertext and keystream, which is all that the encoder is given."""

from contextlib import suppress
from dataclasses import dataclass, field
from hmac import compare_digest

from stealth_model.crypto import ciphers
from stealth_model.crypto.ciphers import DAMAGED, Variant
from stealth_model.crypto.derivation import Header
from stealth_model.crypto.envelope import CHECK_BYTES, Envelope, check_shape
from stealth_model.crypto.keys import AnyKey, Key, Keyring, RawKey
from stealth_model.crypto.padding import MAX_TEXT_BYTES, padded_size
from stealth_model.crypto.schemes import IMPORT_SCHEMES, SCHEMES
from stealth_model.crypto.sealed_ids import open_associated, open_id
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

    id: str = field(repr=False)
    padded: bool
    variants: tuple[Keyed, ...] = field(repr=False)

    def wipe(self) -> None:
        """Zero the keystreams. Python gives no way to do the same to the keys."""
        for variant in self.variants:
            ciphers.wipe(variant.keystream)


def unlock(envelope: Envelope, key: AnyKey, *, max_bytes: int = MAX_TEXT_BYTES) -> Unlocked:
    """Check the key and every variant, and expand each message key into its keystream."""
    check_shape(envelope)
    scheme = IMPORT_SCHEMES[envelope.scheme]
    limit = padded_size(max_bytes) if envelope.padded else max_bytes
    _check_size(max(len(v.ciphertext) for v in envelope.variants) - scheme.block_bytes, limit)
    ring = Keyring.around(key)
    keyed = (_under_raw_key if envelope.imported else _under_master_key)(envelope, ring)
    size = len(keyed[0].ciphertext)
    _check_size(size, limit)
    expected = padded_size(size) if envelope.padded else size
    if any(len(variant.ciphertext) != expected for variant in keyed):
        raise StealthError(DAMAGED)
    return Unlocked(open_id(envelope, ring) or "", envelope.padded, keyed)


def _keyed(envelope: Envelope, secrets: list[bytes], associated: bytes | None) -> tuple[Keyed, ...]:
    scheme = IMPORT_SCHEMES[envelope.scheme]
    return tuple(
        Keyed.of(variant, ciphers.checked_keystream(scheme, secret, variant, associated), secret)
        for variant, secret in zip(envelope.variants, secrets, strict=True)
    )


def _under_master_key(envelope: Envelope, ring: Keyring) -> tuple[Keyed, ...]:
    if not ring.masters:
        raise StealthError(
            "Wrong key: this envelope needs the master key that encrypted it, not a raw key. "
            "Give that key's own file."
        )
    count, row_id = len(envelope.variants), envelope.sealed_id or envelope.id or ""
    header = Header(row_id, SCHEMES[envelope.scheme], count, envelope.padded, envelope.salt)
    for key in ring.masters:
        if compare_digest(header.key_check(key), envelope.check[: CHECK_BYTES // 2]):
            break
    else:
        raise StealthError("Wrong key for this envelope. Use the key file that encrypted it.")
    if not compare_digest(header.header_check(key), envelope.check[CHECK_BYTES // 2 :]):
        raise StealthError(
            "The envelope's id, scheme, padding or variants were changed after it was encrypted. "
            "Use the original."
        )
    secrets = [header.message_key(key, variant) for variant in range(count)]
    return _keyed(envelope, secrets, header.associated)


def _under_raw_key(envelope: Envelope, ring: Keyring) -> tuple[Keyed, ...]:
    held = [_sealer(envelope, ring)] if envelope.sealed_id else raw_keys(envelope.key_id, ring)
    secrets = [key.secret for key in held if key.scheme == envelope.scheme]
    if not secrets:
        pinned = " or ".join(sorted({key.scheme for key in held}))
        raise StealthError(
            f"Wrong key: it is pinned to {pinned}, and the envelope says {envelope.scheme}. "
            "Use the same scheme for both."
        )
    if len(secrets) > 1 and not IMPORT_SCHEMES[envelope.scheme].authenticated:
        raise StealthError(
            f"Several keys are for {envelope.scheme}, which has no tag to tell the right one. "
            "Give only one, or name them with `read_keyring` and import with `key_id_column`."
        )
    associated = open_associated(envelope, held[0]) if envelope.sealed_id else envelope.associated
    for secret in secrets:
        with suppress(StealthError):
            return _keyed(envelope, [secret], associated)
    raise StealthError(DAMAGED)


def _sealer(envelope: Envelope, ring: Keyring) -> RawKey:
    if key := ring.by_handle.get(envelope.key_id or ""):
        return key
    raise StealthError("Wrong key for this envelope. Use the raw key that it was imported with.")


def raw_keys(key_id: str | None, ring: Keyring) -> list[RawKey]:
    """Those that may open another tool's ciphertext, given the name of its key."""
    named = None if key_id is None else ring.keys.get(key_id)
    if isinstance(named, RawKey):
        return [named]
    if unnamed := [key for key in ring.unnamed if isinstance(key, RawKey)]:
        return unnamed
    if all(isinstance(key, Key) for key in ring.keys.values()):
        raise StealthError(
            "Wrong key: an imported envelope needs the other tool's key, not a master key. "
            "Convert that key with `read_raw_key`."
        )
    if key_id is None:
        raise StealthError(
            "The envelope names no key of the keyring. Import it with `key_id_column`."
        )
    raise StealthError("The keyring lacks this envelope's key id. Add that key to it.")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise StealthError(
            f"The message is over the limit of {limit:,} bytes. Split it, or raise `max_bytes`."
        )
