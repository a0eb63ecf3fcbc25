"""Ids that only the key's holder can read. They are sealed with AES-GCM, whatever the scheme."""

import secrets
from dataclasses import replace

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stealth_model._io import digest
from stealth_model.crypto.envelope import SALT_BYTES, BadEnvelope, Envelope, is_valid_id
from stealth_model.crypto.keys import AnyKey, Key, Keyring, RawKey
from stealth_model.crypto.padding import PAD_BYTE, pad_to_bucket
from stealth_model.errors import StealthError

_ID = b"id/stealth-envelope/3"
_ASSOCIATED = b"associated/stealth-envelope/3"
_NONCE = bytes(12)  # each seal's key is derived from a fresh salt, and so is used once


def seal_id(row_id: str, key: Key | RawKey) -> bytes:
    return _seal(key, _ID, row_id.encode())


def open_id(envelope: Envelope | BadEnvelope, key: AnyKey) -> str | None:
    """The id, or None if `key` does not open it. Only `unlock` checks that it is this text's."""
    if not envelope.sealed_id:
        return envelope.id
    ring = Keyring.around(key)
    raw = ring.by_handle.get(envelope.key_id or "")
    for candidate in (raw,) if raw else ring.masters:
        if (content := _open(candidate, _ID, envelope.sealed_id)) is not None:
            return content.decode(errors="replace")
    return None


def refused(row_id: str, error: StealthError, key: Key | RawKey | None) -> BadEnvelope:
    """A refused row keeps its id only if that can be sealed."""
    if key is None or not is_valid_id(row_id):
        return BadEnvelope(None, str(error))
    handle = key.handle if isinstance(key, RawKey) else None
    return BadEnvelope(None, str(error), seal_id(row_id, key), handle)


def seal_import(envelope: Envelope, key: RawKey) -> Envelope:
    """Hide the id, and the associated data and key id, either of which is often the id again.

    Another tool's tag cannot cover our id, so the associated data's seal binds it to the text.
    """
    sealed_id = seal_id(envelope.id or "", key)
    sealed = replace(envelope, id=None, sealed_id=sealed_id, key_id=key.handle)
    # The last byte tells empty data from none, and from the padding.
    content = b"" if envelope.associated is None else envelope.associated + b"\0"
    return replace(sealed, associated=_seal(key, _ASSOCIATED, content, _parts(sealed)))


def open_associated(envelope: Envelope, key: RawKey) -> bytes | None:
    """The associated data that `seal_import` was given."""
    content = _open(key, _ASSOCIATED, envelope.associated or b"", _parts(envelope))
    if content is None:
        raise StealthError("The envelope was changed after it was imported. Import it again.")
    return content[:-1] if content else None


def _parts(envelope: Envelope) -> bytes:
    variants = [[one.nonce, one.ciphertext, one.tag] for one in envelope.variants]
    return digest([envelope.sealed_id, envelope.scheme, variants]).encode()


def _seal(key: Key | RawKey, purpose: bytes, content: bytes, bound: bytes = b"") -> bytes:
    salt = secrets.token_bytes(SALT_BYTES)
    cipher = AESGCM(key.derive(salt, purpose, 32))
    return salt + cipher.encrypt(_NONCE, pad_to_bucket(content), bound)


def _open(key: Key | RawKey, purpose: bytes, sealed: bytes, bound: bytes = b"") -> bytes | None:
    cipher = AESGCM(key.derive(sealed[:SALT_BYTES], purpose, 32))
    try:
        return cipher.decrypt(_NONCE, sealed[SALT_BYTES:], bound).rstrip(bytes([PAD_BYTE]))
    except InvalidTag:
        return None
