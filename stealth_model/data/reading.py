"""Records from a user's file, in whichever format its content and its name show."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, tee
from pathlib import Path, PurePath
from typing import BinaryIO, Unpack, cast

from stealth_model.data import json_rows
from stealth_model.data.decoding import text_lines
from stealth_model.data.delimited import delimited_table
from stealth_model.data.notes import folder_table, is_folder, is_one_note, note_table
from stealth_model.data.options import ReadOptions, ReadState, TableSource, checked
from stealth_model.data.parquet import parquet_table
from stealth_model.data.prose import check_lone_column, is_table, while_prose
from stealth_model.data.records import Record
from stealth_model.data.sources import (
    Source,
    chunks_of,
    next_burst,
    open_source,
    peek,
    seekable,
    stream_of,
)
from stealth_model.data.tables import SAMPLE_ROWS, Column, Table, names_of
from stealth_model.data.workbook import workbook_table
from stealth_model.errors import StealthError

_PAUSE_SECONDS = 0.5
_SUFFIXES = {f".{one}": one for one in ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")}
_SUFFIXES[".ndjson"] = "jsonl"
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"SQLite format 3": "a database",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"\0\0\0\0": "not text",
}


def read_records(
    source: Source,
    *,
    column: Column = None,
    id_column: str | None = None,
    name: str | None = None,
    notes: bool = False,
    **options: Unpack[ReadOptions],
) -> Iterator[Record]:
    """Stream the rows of a TXT, CSV, TSV, JSON, Parquet or .xlsx file, or a folder's notes.

    `source` is a path, "-" or a binary stream, whose file name `name` gives. A row with an empty
    text is still a record. `options` settle what the file leaves open. Several `column`s
    are joined into one text. With `notes`, the lines of a text file may be those of one note.
    """
    with open_table(source, name=name, wanted=column, notes=notes, **options) as table:
        yield from table.records(column, id_column)


def column_names(
    source: Source, *, name: str | None = None, **options: Unpack[ReadOptions]
) -> list[str]:
    """The columns as the file spells them. A stream that can seek is left where it was."""
    with open_source(source, name) as (stream, name):
        start = stream.tell() if stream.seekable() else None
        try:
            return _table(stream, ReadState(name, None, _options(source, options))).columns
        finally:
            if start is not None:
                stream.seek(start)


@contextmanager
def open_table(
    source: Source,
    *,
    name: str | None = None,
    wanted: Column = None,
    origin: Source | None = None,
    notes: bool = False,
    **options: Unpack[ReadOptions],
) -> Iterator[Table]:
    """`wanted`, a column that the caller expects, helps to find the header.

    A caller that has opened a source itself gives the stream, and that source as its `origin`.
    """
    origin, first = origin or source, next(iter(names_of(wanted)), None)
    if is_folder(source):
        reading = ReadState(name or str(source), first, _options(origin, options))
        yield observed(folder_table(reading, Path(str(source))), origin)
        return
    with open_source(source, name) as (stream, name):
        table = _table(stream, ReadState(name, first, _options(origin, options)), notes)
        if table.doubt:
            raise StealthError(table.doubt)
        yield observed(table, origin)


def observed(table: Table, source: Source) -> Table:
    table.observer = source.observer if isinstance(source, TableSource) else None
    return table


def _options(source: Source, given: ReadOptions) -> ReadOptions:
    carried = source.options if isinstance(source, TableSource) else ReadOptions()
    return checked(carried) | checked(given)


def _table(stream: BinaryIO, reading: ReadState, notes: bool = False) -> Table:
    name, options = reading.name, reading.options
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    head, stream = _start(stream, reading)
    if head.startswith(b"\x1f\x8b"):
        head, stream = peek(cast(BinaryIO, _Unzipped(fileobj=stream)), 16, name)
    for start, kind in _UNREADABLE.items():
        if head.startswith(start):
            raise StealthError(f"{name} is {kind}. Save it as CSV, .xlsx or plain text.")
    signed = {b"PAR1\x15": "parquet", b"PK\x03\x04": "xlsx"}
    shown = signed.get(head[:5]) or signed.get(head[:4]) or _SUFFIXES.get(suffix, "")
    reading.file_format = kind = options.get("file_format") or shown
    if kind == "parquet":
        return parquet_table(reading, seekable(stream, name))
    if kind == "xlsx":
        return workbook_table(reading, seekable(stream, name))

    is_json = kind.startswith("json") or (not kind and re.match(rb'\W*(\[\s*)?\{\s*"', head))
    lines = text_lines(stream, reading, json_rows.MAX_DOCUMENT_CHARACTERS if is_json else None)
    if kind not in ("text", "note"):
        ahead, lines = tee(lines)
        kind = _checked_format(reading, ahead, suffix == ".txt")
        if kind == "text":
            ahead, lines = tee(lines)
            kind = "note" if notes and is_one_note(reading, ahead) else kind
            lines = while_prose(reading, lines)
    if kind == "note":
        return note_table(reading, lines)
    if kind.startswith("json"):
        return json_rows.json_table(reading, lines)
    if kind != "text":
        ahead, lines = tee(lines)
        table = delimited_table(reading, lines)
        lone = table.columns and reading.file_format == "csv" and not reading.separator
        if lone and "header_row" not in options:
            check_lone_column(reading, ahead)
        return table
    reading.file_format = kind
    return Table(name, ["text"], _plain_rows(reading, lines), reading=reading)


def _start(stream: BinaryIO, reading: ReadState) -> tuple[bytes, BinaryIO]:
    """The first bytes, and a stream that still has them. Notes how much a live pipe has sent."""
    if stream.seekable():
        return peek(stream, 16, reading.name)
    burst, paused = next_burst(stream, reading.name, _PAUSE_SECONDS)
    if paused and not burst.startswith(b"\x1f\x8b"):
        reading.arrived = burst[: burst.rfind(b"\n")].rstrip().count(b"\n") + 1
    return burst[:16], stream_of(chain([burst], chunks_of(stream, reading.name)))


def _checked_format(reading: ReadState, lines: Iterator[str], is_txt: bool) -> str:
    """The format that is known, or else the one that the first lines show."""
    ahead, lines = tee(lines)
    first = next(filter(None, map(str.strip, islice(ahead, SAMPLE_ROWS))), "")
    if reading.file_format and first.startswith("```"):
        raise StealthError(
            f"{reading.name} starts with a Markdown code fence. Delete both ``` lines."
        )
    if reading.file_format:
        return reading.file_format
    if is_txt and first.startswith(('{"', '[{"')):
        raise StealthError(
            f"{reading.name} could be JSON or a text a line. "
            'Give `file_format="json"` or `file_format="text"`.'
        )
    if not is_txt and json_rows.starts_json(first):
        return "json"
    stated = reading.options.keys() & {"header_row", "separator"}
    return "csv" if stated or is_table(reading, lines, is_txt) else "text"


class _Unzipped(gzip.GzipFile):
    def seekable(self) -> bool:
        return False  # it claims that it can even over a pipe


def _plain_rows(reading: ReadState, lines: Iterator[str]) -> Iterator[dict[str, str]]:
    """A blank line is a row, so that ids are line numbers, unless no text follows it."""
    blanks = 0
    for line in lines:
        if not line.strip():
            blanks += 1
            continue
        yield from ({"text": ""} for _ in range(blanks))
        blanks = 0
        yield {"text": line.strip(" \t\r\n")}
    reading.skipped = blanks
