"""Raw keys and keyrings, from the files in which other tools keep them."""

from typing import Literal

from stealth_model.crypto.encodings import Encoding, decode, guess_encoding
from stealth_model.crypto.keys import Keyring, RawKey
from stealth_model.crypto.schemes import get_scheme
from stealth_model.data.reading import open_table
from stealth_model.data.sources import Source, open_source, peek
from stealth_model.errors import StealthError, UsageError

KEY_ID_COLUMNS = ("key_id", "key id", "keyid", "kid")

_MAX_RAW_KEY_FILE_BYTES = 8192


def read_raw_key(
    source: Source, scheme: str, *, encoding: Literal["auto", "hex", "base64", "binary"] = "auto"
) -> RawKey:
    """Read a file that holds one key and nothing else. "auto" tells hex from base64."""
    get_scheme(scheme)
    # The name is left out of errors, in case it is the key itself.
    with open_source(source, "the raw key") as (stream, name):
        content, _ = peek(stream, _MAX_RAW_KEY_FILE_BYTES + 1, name)
    if len(content) > _MAX_RAW_KEY_FILE_BYTES:
        raise StealthError("The file is too long to be one key. For a table, use `read_keyring`.")
    if encoding == "binary":
        return RawKey(scheme, content)
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    return _raw_key(
        content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace"), scheme, encoding
    )


def read_keyring(
    source: Source, scheme: str | None = None, *, encoding: Encoding | Literal["auto"] = "auto"
) -> Keyring:
    """Read a table with the columns `key_id` and `key`, and `scheme` unless that is given."""
    keys: dict[str, RawKey] = {}
    if scheme is not None:
        get_scheme(scheme)
    with open_table(source, wanted="key") as table:
        id_column = table.find_any((*KEY_ID_COLUMNS, "id"))
        scheme_column = table.find("scheme")
        if id_column is None or table.find("key") is None:
            raise StealthError(f"{table.name} lacks the column key_id or key. Add a header row.")
        if scheme is None and scheme_column is None:
            raise UsageError("A raw key is pinned to a scheme. Give `scheme` or a scheme column.")
        for number, record in enumerate(table.records("key", id_column), start=1):
            try:
                own = record.fields.get(scheme_column or "", "").lower() or scheme or ""
                key = _raw_key(record.text, own, encoding)
                if keys.setdefault(record.id, key) != key:
                    raise StealthError("An earlier row has this key id. Give each key its own.")
            except UsageError:  # its message would show the cell, which may be a misplaced key
                raise StealthError(f"Key {number} has an unknown scheme. Mend its row.") from None
            except StealthError as error:
                raise StealthError(f"Key {number} of {table.name}: {error}") from None
    return Keyring(keys)


def _raw_key(written: str, scheme: str, encoding: Encoding | Literal["auto"]) -> RawKey:
    try:
        secret = decode(written, guess_encoding([written]) if encoding == "auto" else encoding)
    except ValueError:
        expected = "hex or base64" if encoding == "auto" else encoding
        raise StealthError(
            f"The key is not {expected}. Give the key alone, and check `encoding`."
        ) from None
    return RawKey(scheme, secret)
