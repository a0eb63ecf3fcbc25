"""What a caller can say about a file, and what the reader says back."""

import io
import os
import sys
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypedDict, cast, get_args

from stealth_model._io import StrPath
from stealth_model.errors import UsageError

FileFormat = Literal["text", "note", "csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
Quoting = Literal["csv", "none"]


class ReadOptions(TypedDict, total=False):
    """Each settles what the reader would otherwise tell from the file. None leaves it to tell."""

    file_format: FileFormat | None
    text_encoding: str | None
    sheet: str | None
    header_row: int | None  # counted from 1, and 0 for no header
    separator: str | None
    quoting: Quoting | None


@dataclass
class ReadState:
    """How one file is being read. It holds none of the file's rows, so it is safe to show."""

    name: str
    wanted: str | None = None  # a column that the caller expects, which helps to find the header
    options: ReadOptions = field(default_factory=ReadOptions)
    file_format: str = ""
    encoding: str | None = None
    separator: str | None = None
    has_sep_line: bool = False  # Excel's own way to state the separator
    sheet: str | None = None
    text_columns: tuple[str, ...] = ()
    id_column: str | None = None
    rows: int = 0
    skipped: int = 0
    arrived: int = sys.maxsize
    """The lines that can be looked at without waiting. Only a live pipe has few."""


class Observer(Protocol):
    def row_read(self, reading: ReadState, row_id: str) -> None: ...
    def finished(self, reading: ReadState) -> None: ...
    def remark(self, line: str) -> None: ...


@dataclass(frozen=True, eq=False)
class TableSource:
    """A path that carries how to read it, so the code between caller and reader need not know."""

    path: StrPath
    options: ReadOptions
    observer: Observer | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)


def checked(options: ReadOptions) -> ReadOptions:
    """The options that were given, once each is known to be valid."""
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for name, choices in (("file_format", get_args(FileFormat)), ("quoting", get_args(Quoting))):
        if options.get(name) not in (None, *choices):
            raise UsageError(f"`{name}` is unknown. Choose from {', '.join(choices)}.")
    if (options.get("header_row") or 0) < 0:
        raise UsageError("`header_row` counts from 1. Give 0 for a table with no header.")
    if (separator := options.get("separator")) and (len(separator) > 1 or separator in ' "\r\n'):
        raise UsageError('`separator` is one mark, such as ";". For tabs give `file_format="tsv"`.')
    try:
        io.TextIOWrapper(io.BytesIO(), options.get("text_encoding") or "utf-8")
    except LookupError:
        raise UsageError("`text_encoding` is unknown. Give one such as utf-8 or cp1250.") from None
    return cast(ReadOptions, {name: one for name, one in options.items() if one is not None})
