"""Labelled texts, and when two labels count as the same."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stealth_model.data.records import Record
from stealth_model.data.tables import fold
from stealth_model.errors import StealthError

_LABEL_COLUMNS = ("label", "code")


def spelling(column: str, columns: Sequence[str]) -> str:
    """`column` as it is written among `columns`, if it is one of them in any case or spacing."""
    alike = (name for name in columns if fold(name) == fold(column))
    return column if column in columns else next(alike, column)


def filled(records: Iterable[Record]) -> list[Record]:
    """With an empty cell where a row lacks a column that another has, as one in JSON may."""
    rows = list(records)
    blank = {column: "" for row in rows for column in row.fields}
    return [replace(row, fields=blank | row.fields) for row in rows]


def column_of(record: Record, column: str | None, name: str) -> str:
    """`column` as the source `name` spells it. By default, one called label or code, or else ""."""
    spellings = {fold(key): key for key in record.fields}
    if column is None:
        return next((spellings[key] for key in _LABEL_COLUMNS if key in spellings), "")
    if fold(column) not in spellings:
        others = ", ".join(record.fields) or "none: it has only text"
        raise StealthError(f"{name} has no label column {column!r}. Choose from {others}.")
    return spellings[fold(column)]


def label_of(record: Record, column: str | None, name: str) -> str:
    found = column_of(record, column, name)
    return record.fields[found].strip() if found else ""


def alternatives(label: str, length: int | None = None) -> set[str]:
    """A label may list several right answers, joined by `|`. `length` keeps each one's start."""
    return {part.strip().casefold()[:length] for part in label.split("|")} - {""}


def agree(label: str, answer: str, length: int | None = None) -> bool:
    return not alternatives(label, length).isdisjoint(alternatives(answer, length))
