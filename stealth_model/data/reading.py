"""Records from a user's file, in whichever format its content and its name show."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath
from typing import BinaryIO, cast

from stealth_model.data.decoding import text_lines
from stealth_model.data.delimited import SEPARATORS, delimited_table
from stealth_model.data.grids import names_in
from stealth_model.data.json_rows import json_table, starts_json
from stealth_model.data.parquet import parquet_table
from stealth_model.data.records import Record
from stealth_model.data.sources import Source, open_source, peek, seekable
from stealth_model.data.tables import SAMPLE_ROWS, Table, fold
from stealth_model.data.workbook import workbook_table
from stealth_model.errors import StealthError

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
    column: str | None = None,
    id_column: str | None = None,
    name: str | None = None,
) -> Iterator[Record]:
    """Stream the rows of a TXT, CSV, TSV, JSON Lines, Parquet or .xlsx file.

    `source` is a path, "-" or a binary stream, whose file name `name` gives. A row with an empty
    text is still a record.
    """
    with open_table(source, name=name, wanted=column) as table:
        yield from table.records(column, id_column)


def column_names(source: Source, *, name: str | None = None) -> list[str]:
    """The columns as the file spells them. A stream that can seek is left where it was."""
    with open_source(source, name) as (stream, name):
        start = stream.tell() if stream.seekable() else None
        try:
            return _table(stream, name, None).columns
        finally:
            if start is not None:
                stream.seek(start)


@contextmanager
def open_table(
    source: Source, *, name: str | None = None, wanted: str | None = None
) -> Iterator[Table]:
    """`wanted`, a column that the caller expects, helps to find the header."""
    with open_source(source, name) as (stream, name):
        yield _table(stream, name, wanted)


def _table(stream: BinaryIO, name: str, wanted: str | None) -> Table:
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    head, stream = peek(stream, 16, name)
    if head.startswith(b"\x1f\x8b"):
        head, stream = peek(cast(BinaryIO, _Unzipped(fileobj=stream)), 16, name)
    for start, kind in _UNREADABLE.items():
        if head.startswith(start):
            raise StealthError(f"{name} is {kind}. Save it as CSV, .xlsx or plain text.")
    if head.startswith(b"PAR1\x15") or suffix == ".parquet":
        return parquet_table(name, seekable(stream, name))
    if head.startswith(b"PK\x03\x04") or suffix == ".xlsx":
        return workbook_table(name, seekable(stream, name), wanted)

    lines = text_lines(stream, name)
    if suffix in (".csv", ".tsv"):
        return delimited_table(name, lines, wanted)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return json_table(name, lines)
    sample = list(islice(lines, SAMPLE_ROWS))
    lines = chain(sample, lines)
    used = [line.strip() for line in sample if line.strip()]
    if used and suffix != ".txt" and starts_json(used[0]):
        return json_table(name, lines)
    if _has_header(used, wanted, "\t" if suffix == ".txt" else SEPARATORS, suffix == ".txt"):
        return delimited_table(name, lines, wanted)
    return Table(name, ["text"], _plain_rows(lines))


class _Unzipped(gzip.GzipFile):
    def seekable(self) -> bool:
        return False  # it claims that it can even over a pipe


def _has_header(lines: list[str], wanted: str | None, separators: str, is_txt: bool) -> bool:
    """Whether a file whose name does not say so is a table. Excel saves TSV as .txt."""
    if wanted is not None and fold(wanted) != "text":
        separators, is_txt = SEPARATORS, False
    for position, line in enumerate(lines[: 1 if wanted is None and is_txt else 8]):
        for separator in separators:
            cells = [cell.strip(' "') for cell in line.split(separator)]
            named = fold(wanted or "text") in map(fold, cells)
            if len(cells) == 1:
                if named and position == 0 and not is_txt:
                    return True
                continue
            leads = position == 0 and (named or "id" in map(fold, cells))
            if leads or names_in(cells, wanted) > 1 or (named and wanted is not None):
                return True
    return False


def _plain_rows(lines: Iterator[str]) -> Iterator[dict[str, str]]:
    """A blank line is a row, so that ids are line numbers, unless no text follows it."""
    blanks = 0
    for line in lines:
        if not line.strip():
            blanks += 1
            continue
        yield from ({"text": ""} for _ in range(blanks))
        blanks = 0
        yield {"text": line.strip(" \t\r\n")}
