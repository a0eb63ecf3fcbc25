"""Text to envelope."""

import secrets
from collections.abc import Iterable, Iterator

from stealth_model.crypto import ciphers
from stealth_model.crypto.derivation import Header
from stealth_model.crypto.envelope import (
    MAX_ID_CHARACTERS,
    MAX_VARIANTS,
    SALT_BYTES,
    BadEnvelope,
    Envelope,
    is_valid_id,
)
from stealth_model.crypto.keys import AnyKey, Key
from stealth_model.crypto.padding import MAX_TEXT_BYTES, pad_to_bucket
from stealth_model.crypto.schemes import DEFAULT_SCHEME, get_scheme
from stealth_model.crypto.sealed_ids import refused, seal_id
from stealth_model.data.records import Record
from stealth_model.errors import StealthError, UsageError

# CCM cannot encrypt 16 MiB, and an envelope's line must stay short enough to be read back.
_MAX_ENVELOPE_BYTES = 8 * 2**20


def encrypt(
    text: str,
    key: AnyKey,
    *,
    scheme: str = DEFAULT_SCHEME,
    variants: int = 1,
    pad: bool = True,
    id: str | None = None,
    max_bytes: int = MAX_TEXT_BYTES,
) -> Envelope:
    """Encrypt `text` `variants` times, each under a fresh key and nonce.

    The `id` (random unless given) is sealed; with "", the envelope has none. `pad` blurs the
    text's length to a power of two.
    """
    master = _check_settings(key, scheme, variants)
    row_id = secrets.token_hex(8) if id is None else id
    sealed_id = b"" if row_id == "" else _checked_and_sealed(row_id, master)
    return _encrypt(text, sealed_id, master, scheme, variants, pad, max_bytes)


def encrypt_records(
    records: Iterable[Record],
    key: AnyKey,
    *,
    scheme: str = DEFAULT_SCHEME,
    variants: int = 1,
    pad: bool = True,
    max_bytes: int = MAX_TEXT_BYTES,
) -> Iterator[Envelope | BadEnvelope]:
    """One item a record, its id sealed. One that is refused keeps its place, with the cause."""
    master = _check_settings(key, scheme, variants)
    for record in records:
        try:
            sealed_id = _checked_and_sealed(record.id, master)
            yield _encrypt(record.text, sealed_id, master, scheme, variants, pad, max_bytes)
        except StealthError as error:
            yield refused(record.id, error, master)


def _checked_and_sealed(row_id: str, master: Key) -> bytes:
    if not is_valid_id(row_id):
        raise StealthError(
            f"The id is not a text of at most {MAX_ID_CHARACTERS} characters. Choose another id."
        )
    return seal_id(row_id, master)


def _encrypt(
    text: str, sealed_id: bytes, master: Key, scheme: str, variants: int, pad: bool, max_bytes: int
) -> Envelope:
    data = utf8(text)
    if len(data) > max_bytes:
        raise StealthError(
            f"The text is over the limit of {max_bytes:,} bytes. Split it, or raise `max_bytes`."
        )
    if pad:
        data = pad_to_bucket(data)
    if len(data) * variants > _MAX_ENVELOPE_BYTES:
        raise StealthError("An envelope holds at most 8 MiB in all its variants. Split the text.")
    cipher = get_scheme(scheme)
    header = Header(sealed_id or "", cipher, variants, bool(pad), secrets.token_bytes(SALT_BYTES))
    sealed = tuple(
        ciphers.seal(
            cipher,
            header.message_key(master, variant),
            secrets.token_bytes(cipher.nonce_bytes),
            data,
            header.associated,
        )
        for variant in range(variants)
    )
    check = header.key_check(master) + header.header_check(master)
    clear_id = None if sealed_id else ""
    return Envelope(
        clear_id, scheme, sealed, header.padded, header.salt, check, sealed_id=sealed_id
    )


def _check_settings(key: AnyKey, scheme: str, variants: int) -> Key:
    get_scheme(scheme)
    if not 1 <= variants <= MAX_VARIANTS:
        raise UsageError(f"There cannot be {variants} variants. Choose 1 to {MAX_VARIANTS}.")
    if not isinstance(key, Key):
        raise StealthError(
            "Only a master key encrypts; raw keys and keyrings only open envelopes. "
            "Make one with `stealth keygen`."
        )
    return key


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise StealthError(
            "The text holds half of a surrogate pair, which is not Unicode. Mend its source."
        ) from None
