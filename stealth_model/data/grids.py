"""Finding the table in a grid of cells, as CSV files and worksheets hold them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

from stealth_model.data.options import ReadState
from stealth_model.data.tables import (
    HEADER_NAMES,
    SAMPLE_ROWS,
    TEXT_NAMES,
    Table,
    distinct_keys,
    fold,
)
from stealth_model.errors import StealthError


class Row(NamedTuple):
    line: int
    cells: list[str]
    separator: str = ""
    is_prose: bool = False  # its commas are a sentence's


def names_in(row: Row, wanted: str | None) -> set[str]:
    """The cells that are usual names of columns."""
    return set(map(fold, row.cells)) & (HEADER_NAMES | {fold(wanted or "text")})


def is_plainly_header(row: Row, wanted: str | None) -> bool:
    """Whether it names a column of the caller's own, or `id` and another usual one."""
    names, asked = names_in(row, wanted), {fold(wanted or "text")} - {"text"}
    return bool(names & asked or ("id" in names and len(names) > 1))


def find_header(rows: Iterable[Row], reading: ReadState) -> tuple[Row | None, str]:
    """The first row, or the one under a title; and the refusal to give if two rows fit."""
    given, wanted = reading.options.get("header_row"), reading.wanted
    used = (row for row in rows if any(row.cells) and row.line >= (given or 0))
    header = next(used, None)
    if given and (header is None or header.line != given):
        return None, f"Line {given} of {reading.name} names no column. Check `header_row`."
    if header is None or given is not None:
        return header, ""
    text, above = fold(wanted or "text"), [header]
    for row in islice(used, SAMPLE_ROWS):
        had, names = names_in(header, wanted), names_in(row, wanted)
        parted, wider = row.line > above[-1].line + 1, _width(row) > max(map(_width, above))
        if text in had and above[-1] is header and not parted:
            break
        is_title, plain = not had & (TEXT_NAMES | {"id", text}), is_plainly_header(row, wanted)
        dated = is_title and _has_values(header) and not _has_values(row)
        set_apart = parted or wider or (is_title and plain) or (dated and len(above) == 1)
        says_more = len(names) > len(had) or text in names - had or (wider and (names or is_title))
        if set_apart and says_more and (plain or not row.is_prose):
            only_names = len(names) == sum(map(bool, row.cells))
            by_names = (plain or only_names) and (wider or len(above) == 1)
            under_title = wider or plain or (dated and parted) or (only_names and len(names) > 1)
            if not (by_names or (wider and parted) or (is_title and under_title)):
                return row, (
                    f"The header of {reading.name} could be line {header.line} or line {row.line}. "
                    "Say which with `header_row`."
                )
            header = row
        above.append(row)
    return header, ""


def _has_values(row: Row) -> bool:
    """A sentence, a date or a number, which a title or a row of data has and a header has not."""
    return row.is_prose or any(re.search(r"\b\d", cell) for cell in row.cells)


def _width(row: Row) -> int:
    """A title is one cell wide, in whichever column it stands."""
    filled = [index for index, cell in enumerate(row.cells, start=1) if cell]
    return filled[-1] if len(filled) > 1 else 1


def grid_table(reading: ReadState, grid: Iterator[Row], doubt: str = "") -> Table:
    """`grid` starts at the header, or at the first row of a table that has none."""
    first, given = next(grid), reading.options.get("header_row")
    names, reading.skipped = first.cells, first.line - 1
    if given == 0:
        names, grid = [str(number + 1) for number in range(len(names))], chain([first], grid)
    ahead, grid = tee(grid)
    sample = () if all(names) else islice(ahead, SAMPLE_ROWS)
    in_use = {index for row in sample for index, cell in enumerate(row.cells) if cell}
    columns = {
        index: name or f"column {index + 1}"
        for index, name in enumerate(names)
        if name or index in in_use
    }
    usual = names_in(first, reading.wanted)
    sure = given is not None or "id" in usual or len(usual) >= min(2, len(columns))
    keys = distinct_keys(columns)
    titles = {key: names[index] for index, key in keys.items() if key != names[index]}
    rows = _rows(reading, keys, grid)
    return Table(reading.name, list(columns.values()), rows, sure, reading, doubt, titles)


def _rows(
    reading: ReadState, keys: dict[int, str], body: Iterator[Row]
) -> Iterator[dict[str, str]]:
    blanks = 0
    for line, cells, *_ in body:
        if not any(cells) and not len(cells) == len(keys) == 1:  # "" is an empty text, not a gap
            blanks += 1
            reading.skipped += 1
            continue
        if len(keys) == 1:  # where a blank row is an empty cell, unless nothing follows it
            yield from (dict.fromkeys(keys.values(), "") for _ in range(blanks))
            reading.skipped -= blanks
        blanks = 0
        if any(cell and index not in keys for index, cell in enumerate(cells)):
            raise StealthError(
                f"Line {line} of {reading.name} has a cell with no column name above it. "
                "Put quotes around a text that holds the separator, name the column, or give "
                "`header_row`."
            )
        yield {key: cells[index] if index < len(cells) else "" for index, key in keys.items()}
