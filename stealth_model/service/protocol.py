"""Requests and replies as bytes, with no network. docs/service/protocol.md specifies them.

request = Request.of(["high blood pressure"])           # the sender
sent = request.seal(server_key.public)
received = Request.open(sent, [server_key])             # the server
answer = Reply(description, records).seal(received.key, sent)
reply = Reply.open(answer, request.key, sent)           # the sender
"""

import io
import json
import secrets
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stealth_model.answers.records import Asked
from stealth_model.crypto import MAX_TEXT_BYTES, BadEnvelope, Envelope, Key, encrypt
from stealth_model.crypto.envelope import parse_envelope
from stealth_model.crypto.server_keys import ENCAPSULATED_BYTES, ServerKey, ServerPublicKey
from stealth_model.errors import StealthError
from stealth_model.service.refusals import OpenedRefusal, Refusal

VERSION = 1
PATH = "/v1/answers"
MEDIA_TYPE = "application/octet-stream"
SCHEME = "aes-gcm"
TOKEN_BYTES = 128
HEAD_BYTES = 13 + ENCAPSULATED_BYTES
"""The start of a request, which no other request shares. Its reply is bound to it."""

_REQUEST = b"STLQ"
_REPLY_HEADER = b"STLR" + bytes([VERSION])
_HEADER = struct.Struct(">4sB8s")  # magic, version, the start of the key's fingerprint
_SETTINGS = struct.Struct(f">32s{TOKEN_BYTES}sHB")  # key, token, top_k, flags
_LENGTH = struct.Struct(">I")
_SALT_BYTES = 32
_NONCE = bytes(12)  # a reply's key is derived from a fresh salt, and so is used once


@dataclass(frozen=True)
class Request:
    key: Key
    """Made for this request alone. It opens the envelopes, and seals the reply."""
    envelopes: Sequence[Envelope | BadEnvelope] = field(repr=False)
    top_k: int = 5
    asked: Asked = Asked.NOTHING
    token: str = field(default="", repr=False)

    @classmethod
    def of(
        cls, texts: Iterable[str], *, top_k: int = 5, asked: Asked = Asked.NOTHING, token: str = ""
    ) -> "Request":
        """Pad and encrypt `texts` under a fresh key. They have no ids, only their order."""
        key = Key.generate()
        envelopes = [encrypt(text, key, scheme=SCHEME, pad=True, id="") for text in texts]
        return cls(key, envelopes, top_k, asked, token)

    def seal(self, server: ServerPublicKey) -> bytes:
        header = _HEADER.pack(_REQUEST, VERSION, _key_id(server))
        settings = _SETTINGS.pack(self.key.secret, self.token.encode(), self.top_k, self.asked)
        lines = "".join(f"{envelope.to_json()}\n" for envelope in self.envelopes)
        return header + server.seal(settings + lines.encode(), header)

    @classmethod
    def open(
        cls, sealed: bytes, keys: Iterable[ServerKey], max_messages: int | None = None
    ) -> "Request":
        """The messages stay encrypted. One that is not fit to read becomes a `BadEnvelope`."""
        if len(sealed) < HEAD_BYTES or not sealed.startswith(_REQUEST):
            raise Refusal("malformed")
        _, version, key_id = _HEADER.unpack_from(sealed)
        if version != VERSION:
            raise Refusal("unknown_version")
        key = next((key for key in keys if _key_id(key.public) == key_id), None)
        if key is None:
            raise Refusal("unknown_key")
        content = key.open(sealed[_HEADER.size :], sealed[: _HEADER.size])
        if content is None or len(content) < _SETTINGS.size:
            raise Refusal("malformed")
        secret, token, top_k, flags = _SETTINGS.unpack_from(content)
        token = token.rstrip(b"\0").decode("ascii", "replace")
        messages = content.count(b"\n", _SETTINGS.size)
        if max_messages is not None and messages > max_messages:
            raise OpenedRefusal("too_many_messages", token, messages)
        *lines, unended = content[_SETTINGS.size :].split(b"\n")
        if unended or flags > sum(Asked) or not top_k:
            raise OpenedRefusal("malformed", token, messages)
        envelopes = [_envelope(line) for line in lines]
        return cls(Key(secret), envelopes, top_k, Asked(flags), token)


@dataclass(frozen=True)
class Limits:
    """What one server accepts. `max_queue` and `rate` count a message once for each 64 bytes."""

    max_body: int = 256 * 1024
    """The bytes of a request."""
    max_messages: int = 256
    """The messages of a request."""
    max_bytes: int = MAX_TEXT_BYTES
    """The UTF-8 bytes of a message."""
    max_top_k: int = 20
    max_queue: int = 4096
    """The messages that wait or are being answered, past which a sender gets only its share."""
    rate: int = 5000
    """The messages that each sender may send in a second."""


@dataclass(frozen=True)
class Description:
    """What answers a request. Every reply holds it, so that no proxy can misreport it."""

    model: str
    model_fingerprint: str
    index_fingerprint: str
    dtype: str
    columns: list[str]
    """Those of the corpus, besides its ids and texts."""
    calibrated: bool
    """Whether answers have a confidence."""
    findings: bool
    """Whether a request may ask for findings."""
    limits: Limits
    code_set: str | None = None
    """The release of its codes, if a request may ask for those."""

    @property
    def offers(self) -> Asked:
        return Asked.of(findings=self.findings, evidence=self.findings, codes=bool(self.code_set))

    @property
    def fingerprints(self) -> tuple[str, str]:
        return self.model_fingerprint, self.index_fingerprint

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"limits": vars(self.limits)}

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> "Description":
        """Fields that a later server adds are passed over."""
        known = _known(cls, document)
        known["limits"] = Limits(**_known(Limits, document["limits"]))
        return cls(**known)


@dataclass(frozen=True)
class Reply:
    description: Description
    records: Sequence[bytes] = field(repr=False)
    """One for each message, in order. Their sizes do not depend on what they say."""

    def seal(self, key: Key, request: bytes) -> bytes:
        """`request` is the sealed request, of which the first `HEAD_BYTES` are enough."""
        content = join_parts([json.dumps(self.description.to_dict()).encode(), *self.records])
        salt = secrets.token_bytes(_SALT_BYTES)
        sealed = _reply_cipher(key, salt).encrypt(_NONCE, content, request[:HEAD_BYTES])
        return _REPLY_HEADER + salt + sealed

    @classmethod
    def open(cls, sealed: bytes, key: Key, request: bytes) -> "Reply":
        stream = io.BytesIO(sealed)
        header, salt = stream.read(len(_REPLY_HEADER)), stream.read(_SALT_BYTES)
        try:
            if header != _REPLY_HEADER:
                raise InvalidTag
            content = _reply_cipher(key, salt).decrypt(_NONCE, stream.read(), request[:HEAD_BYTES])
        except InvalidTag:
            raise StealthError(
                "The reply was not sealed for this request by the holder of the pinned key. "
                "Check the address, and any proxy on the way."
            ) from None
        description, *records = split_parts(content)
        return cls(Description.from_dict(json.loads(description)), records)


def join_parts(parts: Iterable[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(part)) + part for part in parts)


def split_parts(content: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(content)
    while length := stream.read(_LENGTH.size):
        yield stream.read(int.from_bytes(length))


def request_size(messages: int, padded_bytes: int) -> int:
    """At most how large a request is, if its messages have `padded_bytes` in all."""
    return 256 + 256 * messages + padded_bytes * 4 // 3


def _envelope(line: bytes) -> Envelope | BadEnvelope:
    envelope = parse_envelope(line)
    if not isinstance(envelope, Envelope):
        return BadEnvelope(None, "The message is not an envelope. Mend the client.")
    if (envelope.scheme, envelope.padded, len(envelope.variants)) != (SCHEME, True, 1):
        return BadEnvelope(None, f"The message is not padded {SCHEME}. Mend the client.")
    return envelope


def _key_id(key: ServerPublicKey) -> bytes:
    return bytes.fromhex(key.fingerprint)[:8]


def _reply_cipher(key: Key, salt: bytes) -> AESGCM:
    return AESGCM(key.derive(salt, b"reply/stealth-service/1", 32))


def _known(kind: type, document: dict[str, Any]) -> dict[str, Any]:
    return {one.name: document[one.name] for one in fields(kind) if one.name in document}
