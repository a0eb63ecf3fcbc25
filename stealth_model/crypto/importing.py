"""Envelopes from a table of ciphertext that another tool made."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Literal

from stealth_model.crypto.ciphers import Variant
from stealth_model.crypto.encodings import Encoding, Tell, decode, guess_encoding
from stealth_model.crypto.envelope import BadEnvelope, Envelope, check_shape, is_valid_id
from stealth_model.crypto.import_settings import ImportSettings, Layout, joined_layout, part_columns
from stealth_model.crypto.keys import AnyKey, Keyring, RawKey
from stealth_model.crypto.schemes import Scheme, describe_sizes, get_scheme
from stealth_model.crypto.sealed_ids import refused, seal_import
from stealth_model.crypto.unlocking import raw_keys, unlock
from stealth_model.crypto.wrapping import looks_wrapped, unwrapped
from stealth_model.data.reading import open_table
from stealth_model.data.records import Record
from stealth_model.data.sources import Source
from stealth_model.data.tables import SAMPLE_ROWS
from stealth_model.errors import StealthError, UsageError

Encodings = dict[str, Encoding | Literal["text"]]

_TELLING_DIGITS = 16  # this much base64 looks like hex once in 26 million times


def import_envelopes(
    source: Source,
    settings: ImportSettings,
    *,
    key: AnyKey | None = None,
    name: str | None = None,
    note: Tell = lambda message: None,
    warn: Tell = warnings.warn,
) -> Iterator[Envelope | BadEnvelope]:
    """One item a row, under the row's id. A row that is refused keeps its place, with the cause.

    `key` is the other tool's. It checks each row and seals its id. `note` is told how the bytes
    were read, and `warn` of a doubt that the tag will settle. With no tag, a doubt is an error.
    """
    scheme = get_scheme(settings.scheme, imported=True)
    if key is not None and settings.clear_ids:
        raise UsageError("`key` seals the ids, and `clear_ids=True` leaves them open. Choose one.")
    with open_table(source, name=name, wanted=settings.column or "ciphertext") as table:
        if not table.columns:
            return
        column = settings.column or ("text" if table.columns == ["text"] else "ciphertext")
        columns = part_columns(table, settings, scheme)
        layout = joined_layout(settings, scheme, columns)
        records = table.records(column, settings.id_column)
        if settings.lines == "joined":
            if len(table.columns) > 1:
                raise UsageError(f"{table.name} has several columns. Leave `lines` out.")
            records = unwrapped(records)
        sample = list(islice(records, SAMPLE_ROWS))
        if not scheme.authenticated:  # a tag would expose a misreading
            _check_lines(sample, table.columns, settings, layout)
            if sample and not any(":" in record.text for record in sample):
                _check_joined_nonce(settings, scheme, layout)
        id_column = table.find(settings.id_column or "id") or ""
        if id_column and key is None and not settings.clear_ids:
            raise UsageError(
                f"Anyone could read the ids of {table.name} in its envelopes. Seal them with "
                "`key`, the other tool's key, or give `clear_ids=True` if they identify no one."
            )

        def written(record: Record) -> dict[str, str]:
            # A row's id is often its associated data, or the name of its key.
            cells = {**record.fields, id_column: record.id}
            apart = {part: cells.get(name, "") for part, name in columns.items()}
            return _cut_at_colons(record.text, layout) | apart

        encodings = _encodings([*map(written, sample)], settings, scheme, note, warn)
        for record in chain(sample, records):
            cells = written(record)
            try:
                envelope = _envelope(record.id, cells, settings, scheme, layout, encodings)
                yield envelope if key is None else _sealed(envelope, key)
            except StealthError as error:
                yield _refused(record.id, cells.get("key_id"), error, key)


def _sealed(envelope: Envelope, key: AnyKey) -> Envelope:
    """Unlocking finds the row's own key, and keeps its id from being sealed under a wrong one."""
    message = unlock(envelope, key, max_bytes=sys.maxsize)
    message.wipe()
    return seal_import(envelope, RawKey(envelope.scheme, message.variants[0].key))


def _refused(
    row_id: str, key_id: str | None, error: StealthError, key: AnyKey | None
) -> BadEnvelope:
    if key is None:
        return BadEnvelope(row_id if is_valid_id(row_id) else None, str(error))
    held = []
    with suppress(StealthError):
        held = raw_keys(key_id, Keyring.around(key))
    # Among several keys, the id could go to the wrong sender.
    return refused(row_id, error, held[0] if len(held) == 1 else None)


def _check_lines(
    sample: list[Record], columns: list[str], settings: ImportSettings, layout: Layout
) -> None:
    may_be_lines = columns == ["text"] or (len(columns) == 1 and settings.nonce is not None)
    if may_be_lines and settings.lines is None and looks_wrapped(sample, "nonce" in layout):
        raise StealthError(
            "The lines may be one message, wrapped as by `openssl enc -a`, or a message each. "
            'Give `lines="joined"` or `lines="separate"`.'
        )


def _check_joined_nonce(settings: ImportSettings, scheme: Scheme, layout: Layout) -> None:
    """Under CBC, a first block taken for the nonce drops words such as "No signs of" unnoticed."""
    if "nonce" not in layout:
        return
    if settings.layout is None:
        raise UsageError(
            f"{scheme.name} has no tag to confirm where the nonce is. If each message starts with "
            'it, give `layout="nonce+ciphertext"`. If the file lacks it, as that of `openssl enc` '
            "does, give `nonce`."
        )
    if settings.nonce_bytes is None and len(scheme.nonce_sizes) > 1:
        raise UsageError(
            f"{scheme.name} has no tag to confirm the nonce's size, which may be "
            f"{describe_sizes(scheme.nonce_sizes)} bytes. Give `nonce_bytes`."
        )


def _cut_at_colons(cell: str, layout: Layout) -> dict[str, str]:
    """Colons part either all of the layout or its first parts, as in nonce:ciphertext+tag."""
    pieces, order = cell.split(":", len(layout)), list(layout)
    if len(pieces) != len(order):
        order = [*order[: order.index("ciphertext")][: len(pieces) - 1], "ciphertext"]
    return dict(zip(order, cell.split(":", len(order) - 1), strict=True))


def _encodings(
    sample: list[dict[str, str]], settings: ImportSettings, scheme: Scheme, note: Tell, warn: Tell
) -> Encodings:
    def cells(part: str) -> list[str]:
        return [row[part] for row in sample if part in row]

    main = guess_encoding(cells("ciphertext")) if settings.encoding == "auto" else settings.encoding
    guessed_hex = settings.encoding == "auto" and main == "hex" and not scheme.authenticated
    if guessed_hex and 0 < sum(map(len, cells("ciphertext"))) < _TELLING_DIGITS:
        raise UsageError(
            f"So little ciphertext may be hex or base64, and {scheme.name} has no tag to confirm "
            "which. Give `encoding`."
        )
    encodings: Encodings = {"ciphertext": main, "nonce": main, "tag": main}
    for part, usual in (("nonce", scheme.nonce_bytes), ("tag", scheme.tag_bytes)):
        if part == "nonce" and settings.nonce_encoding:
            encodings[part] = settings.nonce_encoding
        elif settings.encoding == "auto" and cells(part):
            # Hex is also base64, and the base64 of a low counter is also hex.
            apparent = guess_encoding(cells(part))
            sizes = {how: _commonest_size(cells(part), how) for how in (main, apparent)}
            if sizes[main] != usual:
                encodings[part] = apparent
            if part == "nonce" and sum((n or -1) in scheme.nonce_sizes for n in sizes.values()) > 1:
                doubt = f"The nonces fit {scheme.name} both as hex and as base64."
                if not scheme.authenticated:
                    raise UsageError(f"{doubt} No tag confirms either. Give `nonce_encoding`.")
                if encodings[part] != apparent:
                    warn(f"{doubt} If they are not {main}, give `nonce_encoding`.")
    encodings["aad"] = settings.aad_encoding or main
    if read := [f"the {part} as {how}" for part, how in encodings.items() if cells(part)]:
        note(f"Read {', '.join(read)}.")
    return encodings


def _commonest_size(cells: list[str], encoding: Encoding) -> int | None:
    sizes: Counter[int] = Counter()
    for cell in cells:
        with suppress(ValueError):
            sizes[len(decode(cell, encoding))] += 1
    return sizes.most_common(1)[0][0] if sizes else None


def _envelope(
    row_id: str,
    written: dict[str, str],
    settings: ImportSettings,
    scheme: Scheme,
    layout: Layout,
    encodings: Encodings,
) -> Envelope:
    if not scheme.authenticated and "nonce" not in written:
        _check_joined_nonce(settings, scheme, layout)
    if ":" in written["ciphertext"]:
        raise StealthError(
            f"The cell has too many colons for {'+'.join(layout)}. Mend the row or set `layout`."
        )
    parts = {
        part: _decode(written[part], part, how)
        for part, how in encodings.items()
        if part in written
    }
    joined = {part: size for part, size in layout.items() if size is None or part not in parts}
    parts |= _split(parts["ciphertext"], joined)
    nonce = parts.get("nonce", settings.nonce or b"")
    variant = Variant(nonce, parts["ciphertext"], parts.get("tag", b""))
    for part, allowed in (("nonce", scheme.nonce_sizes), ("tag", scheme.tag_sizes)):
        if (size := len(getattr(variant, part))) not in allowed:
            raise StealthError(
                f"The {part} has {size} bytes, and {scheme.name} takes {describe_sizes(allowed)}. "
                "Check `scheme`, `encoding` and `layout`."
            )
    if scheme.block_bytes and len(variant.ciphertext) % scheme.block_bytes:
        raise StealthError(
            f"The ciphertext is not whole blocks of {scheme.block_bytes} bytes. "
            "Check `scheme`, `encoding` and `layout`."
        )
    key_id = written.get("key_id") or None
    envelope = Envelope(row_id, scheme.name, (variant,), key_id=key_id, associated=parts.get("aad"))
    check_shape(envelope)
    return envelope


def _decode(cell: str, part: str, encoding: Encoding | Literal["text"]) -> bytes:
    try:
        return decode(cell, encoding)
    except ValueError:
        setting = "aad_encoding" if part == "aad" else "encoding"
        raise StealthError(
            f"The {part} is not {encoding}. Mend the row or set `{setting}`."
        ) from None


def _split(joined: bytes, layout: Layout) -> dict[str, bytes]:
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
