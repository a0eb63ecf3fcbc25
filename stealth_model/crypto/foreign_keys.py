"""Raw keys and keyrings, from the files in which other tools keep them."""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from stealth_model.crypto import _documents
from stealth_model.crypto.encodings import Tell, decode, guess_encoding
from stealth_model.crypto.keys import MAX_KEY_FILE_BYTES, Keyring, RawKey
from stealth_model.crypto.schemes import get_scheme
from stealth_model.data.reading import open_table
from stealth_model.data.sources import Source, open_source, peek
from stealth_model.errors import StealthError, UsageError

KEY_ID_COLUMNS = ("key_id", "key id", "keyid", "kid")

KeyEncoding = Literal["auto", "hex", "base64", "text"]

_MAX_RAW_KEY_FILE_BYTES = 8192


def read_raw_key(
    source: Source,
    scheme: str,
    *,
    encoding: KeyEncoding | Literal["binary"] = "auto",
    note: Tell = lambda message: None,
    warn: Tell = warnings.warn,
) -> RawKey:
    """Read a file that holds one key and nothing else. "auto" tells hex, base64 and a JWK apart.

    `note` is told how the key was read, and `warn` if another reading would fit the scheme too.
    Under a scheme with no tag, nothing would show a wrong reading, so that doubt is an error.
    """
    get_scheme(scheme, imported=True)
    # The name is left out of errors, in case it is the key itself.
    with open_source(source, "the raw key") as (stream, name):
        content, _ = peek(stream, _MAX_RAW_KEY_FILE_BYTES + 1, name)
    if len(content) > _MAX_RAW_KEY_FILE_BYTES:
        raise StealthError("The file is too long to be one key. For a table, use `read_keyring`.")
    readings: list[str]
    if encoding == "binary":
        key, readings = RawKey(scheme, content), ["binary"]
    else:
        written = _documents.parse(content) if encoding == "auto" else None
        key, readings = _raw_key(_line(content) if written is None else written, scheme, encoding)
    note(f"Read the key as {readings[0]}: {len(key.secret)} bytes.")
    if len(readings) > 1:
        warn(_doubt("The key", readings))
    return key


def read_keyring(
    source: Source,
    scheme: str | None = None,
    *,
    encoding: KeyEncoding = "auto",
    note: Tell = lambda message: None,
    warn: Tell = warnings.warn,
) -> Keyring:
    """Read a JWK Set, or a table with the columns `key_id`, `key` and, unless given, `scheme`.

    `note` and `warn` are as for `read_raw_key`.
    """
    if scheme is not None:
        get_scheme(scheme, imported=True)
    keys: dict[str, RawKey] = {}
    used: set[str] = set()
    doubts: list[str] = []
    for number, (key_id, written, own_scheme) in enumerate(_entries(source, scheme), start=1):
        try:
            key, readings = _raw_key(written, own_scheme, encoding)
            if keys.setdefault(key_id, key) != key:
                raise StealthError("An earlier row has this key id. Give each key its own.")
        except UsageError:  # its message would show the cell, which may be a misplaced key
            raise StealthError(f"Key {number} has an unknown scheme. Mend its row.") from None
        except StealthError as error:
            raise StealthError(f"Key {number} of the keyring: {error}") from None
        used.add(readings[0])
        if len(readings) > 1:
            doubts.append(_doubt(f"Key {number}", readings))
    ring = Keyring(keys)
    note(f"Read the keys as {' and '.join(sorted(used))}.")
    if doubts:
        warn(f"{doubts[0]} Keys in doubt: {len(doubts):,}.")
    return ring


def _entries(source: Source, scheme: str | None) -> Iterator[tuple[str, str | dict, str]]:
    """Each key's id, the key as it is written, and its scheme."""
    with open_source(source) as (stream, name):
        content, stream = peek(stream, MAX_KEY_FILE_BYTES, name)
        jwks = (_documents.parse(content) or {}).get("keys")
        if isinstance(jwks, list) and all(isinstance(jwk, dict) and "kty" in jwk for jwk in jwks):
            if scheme is None:
                raise UsageError("A raw key is pinned to a scheme. Give `scheme`.")
            if not all(isinstance(jwk.get("kid"), str) for jwk in jwks):
                raise StealthError(f"A JWK in {name} has no kid. Give each key an id.")
            yield from ((jwk["kid"], jwk, scheme) for jwk in jwks)
            return
        with open_table(stream, name=name, wanted="key", origin=source) as table:
            id_column = table.find_any((*KEY_ID_COLUMNS, "id"))
            scheme_column = table.find("scheme")
            if id_column is None or table.find("key") is None:
                raise StealthError(f"{name} lacks the column key_id or key. Add a header row.")
            if scheme is None and scheme_column is None:
                raise UsageError(
                    "A raw key is pinned to a scheme. Give `scheme` or a scheme column."
                )
            for record in table.records("key", id_column):
                own_scheme = record.fields.get(scheme_column or "", "").lower() or scheme or ""
                yield record.id, record.text, own_scheme


def _line(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content)).rstrip("\r\n")
    except UnicodeDecodeError:
        raise StealthError(
            'The key is not text. For plain bytes, give `encoding="binary"`.'
        ) from None


def _raw_key(written: str | dict, scheme: str, encoding: KeyEncoding) -> tuple[RawKey, list[str]]:
    """The key, and the readings that fit the scheme, of which the first was taken."""
    if isinstance(written, dict):
        if written.get("kty") != "oct" or not isinstance(written.get("k"), str):
            raise StealthError(
                "The key is JSON, but not a symmetric JWK. Give one with a kty of oct and a k, "
                "or use `read_keyring` for a JWK Set."
            )
        return _raw_key(written["k"], scheme, "base64")[0], ["a JWK"]
    sizes = get_scheme(scheme, imported=True).key_sizes
    secrets: dict[str, bytes] = {}
    for reading in ("hex", "base64", "text") if encoding == "auto" else (encoding,):
        with suppress(ValueError):
            secrets[reading] = decode(written, reading)
    # Text is never chosen unasked: a password or a cut key would pass for it.
    taken = guess_encoding([written]) if encoding == "auto" else encoding
    others = [name for name, secret in secrets.items() if name != taken and len(secret) in sizes]
    advice = ' If its characters are the key, give `encoding="text"`.' * ("text" in others)
    if taken not in secrets:
        expected = "hex or base64" if encoding == "auto" else encoding
        raise StealthError(
            f"The key is not {expected}. Give the key alone, and check `encoding`.{advice}"
        )
    try:
        key = RawKey(scheme, secrets[taken])
    except StealthError as error:
        raise StealthError(f"{error} It was read as {taken}.{advice}") from None
    if others and not get_scheme(scheme, imported=True).authenticated:
        raise StealthError(
            f"The key fits {scheme} as {' or '.join([taken, *others])}, and that scheme has no tag "
            f'to confirm which. Say it, as in `encoding="{taken}"`.'
        )
    return key, [taken, *others]


def _doubt(subject: str, readings: list[str]) -> str:
    taken, *others = readings
    return (
        f"{subject} was read as {taken}, but also fits as {' or '.join(others)}, which is "
        f'another key. Say which it is, as in `encoding="{others[-1]}"`.'
    )
