"""Master keys, raw keys from other tools, and the files that hold them."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from Crypto.Cipher import DES3
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from stealth_model._io import KEY_FILE_KINDS, StrPath, atomic_write, check_version
from stealth_model.crypto import _documents
from stealth_model.crypto.schemes import describe_sizes, get_scheme
from stealth_model.errors import StealthError

MASTER_KEY_BYTES = 32
MAX_KEY_FILE_BYTES = 16 * 2**20
SERVER_KEY = "stealth-server-key"
SERVER_PUBLIC_KEY = "stealth-server-public-key"

_VERSION = 2
_Parsed = TypeVar("_Parsed")
_MASTER = "master"  # in a keyring's file, in place of a scheme
_NOT_A_KEY = (
    "This is not a key file, or it is damaged. Give the file that `stealth keygen` wrote "
    "(`read_raw_key` converts another tool's key)."
)


class KeyFile(ABC):
    @abstractmethod
    def to_json(self) -> str:
        """The content of the key file, secret included."""

    def save(self, path: StrPath) -> None:
        """Write the key with mode 0600. An existing file is never overwritten."""
        content = f"{self.to_json()}\n".encode()
        if len(content) > MAX_KEY_FILE_BYTES:
            raise StealthError("A key file has at most 16 MiB. Split the keyring.")
        with atomic_write(path, overwrite=False, private=True) as file:
            file.write(content)


class _SecretKey(KeyFile):
    secret: bytes

    def derive(self, salt: bytes, info: bytes, size: int) -> bytes:
        """HKDF-SHA256. Every use must have an `info` of its own."""
        return HKDF(SHA256(), size, salt, info).derive(self.secret)


@dataclass(frozen=True)
class Key(_SecretKey):
    """A 256-bit master key. It encrypts nothing itself: every message key is derived from it."""

    secret: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.secret) != MASTER_KEY_BYTES:
            raise StealthError("A master key has 32 bytes. Make one with `stealth keygen`.")

    @classmethod
    def generate(cls) -> "Key":
        return cls(secrets.token_bytes(MASTER_KEY_BYTES))

    def to_json(self) -> str:
        return _documents.dump("stealth-key", _VERSION, {"secret": _documents.encode(self.secret)})


@dataclass(frozen=True)
class RawKey(_SecretKey):
    """The key of another tool's ciphertext. It opens one scheme, and never encrypts a text."""

    scheme: str
    secret: bytes = field(repr=False)

    def __post_init__(self) -> None:
        sizes = get_scheme(self.scheme, imported=True).key_sizes
        if len(self.secret) not in sizes:
            raise StealthError(
                f"A key for {self.scheme} has {describe_sizes(sizes)} bytes, not "
                f"{len(self.secret)}. Check the scheme and the key's encoding."
            )
        if self.scheme.startswith("3des") and is_single_des(self.secret):
            raise StealthError("This 3DES key repeats a part, which is single DES. Use another.")

    @cached_property
    def handle(self) -> str:
        """What names this key in an envelope whose id is sealed. A key id may name a person."""
        return self.derive(b"", f"handle/stealth-envelope/3/{self.scheme}".encode(), 16).hex()

    def to_json(self) -> str:
        return _documents.dump("stealth-raw-key", _VERSION, _fields(self))


@dataclass(frozen=True)
class Keyring(KeyFile):
    """Several senders' keys.

    An envelope from `encrypt` finds its master key by its check value. An imported one takes the
    key that its key id names, or else an `unnamed` raw key of its scheme.
    """

    keys: Mapping[str, Key | RawKey] = field(repr=False)
    unnamed: tuple[Key | RawKey, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if not self.keys and not self.unnamed:
            raise StealthError("The keyring is empty. Give at least one key id and its key.")

    @classmethod
    def around(cls, key: "AnyKey") -> "Keyring":
        return key if isinstance(key, Keyring) else cls({}, (key,))

    @classmethod
    def of(cls, *keys: "AnyKey") -> "Keyring":
        """One keyring with all that `keys` hold."""
        named: dict[str, Key | RawKey] = {}
        unnamed: list[Key | RawKey] = []
        for ring in map(cls.around, keys):
            unnamed += ring.unnamed
            if any(named.setdefault(key_id, one) != one for key_id, one in ring.keys.items()):
                raise StealthError(
                    "Two keyrings give one key id to different keys. "
                    "Rename it in one of them, or read each sender's envelopes apart."
                )
        return cls(named, tuple(dict.fromkeys(unnamed)))

    @cached_property
    def masters(self) -> tuple[Key, ...]:
        return tuple(key for key in (*self.keys.values(), *self.unnamed) if isinstance(key, Key))

    @cached_property
    def by_handle(self) -> dict[str, RawKey]:
        keys = (*self.keys.values(), *self.unnamed)
        return {key.handle: key for key in keys if isinstance(key, RawKey)}

    def to_json(self) -> str:
        fields: dict[str, Any] = {"keys": {name: _fields(key) for name, key in self.keys.items()}}
        if self.unnamed:
            fields["unnamed"] = [_fields(key) for key in self.unnamed]
        return _documents.dump("stealth-keyring", _VERSION, fields)


AnyKey = Key | RawKey | Keyring


def is_single_des(secret: bytes) -> bool:
    try:
        DES3.adjust_key_parity(secret)
    except ValueError:
        return True
    return False


def parse_key(content: bytes | str) -> AnyKey:
    """Read the content of a key file."""
    if len(content) > MAX_KEY_FILE_BYTES:
        raise StealthError("A key file has at most 16 MiB. Check the path, or split the keyring.")
    document = _documents.parse(content)
    kind = document.get("format") if document else None
    if kind in (SERVER_KEY, SERVER_PUBLIC_KEY):
        raise StealthError(
            "This is a server's key, which only `stealth serve` and `stealth send` take. "
            "Give a master key from `stealth keygen`."
        )
    if document is None or kind not in KEY_FILE_KINDS:
        raise StealthError(_NOT_A_KEY)
    check_version(document.get("version"), _VERSION, "The key file")
    try:
        if kind == "stealth-key":
            return Key(_documents.decode(document["secret"]))
        if kind == "stealth-raw-key":
            return _raw_key(document)
        named = {key_id: _ring_key(key) for key_id, key in document["keys"].items()}
        return Keyring(named, tuple(map(_ring_key, document.get("unnamed", ()))))
    except (AttributeError, KeyError, TypeError, ValueError, StealthError):
        raise StealthError(_NOT_A_KEY) from None


def load_key(path: StrPath, *more: StrPath) -> AnyKey:
    """Read a key file. Several make one keyring, which opens each sender's envelopes."""
    if more:
        return Keyring.of(*map(load_key, (path, *more)))
    return read_key_file(path, parse_key)


def read_key_file(path: StrPath, parse: Callable[[bytes], _Parsed]) -> _Parsed:
    try:
        with Path(path).open("rb") as file:
            return parse(file.read(MAX_KEY_FILE_BYTES + 1))
    except OSError as error:
        # The name is left out: a key given in place of its file's name must not reach a log.
        raise StealthError(
            f"Cannot read the key file: {error.strerror}. "
            "Check its path, or make one with `stealth keygen`."
        ) from None
    except StealthError as error:
        raise StealthError(f"{path}: {error}") from None


def _fields(key: Key | RawKey) -> dict[str, str]:
    scheme = key.scheme if isinstance(key, RawKey) else _MASTER
    return {"scheme": scheme, "secret": _documents.encode(key.secret)}


def _ring_key(fields: dict[str, Any]) -> Key | RawKey:
    is_master = fields["scheme"] == _MASTER
    return Key(_documents.decode(fields["secret"])) if is_master else _raw_key(fields)


def _raw_key(fields: dict[str, Any]) -> RawKey:
    return RawKey(fields["scheme"], _documents.decode(fields["secret"]))
