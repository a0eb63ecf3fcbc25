"""A sender's own table, and the same table with the answers' columns added."""

import codecs
import json
import re
from collections import UserString
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, tee
from os import PathLike
from pathlib import Path
from typing import Any

from stealth_model.answers.formats import Csv, JsonLines
from stealth_model.answers.results import Result
from stealth_model.data.reading import open_table
from stealth_model.data.sources import Source
from stealth_model.data.spreadsheets import csv_line
from stealth_model.data.tables import SAMPLE_ROWS, fold
from stealth_model.errors import StealthError

Cells = dict[str, str]

_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")


@dataclass(frozen=True)
class SenderTable:
    columns: list[str]
    rows: Iterator[tuple[str, Cells]]
    """Each row's text, and all its cells."""
    length: int | None
    """None for a pipe."""

    @classmethod
    def read(cls, source: Source, column: str | None) -> "SenderTable":
        """A file is read through first, so that a fault in it is found before anything is sent."""
        rows = _rows(source, column)
        is_file = isinstance(source, str | PathLike) and Path(source).is_file()
        start = [] if is_file else list(islice(rows, SAMPLE_ROWS))
        columns: dict[str, None] = {}
        length = 0
        for _, cells in _rows(source, column) if is_file else start:
            columns |= dict.fromkeys(cells)
            length += 1
        if not length:
            raise StealthError("The input has no rows. Give a file with at least one.")
        return cls(list(columns), chain(start, rows), length if is_file else None)


class Joined:
    """Writes a sender's cells, and then an answer's as `layout` has them.

    The sender's columns keep their names. An answer's that would clash starts with `answer_`.
    """

    def __init__(self, columns: Sequence[str], layout: JsonLines) -> None:
        self._columns, self._layout = dict.fromkeys(columns), layout
        self._names = _free_names((name for name in layout.names() if name != "id"), columns)

    def header(self) -> bytes:
        if not isinstance(self._layout, Csv):
            return b""
        return codecs.BOM_UTF8 + csv_line([*self._columns, *self._names.values()])

    def lines(self, cells: Cells, result: Result) -> bytes:
        if not cells.keys() <= self._columns.keys():
            raise StealthError(
                f"Row {result.id} has a column that the first {SAMPLE_ROWS} rows lack. "
                "Give the input as a file, and not through a pipe."
            )
        return b"".join(self._line(cells, answer) for answer in self._layout.rows(result))

    def _line(self, cells: Cells, answer: dict[str, Any]) -> bytes:
        if isinstance(self._layout, Csv):
            own = (_unguarded_if_number(cells.get(column, "")) for column in self._columns)
            return csv_line([*own, *map(answer.get, self._names)])
        added = {self._names[name]: value for name, value in answer.items() if name != "id"}
        return json.dumps(cells | added).encode() + b"\n"


def _rows(source: Source, column: str | None) -> Iterator[tuple[str, Cells]]:
    with open_table(source, wanted=column) as table:
        table.rows, whole = tee(table.rows)
        for record, cells in zip(table.records(column, None), whole, strict=True):
            yield record.text, cells


def _free_names(names: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    free = {name: name for name in names}
    theirs = set(map(fold, columns))
    for name in free:
        if fold(name) in theirs:
            taken = theirs | set(map(fold, free.values()))
            while fold(free[name]) in taken:
                free[name] = f"answer_{free[name]}"
    return free


def _unguarded_if_number(cell: str) -> object:
    """-1.5 is no formula, so it must not get the apostrophe that `csv_line` gives to a `str`."""
    return UserString(cell) if _NUMBER.fullmatch(cell) else cell
