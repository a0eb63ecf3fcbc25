"""A sender's own table, and the same table with the answers' columns added."""

import codecs
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice, tee
from typing import Any

from stealth_model.answers.formats import Csv, JsonLines, Tsv
from stealth_model.answers.results import Result
from stealth_model.data.options import ReadState
from stealth_model.data.reading import open_table
from stealth_model.data.sources import Source, open_source
from stealth_model.data.spreadsheets import csv_line
from stealth_model.data.tables import SAMPLE_ROWS, Table, fold
from stealth_model.errors import StealthError

Cells = dict[str, str]


@dataclass(frozen=True)
class Columns:
    """A table's header, as it is to be written again."""

    titles: dict[str, str] = field(repr=False)
    """By each cell's key. Two columns can have one title."""
    separator: str
    has_sep_line: bool

    @classmethod
    def of(cls, table: Table, keys: Iterable[str]) -> "Columns":
        reading = table.reading or ReadState(table.name)
        separator = "\t" if reading.file_format == "tsv" else reading.separator or ","
        titles = {key: table.titles.get(key, key) for key in keys}
        return cls(titles, separator, reading.has_sep_line)


@dataclass(frozen=True)
class SenderTable:
    columns: Columns
    rows: Iterator[tuple[str, Cells]]
    """Each row's text, and all its cells."""
    length: int | None
    """None for a pipe."""

    @classmethod
    def read(cls, source: Source, column: str | None) -> "SenderTable":
        """A file is read through first, so that a fault in it is found before anything is sent.

        It is opened once, so both passes see one version of it.
        """
        with ExitStack() as opened:
            stream, name = opened.enter_context(open_source(source))
            start = stream.tell() if stream.seekable() else None
            table = opened.enter_context(
                open_table(stream, name=name, wanted=column, origin=source)
            )
            rows = _rows(table, column)
            head = list(islice(rows, SAMPLE_ROWS)) if start is None else []
            keys: Cells = {}
            length = 0
            for _, cells in head if start is None else rows:
                keys |= dict.fromkeys(cells, "")
                length += 1
            if not length:
                raise StealthError("The input has no rows. Give a file with at least one.")
            if start is not None:
                stream.seek(start)
                again = opened.enter_context(
                    open_table(stream, name=name, wanted=column, origin=source)
                )
                rows = _rows(again, column)
            rows = _closing(opened.pop_all(), chain(head, rows))
        return cls(Columns.of(table, keys), rows, None if start is None else length)


class Joined:
    """Writes a sender's cells, and then an answer's as `layout` has them.

    The sender's columns keep their names. An answer's that would clash starts with `answer_`.
    """

    def __init__(self, columns: Columns, layout: JsonLines) -> None:
        self._columns, self._layout = columns, layout
        self._names = _free_names((name for name in layout.names() if name != "id"), columns.titles)
        self._separator = "\t" if isinstance(layout, Tsv) else columns.separator

    def header(self) -> bytes:
        if not isinstance(self._layout, Csv):
            return b""
        stated = f"sep={self._separator}\r\n".encode() if self._columns.has_sep_line else b""
        titles = list(self._columns.titles.values())
        return (
            codecs.BOM_UTF8 + stated + csv_line(self._names.values(), self._separator, own=titles)
        )

    def lines(self, cells: Cells, result: Result) -> bytes:
        if not cells.keys() <= self._columns.titles.keys():
            raise StealthError(
                f"Row {result.id} has a column that the first {SAMPLE_ROWS} rows lack. "
                "Give the input as a file, and not through a pipe."
            )
        return b"".join(self._line(cells, answer) for answer in self._layout.rows(result))

    def _line(self, cells: Cells, answer: dict[str, Any]) -> bytes:
        if isinstance(self._layout, Csv):
            own = [cells.get(key, "") for key in self._columns.titles]
            return csv_line(map(answer.get, self._names), self._separator, own=own)
        added = {self._names[name]: value for name, value in answer.items() if name != "id"}
        return json.dumps(cells | added).encode() + b"\n"


def _rows(table: Table, column: str | None) -> Iterator[tuple[str, Cells]]:
    table.rows, whole = tee(table.rows)
    for record, cells in zip(table.records(column, None), whole, strict=True):
        yield record.text, cells


def _closing(opened: ExitStack, rows: Iterator[tuple[str, Cells]]) -> Iterator[tuple[str, Cells]]:
    with opened:
        yield from rows


def _free_names(names: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    free = {name: name for name in names}
    theirs = set(map(fold, columns))
    for name in free:
        if fold(name) in theirs:
            taken = theirs | set(map(fold, free.values()))
            while fold(free[name]) in taken:
                free[name] = f"answer_{free[name]}"
    return free
