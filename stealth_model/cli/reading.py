"""For every command that reads a table: the options that say how, and a line on what was read."""

import sys
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from stealth_model._io import StrPath
from stealth_model.cli.console import many
from stealth_model.data.options import (
    FileFormat,
    Quoting,
    ReadOptions,
    ReadState,
    TableSource,
    checked,
)

# Rows stream, so the ids that are held to find repeats need a bound: about 70 MB.
_IDS_HELD = 1_000_000


MESSAGES = "TXT, CSV, TSV, JSON Lines, Parquet, .xlsx, a folder of .txt notes, or - for a pipe."


def _option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Reading tables")


NoteColumnsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column", help="The column of texts. Repeat it for a note that spans several columns."
    ),
]
FileFormatOption = Annotated[
    FileFormat | None, _option("The format. text has a message on each line, and note is all one.")
]
TextEncodingOption = Annotated[
    str | None, _option("How the text is stored, such as utf-8 or cp1250.")
]
SheetOption = Annotated[str | None, _option("The workbook's sheet, by name.")]
HeaderRowOption = Annotated[
    int | None,
    _option("The line that names the columns. With 0 there is none: they are 1, 2, ..."),
]
SeparatorOption = Annotated[str | None, _option("The mark between cells, such as ;")]
QuotingOption = Annotated[Quoting | None, _option("With none, a quote mark is part of the text.")]


@dataclass
class _Watched:
    reading: ReadState
    id_hashes: set[int] = field(default_factory=set)
    repeats: int = 0
    first_repeat: int = 0


class Tables:
    """The tables of one command. Each is read with its options, and reported when it ends."""

    def __init__(
        self,
        file_format: FileFormat | None = None,
        text_encoding: str | None = None,
        sheet: str | None = None,
        header_row: int | None = None,
        separator: str | None = None,
        quoting: Quoting | None = None,
    ) -> None:
        given = ReadOptions(
            file_format=file_format,
            text_encoding=text_encoding,
            sheet=sheet,
            header_row=header_row,
            separator=separator,
            quoting=quoting,
        )
        self._options = checked(given)
        self._open: dict[int, _Watched] = {}
        self._said: set[str] = set()

    def source(self, path: StrPath) -> TableSource:
        return TableSource(path, self._options, self)

    def row_read(self, reading: ReadState, row_id: str) -> None:
        watched = self._open.get(id(reading)) or self._open.setdefault(
            id(reading), _Watched(reading)
        )
        if hash(row_id) in watched.id_hashes:
            watched.repeats += 1
            watched.first_repeat = watched.first_repeat or reading.rows
        elif reading.id_column and len(watched.id_hashes) < _IDS_HELD:
            watched.id_hashes.add(hash(row_id))

    def finished(self, reading: ReadState) -> None:
        self._report(self._open.pop(id(reading), _Watched(reading)), "Read")

    def report_unfinished(self) -> None:
        """For a command that may stop before a table's end."""
        for watched in self._open.values():
            self._report(watched, "Read the start of")

    def _report(self, watched: _Watched, verb: str) -> None:
        lines = [f"{verb} {watched.reading.name}: {_described(watched.reading)}."]
        if watched.repeats:
            lines.append(
                f"warning: Rows of {watched.reading.name} that repeat an earlier id: "
                f"{watched.repeats:,}. The first is row {watched.first_repeat:,}. All are read."
            )
        for line in lines:
            self.remark(line)

    def remark(self, line: str) -> None:
        from tqdm import tqdm

        if line not in self._said:  # some commands read a file twice
            self._said.add(line)
            tqdm.write(line, file=sys.stderr)  # above any progress bar


def _described(reading: ReadState) -> str:
    if reading.file_format == "note":
        return f"one note, {reading.encoding}"
    if reading.file_format == "folder":
        others = many(reading.skipped, "other file")
        return f"{many(reading.rows, 'note')} in .txt files, ids by name, {others} skipped"
    parts = [
        reading.file_format,
        reading.encoding,
        reading.separator and f"separator {reading.separator!r}",
        reading.sheet and f"sheet {reading.sheet!r}",
        reading.file_format != "text"
        and f"text in {' and '.join(map(repr, reading.text_columns))}",
        f"ids in {reading.id_column!r}" if reading.id_column else "ids by row number",
        many(reading.rows, "row"),
        f"{many(reading.skipped, 'line')} skipped",
    ]
    return ", ".join(part for part in parts if part)
