"""A sender's own table: each row's note, and all the cells that stay with the sender."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice, tee
from typing import Unpack

from stealth_model.data.notes import is_folder
from stealth_model.data.options import ReadOptions, ReadState
from stealth_model.data.reading import open_table
from stealth_model.data.sources import Source, open_source
from stealth_model.data.tables import SAMPLE_ROWS, Column, Table, fold
from stealth_model.errors import StealthError

Cells = dict[str, str]


@dataclass(frozen=True)
class Columns:
    """A table's header, as it is to be written again."""

    titles: dict[str, str] = field(repr=False)
    """By each cell's key. Two columns can have one title."""
    note: tuple[str, ...] = ()
    """The keys of the cells that make up the note."""
    id: str | None = None
    separator: str = ","
    has_sep_line: bool = False

    @classmethod
    def of(cls, table: Table, keys: Iterable[str]) -> "Columns":
        reading = table.reading or ReadState(table.name)
        separator = "\t" if reading.file_format == "tsv" else reading.separator or ","
        titles = {key: table.titles.get(key, key) for key in keys}
        return cls(titles, reading.text_columns, reading.id_column, separator, reading.has_sep_line)

    def free_names(self, names: Iterable[str]) -> dict[str, str]:
        """The sender's columns keep their names. One of ours that would clash gets `answer_`."""
        free = {name: name for name in names}
        theirs = set(map(fold, self.titles))
        for name in free:
            if fold(name) in theirs:
                taken = theirs | set(map(fold, free.values()))
                while fold(free[name]) in taken:
                    free[name] = f"answer_{free[name]}"
        return free


@dataclass(frozen=True)
class SenderTable:
    columns: Columns
    rows: Iterator[tuple[str, Cells]]
    """Each row's note, and all its cells."""
    length: int | None
    """None for a pipe."""

    @classmethod
    def read(
        cls,
        source: Source,
        column: Column = None,
        id_column: str | None = None,
        *,
        name: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> "SenderTable":
        """A file is read through first, so that a fault in it is found before anything is sent.

        It is opened once, so both passes see one version of it.
        """
        with ExitStack() as opened:
            stream: Source = source
            start: int | None = 0
            if not is_folder(source):
                stream, name = opened.enter_context(open_source(source, name))
                start = stream.tell() if stream.seekable() else None

            def from_the_start() -> tuple[Table, Iterator[tuple[str, Cells]]]:
                if start is not None and hasattr(stream, "seek"):
                    stream.seek(start)
                table = opened.enter_context(
                    open_table(
                        stream, name=name, wanted=column, origin=source, notes=True, **options
                    )
                )
                return table, _rows(table, column, id_column)

            table, rows = from_the_start()
            head = list(islice(rows, SAMPLE_ROWS)) if start is None else []
            keys: Cells = {}
            length = 0
            for _, cells in head if start is None else rows:
                keys |= dict.fromkeys(cells, "")
                length += 1
            if not length:
                raise StealthError("The input has no rows. Give a file with at least one.")
            if start is not None:
                rows = from_the_start()[1]
            rows = _closing(opened.pop_all(), chain(head, rows), keys)
        return cls(Columns.of(table, keys), rows, None if start is None else length)


def _rows(table: Table, column: Column, id_column: str | None) -> Iterator[tuple[str, Cells]]:
    table.rows, whole = tee(table.rows)
    for record, cells in zip(table.records(column, id_column), whole, strict=True):
        yield record.text, cells


def _closing(
    opened: ExitStack, rows: Iterator[tuple[str, Cells]], keys: Cells
) -> Iterator[tuple[str, Cells]]:
    with opened:
        for number, (note, cells) in enumerate(rows, start=1):
            if not cells.keys() <= keys.keys():
                raise StealthError(
                    f"Row {number} has a column that the first {SAMPLE_ROWS} rows lack. "
                    "Give the input as a file, and not through a pipe."
                )
            yield note, cells
