"""The envelope: one encrypted message as one line of JSON."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from stealth_model._io import check_version
from stealth_model.crypto import _documents
from stealth_model.crypto._documents import decode, encode
from stealth_model.crypto.ciphers import Variant
from stealth_model.crypto.schemes import IMPORT_SCHEMES, SCHEMES
from stealth_model.errors import StealthError

MAX_VARIANTS = 16
MAX_ID_CHARACTERS = 1024
SALT_BYTES = 16
CHECK_BYTES = 16

_FORMAT = "stealth-envelope"
_VERSION = 3
_HEAD = re.compile(
    r'\{"format":"stealth-envelope","version":\d+,'
    r'(?:"id":"(?:[^"\\]|\\.)*"|"sealed_id":"[^"]*"(?:,"key_id":"\w*")?)'
)
_HEAD_SIZE = 16 * MAX_ID_CHARACTERS
_MALFORMED = "The envelope is malformed or cut short ({}). Copy or encrypt it again."


@dataclass(frozen=True, slots=True)
class Envelope:
    """A message from `encrypt` has a salt and a check value. An imported one has neither.

    `id` is None where the id is sealed, and `open_id` then gives it to the key's holder.
    """

    id: str | None
    scheme: str
    variants: tuple[Variant, ...]
    padded: bool = False
    salt: bytes = b""
    check: bytes = b""
    key_id: str | None = None
    associated: bytes | None = None
    sealed_id: bytes = b""

    @property
    def imported(self) -> bool:
        return not self.salt

    def to_json(self) -> str:
        fields: dict[str, Any] = _id_fields(self) | {"scheme": self.scheme}
        if self.imported:
            associated = None if self.associated is None else encode(self.associated)
            fields |= {"imported": True, "key_id": self.key_id, "associated": associated}
        else:
            fields |= {"padded": self.padded, "salt": encode(self.salt)}
            fields |= {"check": encode(self.check)}
        fields["variants"] = [
            {"nonce": encode(v.nonce), "ciphertext": encode(v.ciphertext), "tag": encode(v.tag)}
            for v in self.variants
        ]
        # Only version 1 derives a check value from a clear id. The service's requests use it.
        return _documents.dump(_FORMAT, 1 if self.salt and not self.sealed_id else _VERSION, fields)

    @staticmethod
    def from_json(line: str | bytes) -> "Envelope":
        envelope = parse_envelope(line)
        if isinstance(envelope, BadEnvelope):
            raise StealthError(envelope.error)
        return envelope


@dataclass(frozen=True, slots=True)
class BadEnvelope:
    """Keeps the place of a row that could not be encrypted, imported or read."""

    id: str | None
    error: str
    sealed_id: bytes = b""
    key_id: str | None = None

    def to_json(self) -> str:
        return _documents.dump(_FORMAT, _VERSION, _id_fields(self) | {"error": self.error})


def is_valid_id(value: object) -> bool:
    if not isinstance(value, str) or len(value) > MAX_ID_CHARACTERS:
        return False
    return value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)


def parse_envelope(line: str | bytes) -> Envelope | BadEnvelope:
    document = _documents.parse(line)
    if document is None:
        return _bad(_head_of_cut_line(line), _MALFORMED.format("it is not a JSON object"))
    if document.get("format") != _FORMAT:
        return BadEnvelope(
            None, "This is not an envelope. Make envelopes with `stealth encrypt` or `import`."
        )
    try:
        check_version(document.get("version"), _VERSION, "The envelope")
        if isinstance(cause := document.get("error"), str) and cause.isprintable():
            return _bad(document, cause[:500])
        envelope = _from_document(document)
        check_shape(envelope)
    except StealthError as error:
        return _bad(document, str(error))
    except (KeyError, TypeError, ValueError):
        return _bad(document, _MALFORMED.format("a field is missing or unreadable"))
    return envelope


def check_shape(envelope: Envelope) -> None:
    """Refuse whatever the cipher libraries would refuse less clearly."""
    if fault := _fault(envelope):
        raise StealthError(_MALFORMED.format(fault))


def _id_fields(envelope: Envelope | BadEnvelope) -> dict[str, Any]:
    """They come first, so that a line that was cut short still has them."""
    if not envelope.sealed_id:
        return {"id": envelope.id}
    key_id = {"key_id": envelope.key_id} if envelope.key_id else {}
    return {"sealed_id": encode(envelope.sealed_id), **key_id}


def _bad(document: dict[str, Any], error: str) -> BadEnvelope:
    """With whatever `document` still has of its id."""
    row_id, key_id = (
        document[name] if is_valid_id(document.get(name)) else None for name in ("id", "key_id")
    )
    try:
        return BadEnvelope(None, error, decode(document.get("sealed_id")), key_id)
    except ValueError:
        return BadEnvelope(row_id, error)


def _head_of_cut_line(line: str | bytes) -> dict[str, Any]:
    start = line[:_HEAD_SIZE]
    found = _HEAD.match(start if isinstance(start, str) else start.decode(errors="replace"))
    return (_documents.parse(found[0] + "}") if found else None) or {}


def _fault(envelope: Envelope) -> str | None:
    scheme = (IMPORT_SCHEMES if envelope.imported else SCHEMES).get(envelope.scheme)
    if scheme is None:
        return "its scheme is unknown"
    has_one_id = envelope.id is None if envelope.sealed_id else is_valid_id(envelope.id)
    if not has_one_id or not (envelope.key_id is None or is_valid_id(envelope.key_id)):
        return "an id is not a short text"
    if not 1 <= len(envelope.variants) <= (1 if envelope.imported else MAX_VARIANTS):
        return "it has no variant or too many"
    if envelope.imported:
        nonce_sizes, tag_sizes = scheme.nonce_sizes, scheme.tag_sizes
    elif len(envelope.salt) != SALT_BYTES or len(envelope.check) != CHECK_BYTES:
        return "its salt or check value has the wrong size"
    else:
        nonce_sizes, tag_sizes = (scheme.nonce_bytes,), (scheme.tag_bytes,)
    for variant in envelope.variants:
        if len(variant.nonce) not in nonce_sizes or len(variant.tag) not in tag_sizes:
            return f"its nonce or tag does not fit {scheme.name}"
    return None


def _from_document(document: dict[str, Any]) -> Envelope:
    variants = tuple(
        Variant(decode(part["nonce"]), decode(part["ciphertext"]), decode(part["tag"]))
        for part in document["variants"]
    )
    sealed_id = decode(document.get("sealed_id", ""))
    envelope = partial(
        Envelope, document.get("id"), document["scheme"], variants, sealed_id=sealed_id
    )
    if document.get("imported") is True:
        associated = None if document["associated"] is None else decode(document["associated"])
        return envelope(key_id=document["key_id"], associated=associated)
    padded, salt = document["padded"], decode(document["salt"])
    if not isinstance(padded, bool) or not salt:
        raise ValueError("not a header")
    return envelope(padded, salt, decode(document["check"]))
