"""The vault's cryptography: its key wraps subject keys, and those seal the records.

Names and record ids are sealed too. Rows are found by keyed hashes of them.
"""

import hmac
import json
import secrets
from dataclasses import dataclass

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stealth_model.crypto import PAD_BYTE, Key
from stealth_model.crypto.padding import pad_to_bucket
from stealth_model.vault.entries import Entry

_LABEL = "stealth-vault/1"
_KEY_BYTES = 32
_NONCE_BYTES = 12
_HANDLE_BYTES = 16
_FLOAT = np.dtype("<f4")


@dataclass(frozen=True)
class Identity:
    """What every seal of one vault is bound to. `space` is an embedding space's fingerprint."""

    vault_id: str
    space: str
    dim: int

    def bound(self, *parts: str) -> bytes:
        return json.dumps([_LABEL, self.vault_id, self.space, self.dim, *parts]).encode()


class SubjectKey:
    """`handle` is random, and is all that ties the subject's records to their key."""

    def __init__(self, identity: Identity, name: str, handle: bytes, key: Key) -> None:
        self.name, self.handle, self.key = name, handle, key
        self._dim = identity.dim
        self._bound = identity.bound("record", name)
        self._cipher_key = key.derive(handle, identity.bound("seal"), _KEY_BYTES)
        self._tag_key = key.derive(handle, identity.bound("record tag"), _KEY_BYTES)

    @classmethod
    def generate(cls, identity: Identity, name: str) -> "SubjectKey":
        return cls(identity, name, secrets.token_bytes(_HANDLE_BYTES), Key.generate())

    def tag(self, record_id: str) -> bytes:
        return hmac.digest(self._tag_key, record_id.encode(), "sha256")

    def seal(self, record_id: str, vector: np.ndarray) -> bytes:
        content = vector.astype(_FLOAT).tobytes() + pad_to_bucket(record_id.encode())
        return _seal(self._cipher_key, content, self._bound + self.tag(record_id))

    def open(self, tag: bytes, sealed: bytes) -> Entry | None:
        """None if the record was changed, or moved from another subject, id or vault."""
        if (content := _open(self._cipher_key, sealed, self._bound + tag)) is None:
            return None
        vector = np.frombuffer(content, _FLOAT, self._dim)
        return Entry(self.name, _unpadded(content[vector.nbytes :]), vector)


class VaultKey:
    def __init__(self, identity: Identity, key: Key) -> None:
        self._identity = identity
        self.check, self._wrapping_key, self._tag_key = (
            key.derive(identity.vault_id.encode(), identity.bound(purpose), _KEY_BYTES)
            for purpose in ("check", "wrap", "subject tag")
        )

    def tag(self, name: str) -> bytes:
        return hmac.digest(self._tag_key, name.encode(), "sha256")

    def wrap(self, subject: SubjectKey) -> tuple[bytes, bytes, bytes]:
        """The subject's row of the key store: tag, handle and wrapped key."""
        tag = self.tag(subject.name)
        content = subject.key.secret + pad_to_bucket(subject.name.encode())
        return tag, subject.handle, _seal(self._wrapping_key, content, tag + subject.handle)

    def unwrap(self, tag: bytes, handle: bytes, wrapped: bytes) -> SubjectKey | None:
        if (content := _open(self._wrapping_key, wrapped, tag + handle)) is None:
            return None
        name = _unpadded(content[_KEY_BYTES:])
        return SubjectKey(self._identity, name, handle, Key(content[:_KEY_BYTES]))


def _seal(key: bytes, content: bytes, associated: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, content, associated)


def _open(key: bytes, sealed: bytes, associated: bytes) -> bytes | None:
    try:
        return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], associated)
    except (InvalidTag, ValueError):
        return None


def _unpadded(padded: bytes) -> str:
    return padded.rstrip(bytes([PAD_BYTE])).decode()
