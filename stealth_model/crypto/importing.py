"""Envelopes from a table of ciphertext that another tool made. No key is needed or used."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

from stealth_model.crypto.ciphers import Variant
from stealth_model.crypto.encodings import Encoding, decode, guess_encoding
from stealth_model.crypto.envelope import BadEnvelope, Envelope, check_shape, refused
from stealth_model.crypto.foreign_keys import KEY_ID_COLUMNS
from stealth_model.crypto.schemes import Scheme, describe_sizes, get_scheme
from stealth_model.data.reading import open_table
from stealth_model.data.records import Record
from stealth_model.data.sources import Source
from stealth_model.data.tables import SAMPLE_ROWS, Table
from stealth_model.errors import StealthError, UsageError

_USUAL_COLUMNS = {
    "nonce": ("nonce", "iv"),
    "tag": ("tag", "mac"),
    "aad": ("aad", "associated_data", "associated data"),
    "key_id": KEY_ID_COLUMNS,
}


@dataclass(frozen=True, kw_only=True)
class ImportSettings:
    """How the other tool wrote its output. Columns with the usual names are found unasked.

    `layout` orders the parts that are joined in the ciphertext's column, as in
    "nonce+ciphertext+tag", and the `*_bytes` give their sizes.
    """

    scheme: str
    encoding: Encoding | Literal["auto"] = "auto"
    column: str | None = None
    id_column: str | None = None
    nonce_column: str | None = None
    tag_column: str | None = None
    aad_column: str | None = None
    aad_encoding: Encoding | Literal["text"] | None = None
    key_id_column: str | None = None
    layout: str | None = None
    nonce_bytes: int | None = None
    tag_bytes: int | None = None
    aad_bytes: int | None = None


def import_envelopes(
    source: Source, settings: ImportSettings, *, name: str | None = None
) -> Iterator[Envelope | BadEnvelope]:
    """One item a row, under the row's id. A row that is refused keeps its place, with the cause."""
    scheme = get_scheme(settings.scheme)
    with open_table(source, name=name, wanted=settings.column or "ciphertext") as table:
        if not table.columns:
            return
        column = settings.column or ("text" if table.columns == ["text"] else "ciphertext")
        columns = _part_columns(table, settings, scheme)
        layout = _layout(settings, scheme, columns)
        records = table.records(column, settings.id_column)
        sample = list(islice(records, SAMPLE_ROWS))
        encoding = settings.encoding
        if encoding == "auto":
            encoding = guess_encoding(record.text for record in sample)
        aad_encoding = settings.aad_encoding or encoding
        id_column = table.find(settings.id_column or "id") or ""
        for record in chain(sample, records):
            # A row's id is often its associated data, or the name of its key.
            cells = {**record.fields, id_column: record.id}
            written = {part: cells.get(name, "") for part, name in columns.items()}
            try:
                yield _envelope(record, written, scheme, layout, encoding, aad_encoding)
            except StealthError as error:
                yield refused(record.id, error)


def _part_columns(table: Table, settings: ImportSettings, scheme: Scheme) -> dict[str, str]:
    has = {"nonce": scheme.nonce_bytes, "tag": scheme.tag_bytes, "aad": scheme.tag_bytes}
    joined = (settings.layout or "").split("+")
    columns = {}
    for part, usual in _USUAL_COLUMNS.items():
        asked = getattr(settings, f"{part}_column")
        if not has.get(part, True):
            if asked or part in joined or getattr(settings, f"{part}_bytes"):
                raise UsageError(f"{scheme.name} has no {part}. Check `scheme`, or leave it out.")
        elif asked and part in joined:
            raise UsageError(f"The {part} is both in `layout` and in a column. Choose one.")
        elif asked:
            columns[part] = table.require(asked)
        elif part not in joined and (found := table.find_any(usual)):
            columns[part] = found
    return columns


def _layout(
    settings: ImportSettings, scheme: Scheme, columns: dict[str, str]
) -> dict[str, int | None]:
    """The joined parts in order, with their sizes. The ciphertext, None, takes the rest."""
    sizes = {
        "nonce": scheme.nonce_bytes if settings.nonce_bytes is None else settings.nonce_bytes,
        "aad": settings.aad_bytes or 0,
        "ciphertext": None,
        "tag": scheme.tag_bytes if settings.tag_bytes is None else settings.tag_bytes,
    }
    if settings.layout is not None:
        order = settings.layout.split("+")
        if "ciphertext" not in order or len(set(order) & set(sizes)) != len(order):
            raise UsageError(
                "`layout` joins ciphertext and any of nonce, tag and aad with +, each once. "
                "Write it as in nonce+ciphertext+tag."
            )
        if "aad" in order and not settings.aad_bytes:
            raise UsageError("`layout` has aad but not its size. Give `aad_bytes`.")
    elif scheme.name == "aes-siv":  # RFC 5297 puts the tag first, and needs no nonce
        order = ["nonce"] * bool(settings.nonce_bytes) + ["aad", "tag", "ciphertext"]
    else:
        order = list(sizes)
    layout = {part: sizes[part] for part in order if part not in columns and sizes[part] != 0}
    for part, allowed in (("nonce", scheme.nonce_sizes), ("tag", scheme.tag_sizes)):
        if part not in columns and layout.get(part, 0) not in allowed:
            raise UsageError(
                f"{scheme.name} needs a {part} of {describe_sizes(allowed)} bytes. "
                f"Check `{part}_bytes`, `{part}_column` and `layout`."
            )
    return layout


def _envelope(
    record: Record,
    written: dict[str, str],
    scheme: Scheme,
    layout: dict[str, int | None],
    encoding: Encoding,
    aad_encoding: Encoding | Literal["text"],
) -> Envelope:
    key_id = written.pop("key_id", None)
    parts = _split(_decode(record.text, "ciphertext", encoding), layout)
    for part, cell in written.items():
        parts[part] = _decode(cell, part, aad_encoding if part == "aad" else encoding)
    variant = Variant(parts.get("nonce", b""), parts["ciphertext"], parts.get("tag", b""))
    for part, allowed in (("nonce", scheme.nonce_sizes), ("tag", scheme.tag_sizes)):
        if (size := len(getattr(variant, part))) not in allowed:
            raise StealthError(
                f"The {part} has {size} bytes, and {scheme.name} takes {describe_sizes(allowed)}. "
                "Check `scheme` and `encoding`."
            )
    if scheme.block_bytes and len(variant.ciphertext) % scheme.block_bytes:
        raise StealthError(
            f"The ciphertext is not whole blocks of {scheme.block_bytes} bytes. "
            "Check `scheme`, `encoding` and `layout`."
        )
    envelope = Envelope(
        record.id, scheme.name, (variant,), key_id=key_id or None, associated=parts.get("aad")
    )
    check_shape(envelope)
    return envelope


def _decode(cell: str, part: str, encoding: Encoding | Literal["text"]) -> bytes:
    try:
        return cell.encode() if encoding == "text" else decode(cell, encoding)
    except ValueError:
        setting = "aad_encoding" if part == "aad" else "encoding"
        raise StealthError(
            f"The {part} is not {encoding}. Mend the row or set `{setting}`."
        ) from None


def _split(joined: bytes, layout: dict[str, int | None]) -> dict[str, bytes]:
    if joined.startswith(b"Salted__"):
        raise StealthError(
            "This is `openssl enc` output under a password. Get its key and IV with "
            "`openssl enc -d -P`, and drop its first 16 bytes."
        )
    rest = len(joined) - sum(size or 0 for size in layout.values())
    if rest < 0:
        raise StealthError(
            f"The cell is too short to hold {'+'.join(layout)}. Mend the row or set `layout`."
        )
    parts, start = {}, 0
    for part, size in layout.items():
        end = start + (rest if size is None else size)
        parts[part], start = joined[start:end], end
    return parts
