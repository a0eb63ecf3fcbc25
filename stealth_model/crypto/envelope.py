"""The envelope: one encrypted message as one line of JSON."""

import re
from dataclasses import dataclass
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
_HEAD = re.compile(r'\{"format":"stealth-envelope","version":\d+,"id":"(?:[^"\\]|\\.)*"')
_HEAD_SIZE = 16 * MAX_ID_CHARACTERS
_MALFORMED = "The envelope is malformed or cut short ({}). Copy or encrypt it again."


@dataclass(frozen=True, slots=True)
class Envelope:
    """A message from `encrypt` has a salt and a check value. An imported one has neither."""

    id: str
    scheme: str
    variants: tuple[Variant, ...]
    padded: bool = False
    salt: bytes = b""
    check: bytes = b""
    key_id: str | None = None
    associated: bytes | None = None

    @property
    def imported(self) -> bool:
        return not self.salt

    def to_json(self) -> str:
        fields: dict[str, Any] = {"id": self.id, "scheme": self.scheme}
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
        return _documents.dump(_FORMAT, fields, 1 if self.scheme in SCHEMES else 2)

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

    def to_json(self) -> str:
        return _documents.dump(_FORMAT, {"id": self.id, "error": self.error})


def is_valid_id(value: object) -> bool:
    if not isinstance(value, str) or len(value) > MAX_ID_CHARACTERS:
        return False
    return value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)


def refused(row_id: str, error: StealthError) -> BadEnvelope:
    return BadEnvelope(row_id if is_valid_id(row_id) else None, str(error))


def parse_envelope(line: str | bytes) -> Envelope | BadEnvelope:
    document = _documents.parse(line)
    if document is None:
        return BadEnvelope(_id_of_cut_line(line), _MALFORMED.format("it is not a JSON object"))
    if document.get("format") != _FORMAT:
        return BadEnvelope(
            None, "This is not an envelope. Make envelopes with `stealth encrypt` or `import`."
        )
    row_id = document["id"] if is_valid_id(document.get("id")) else None
    try:
        check_version(document.get("version"), _documents.VERSION, "The envelope")
        if isinstance(cause := document.get("error"), str) and cause.isprintable():
            return BadEnvelope(row_id, cause[:500])
        envelope = _from_document(document)
        check_shape(envelope)
    except StealthError as error:
        return BadEnvelope(row_id, str(error))
    except (KeyError, TypeError, ValueError):
        return BadEnvelope(row_id, _MALFORMED.format("a field is missing or unreadable"))
    return envelope


def check_shape(envelope: Envelope) -> None:
    """Refuse whatever the cipher libraries would refuse less clearly."""
    if fault := _fault(envelope):
        raise StealthError(_MALFORMED.format(fault))


def _id_of_cut_line(line: str | bytes) -> str | None:
    start = line[:_HEAD_SIZE]
    found = _HEAD.match(start if isinstance(start, str) else start.decode(errors="replace"))
    head = _documents.parse(found[0] + "}") if found else None
    return head["id"] if head and is_valid_id(head["id"]) else None


def _fault(envelope: Envelope) -> str | None:
    scheme = (IMPORT_SCHEMES if envelope.imported else SCHEMES).get(envelope.scheme)
    if scheme is None:
        return "its scheme is unknown"
    if not is_valid_id(envelope.id) or not (
        envelope.key_id is None or is_valid_id(envelope.key_id)
    ):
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
    row_id, scheme = document["id"], document["scheme"]
    if document.get("imported") is True:
        associated = None if document["associated"] is None else decode(document["associated"])
        return Envelope(row_id, scheme, variants, key_id=document["key_id"], associated=associated)
    padded, salt = document["padded"], decode(document["salt"])
    if not isinstance(padded, bool) or not salt:
        raise ValueError("not a header")
    return Envelope(row_id, scheme, variants, padded, salt, decode(document["check"]))
