"""Rows under named columns, whatever the file's format, and the choice of text and id columns."""

import datetime
import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from stealth_model.data.options import Observer, ReadState
from stealth_model.data.records import Record
from stealth_model.errors import StealthError, UsageError

SAMPLE_ROWS = 64
"""How far a reader looks ahead to find the columns."""

TEXT_NAMES = {"text", "description", "message", "sentence", "body", "content", "note", "notes"}
TEXT_NAMES |= {"comment", "question", "query", "diagnosis", "term"}
HEADER_NAMES = TEXT_NAMES | {"id", "code", "label", "name", "title", "ciphertext", "key_id"}


Column = str | Sequence[str] | None
"""The one that holds the text, or several that hold its parts. None leaves it to be found."""


class Typed(str):
    """The text of a cell that its file holds as a number, a date or a truth value."""

    value: object = None
    number_format: str | None = None


def typed(text: str, value: object, number_format: str | None = None) -> str:
    cell = Typed(text)
    cell.value, cell.number_format = value, number_format
    return cell


def names_of(column: Column) -> list[str]:
    return [column] if isinstance(column, str) else list(column or ())


def note_of(cells: Mapping[str, str], keys: Sequence[str]) -> str:
    """Several cells each go under their column's name, which tells an assessment from the rest."""
    if len(keys) == 1:
        return str(cells.get(keys[0], ""))
    filled = [key for key in keys if cells.get(key, "").strip()]
    return "\n\n".join(f"{key.replace('_', ' ').upper()}:\n{cells[key]}" for key in filled)


def fold(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def as_text(value: object) -> str:
    """A typed cell as a person would have written it."""
    if value is None or value != value:
        return ""
    if isinstance(value, str | bytes):
        return value.hex() if isinstance(value, bytes) else value
    if isinstance(value, bool | list | dict):
        return typed(json.dumps(value, ensure_ascii=False, default=str), value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return typed(str(int(value)), value)
    if isinstance(value, datetime.datetime):
        return typed(value.isoformat(" ").removesuffix(" 00:00:00"), value)
    return typed(str(value), value)


def distinct_keys(names: dict[int, str]) -> dict[int, str]:
    """A key for each column, by its index. A repeated name gets its place, as in "x (3)"."""
    keys: dict[int, str] = {}
    taken, seen = set(names.values()), set()
    for index, name in names.items():
        key = name
        while name in seen and key in taken:
            key = f"{key} ({index + 1})"
        keys[index] = key
        taken.add(key)
        seen.add(name)
    return keys


@dataclass
class Table:
    name: str
    columns: list[str]
    rows: Iterator[dict[str, str]]
    sure_of_header: bool = True
    """False if the first row may be data. Its cells may then be private, and are never shown."""
    reading: ReadState | None = None
    doubt: str = ""
    """Why the table cannot be read, which matters only if its sheet is the one chosen."""
    titles: dict[str, str] = field(default_factory=dict)
    """The header's own cell for a row's key, where a column had no name or a repeated one."""
    observer: Observer | None = None

    def find(self, column: str) -> str | None:
        """The column's name as the file spells it."""
        matches = [name for name in self.columns if name == column]
        matches = matches or [name for name in self.columns if fold(name) == fold(column)]
        if len(matches) > 1:
            raise StealthError(f"{self.name} has two columns named {column!r}. Rename one.")
        return matches[0] if matches else None

    def find_any(self, columns: Iterable[str]) -> str | None:
        return next(filter(None, map(self.find, columns)), None)

    def require(self, column: str) -> str:
        if (found := self.find(column)) is None:
            raise StealthError(f"{self.name} has no column {column!r}. {self._choices()}")
        return found

    def records(self, column: Column, id_column: str | None) -> Iterator[Record]:
        if not self.columns:
            return
        id_name = self.find("id") if id_column is None else self.require(id_column)
        keys = tuple(map(self.require, names_of(column))) or (self._text_column(id_name),)
        if len(set(keys)) < len(keys):
            raise UsageError("`column` names one column twice. Name each once.")
        reading, watching = self.reading or ReadState(self.name), self.observer
        reading.text_columns, reading.id_column = keys, id_name
        for number, row in enumerate(self.rows, start=1):
            # A bare number in place of a missing id could be another row's id.
            row_id = str(number) if id_name is None else row.get(id_name) or f"row-{number}"
            others = {key: cell for key, cell in row.items() if key not in (id_name, *keys)}
            reading.rows = number
            if watching:
                watching.row_read(reading, row_id)
            yield Record(str(row_id), note_of(row, keys), others)
        if watching:
            watching.finished(reading)

    def _text_column(self, id_name: str | None) -> str:
        others = [name for name in self.columns if name != id_name]
        likely = [name for name in others if fold(name) in TEXT_NAMES]
        if found := self.find("text"):
            return found
        if len(likely) == 1:
            return likely[0]
        sure = self.sure_of_header or id_name
        if len(others) == 1 and sure and fold(others[0]) not in ("code", "label"):
            return others[0]
        raise StealthError(
            f"{self.name} has no column 'text', so name the one to read with `column`. "
            + self._choices()
        )

    def _choices(self) -> str:
        if not self.sure_of_header:
            return (
                "If its first row does not name the columns, give `header_row=0`, which numbers "
                "them from 1. If it does, `header_row=1` says so."
            )
        shown = ", ".join(repr(name[:40]) for name in self.columns[:20])
        return f"Its columns are {shown}{', ...' if len(self.columns) > 20 else ''}."
