"""Envelopes from a table of ciphertext that another tool made. No key is needed or used."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Literal

from stealth_model.crypto.ciphers import Variant
from stealth_model.crypto.encodings import Encoding, Tell, decode, guess_encoding
from stealth_model.crypto.envelope import BadEnvelope, Envelope, check_shape, refused
from stealth_model.crypto.import_settings import ImportSettings, Layout, joined_layout, part_columns
from stealth_model.crypto.schemes import Scheme, describe_sizes, get_scheme
from stealth_model.crypto.wrapping import looks_wrapped, unwrapped
from stealth_model.data.reading import open_table
from stealth_model.data.records import Record
from stealth_model.data.sources import Source
from stealth_model.data.tables import SAMPLE_ROWS
from stealth_model.errors import StealthError, UsageError

Encodings = dict[str, Encoding | Literal["text"]]


def import_envelopes(
    source: Source,
    settings: ImportSettings,
    *,
    name: str | None = None,
    note: Tell = lambda message: None,
    warn: Tell = warnings.warn,
) -> Iterator[Envelope | BadEnvelope]:
    """One item a row, under the row's id. A row that is refused keeps its place, with the cause.

    `note` is told how the bytes were read, and `warn` of each assumption that could be wrong.
    """
    scheme = get_scheme(settings.scheme, imported=True)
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
        if not scheme.authenticated:  # a tag would expose either misreading
            _check_assumptions(sample, table.columns, settings, layout, warn)
        id_column = table.find(settings.id_column or "id") or ""

        def written(record: Record) -> dict[str, str]:
            # A row's id is often its associated data, or the name of its key.
            cells = {**record.fields, id_column: record.id}
            apart = {part: cells.get(name, "") for part, name in columns.items()}
            return _cut_at_colons(record.text, layout) | apart

        encodings = _encodings([*map(written, sample)], settings, scheme, note, warn)
        for record in chain(sample, records):
            try:
                yield _envelope(record.id, written(record), settings, scheme, layout, encodings)
            except StealthError as error:
                yield refused(record.id, error)


def _check_assumptions(
    sample: list[Record], columns: list[str], settings: ImportSettings, layout: Layout, warn: Tell
) -> None:
    may_be_lines = columns == ["text"] or (len(columns) == 1 and settings.nonce is not None)
    if may_be_lines and settings.lines is None and looks_wrapped(sample, "nonce" in layout):
        raise StealthError(
            "The lines may be one message, wrapped as by `openssl enc -a`, or a message each. "
            'Give `lines="joined"` or `lines="separate"`.'
        )
    if "nonce" in layout and settings.layout is None:
        warn(
            f"Each message is assumed to start with its nonce, and {settings.scheme} has no tag to "
            "check that. If it does not (`openssl enc` writes none), the text can lose its first "
            'words unnoticed, such as "No signs of", and match the opposite. '
            'Give `nonce`, or confirm with `layout="nonce+ciphertext"`.'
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
    encodings: Encodings = {"ciphertext": main, "nonce": main, "tag": main}
    for part, usual in (("nonce", scheme.nonce_bytes), ("tag", scheme.tag_bytes)):
        if part == "nonce" and settings.nonce_encoding:
            encodings[part] = settings.nonce_encoding
        elif settings.encoding == "auto" and cells(part):
            # Hex is also base64, and the base64 of a low counter is also hex.
            apparent = guess_encoding(cells(part))
            if _commonest_size(cells(part), main) != usual:
                encodings[part] = apparent
            elif apparent != main and part == "nonce" and not scheme.authenticated:
                warn(
                    f"The nonces look like {apparent}, but were read as {main}. "
                    "Say which they are with `nonce_encoding`."
                )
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
    key_id = written.pop("key_id", None)
    if ":" in written["ciphertext"]:
        raise StealthError(
            f"The cell has too many colons for {'+'.join(layout)}. Mend the row or set `layout`."
        )
    parts = {part: _decode(cell, part, encodings[part]) for part, cell in written.items()}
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
    envelope = Envelope(
        row_id, scheme.name, (variant,), key_id=key_id or None, associated=parts.get("aad")
    )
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
