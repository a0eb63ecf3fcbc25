"""A server's key pair, to which senders seal their requests with HPKE (RFC 9180)."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from stealth_model._io import StrPath, atomic_write, check_version
from stealth_model.crypto import _documents
from stealth_model.crypto.keys import SERVER_KEY, SERVER_PUBLIC_KEY, KeyFile, read_key_file
from stealth_model.errors import StealthError

ENCAPSULATED_BYTES = 32
"""What a sealed message starts with: the sender's one-time X25519 public key."""

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_KEY_BYTES = 32
_VERSION = 1
_MISTAKES = {
    (SERVER_KEY, SERVER_PUBLIC_KEY): "This is the public key. Give the file without .pub.",
    (SERVER_PUBLIC_KEY, SERVER_KEY): (
        "This is the server's secret key, which a sender must not hold. Give its .pub file."
    ),
}


@dataclass(frozen=True)
class ServerPublicKey:
    """What a sender pins. Only the holder of its `ServerKey` can read a request, or answer one."""

    raw: bytes

    @classmethod
    def load(cls, path: StrPath) -> "ServerPublicKey":
        return cls(read_key_file(path, lambda content: _parse(content, SERVER_PUBLIC_KEY)))

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the key's 32 bytes, in hex."""
        return hashlib.sha256(self.raw).hexdigest()

    def seal(self, content: bytes, info: bytes) -> bytes:
        try:
            return _SUITE.encrypt(content, X25519PublicKey.from_public_bytes(self.raw), info)
        except ValueError:  # a point of low order, which would keep nothing secret
            raise StealthError("The server's public key is not valid. Fetch it again.") from None

    def to_json(self) -> str:
        return _documents.dump(SERVER_PUBLIC_KEY, _VERSION, {"x25519": _documents.encode(self.raw)})


@dataclass(frozen=True)
class ServerKey(KeyFile):
    """It opens every request that was ever sealed to its public key."""

    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "ServerKey":
        return cls(X25519PrivateKey.generate().private_bytes_raw())

    @classmethod
    def load(cls, path: StrPath) -> "ServerKey":
        return cls(read_key_file(path, lambda content: _parse(content, SERVER_KEY)))

    @cached_property
    def public(self) -> ServerPublicKey:
        return ServerPublicKey(self._private.public_key().public_bytes_raw())

    def open(self, sealed: bytes, info: bytes) -> bytes | None:
        """The content, or None if it was changed or sealed to another key."""
        try:
            return _SUITE.decrypt(sealed, self._private, info)
        except InvalidTag:
            return None

    def save(self, path: StrPath) -> None:
        """Write the key with mode 0600, and its public key to `path`.pub. Neither overwrites."""
        public = Path(f"{path}.pub")
        if public.exists():
            raise StealthError(f"{public} exists and is never overwritten. Choose another name.")
        super().save(path)
        with atomic_write(public, overwrite=False) as file:
            file.write(f"{self.public.to_json()}\n".encode())

    def to_json(self) -> str:
        return _documents.dump(SERVER_KEY, _VERSION, {"x25519": _documents.encode(self.secret)})

    @cached_property
    def _private(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.secret)


def _parse(content: bytes, kind: str) -> bytes:
    document = _documents.parse(content) or {}
    found = str(document.get("format"))
    if found == kind:
        check_version(document.get("version"), _VERSION, "The key file")
        with suppress(ValueError):
            if len(key := _documents.decode(document.get("x25519"))) == _KEY_BYTES:
                return key
    raise StealthError(
        _MISTAKES.get((kind, found))
        or "This is not a server's key file, or it is damaged. "
        "Give the one that `stealth keygen` wrote with `server=True`."
    )
