"""Excel workbooks (.xlsx)."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import dropwhile, tee
from typing import Any, BinaryIO

from stealth_model.data.grids import Row, find_header, grid_table
from stealth_model.data.options import Reading
from stealth_model.data.tables import Table, as_text, fold
from stealth_model.errors import StealthError

MAX_UNPACKED_BYTES = 512 * 2**20

_EXCEL_ROWS = 2**20
_LITERAL = r'\\.|"[^"]*"|[-() ]'


def workbook_table(reading: Reading, stream: BinaryIO) -> Table:
    """The sheet asked for, or the only visible one with cells, or with the wanted column."""
    from openpyxl import load_workbook

    name, asked, text = reading.name, reading.options.get("sheet"), reading.wanted or "text"
    with _refusing_damage(name), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(stream) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise StealthError(f"{name} unpacks to over 512 MiB. Save it as CSV.")
        book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        named = [sheet for sheet in book.worksheets if fold(sheet.title) == fold(asked or "")]
        if asked and not named:
            raise StealthError(f"{name} has no sheet {asked!r}. Check `sheet`.")
        tables = [_table(replace(reading, sheet=sheet.title), sheet) for sheet in named or visible]
    tables = [table for table in tables if table.columns] or tables[:1]
    if len(tables) > 1:
        tables = [table for table in tables if table.find(text)]
    if len(tables) != 1:
        raise StealthError(
            f"{name} has several sheets, and {len(tables) or 'none'} of them with a column "
            f"{text!r}. Name one with `sheet`."
        )
    return tables[0]


def _table(reading: Reading, sheet: Any) -> Table:
    ahead, grid = tee(_grid(reading.name, sheet))
    header, doubt = find_header(ahead, reading)
    if header is None:
        return Table(reading.name, [], iter(()), doubt=doubt)
    return grid_table(reading, dropwhile(lambda row: row.line < header.line, grid), doubt)


def _grid(name: str, sheet: Any) -> Iterator[Row]:
    with _refusing_damage(name):
        sheet.reset_dimensions()  # some writers state too small a range
        for number, row in enumerate(sheet.iter_rows(), start=1):
            if number > _EXCEL_ROWS:
                raise StealthError(f"{name} has more rows than Excel allows. Save it as CSV.")
            cells = [_shown(cell) for cell in row]
            yield Row(number, cells if any(cells) else [])


def _shown(cell: Any) -> str:
    """The cell as Excel shows it, where that matters to a code: 007, 250.10 or 01234-5678."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return unescape(value).strip(" \t")
    if type(value) not in (int, float):
        return as_text(value)
    pattern = cell.number_format
    if zeros := re.fullmatch(r"0+(?:\.(0+))?", pattern):
        decimals = len(zeros[1] or "")
        if round(value, decimals) == value:
            return f"{value:0{len(zeros[0])}.{decimals}f}"
    elif re.fullmatch(f"(0|{_LITERAL})+", pattern) and value >= 0 and value % 1 == 0:
        parts = re.findall(f"0|{_LITERAL}", pattern)
        digits = f"{int(value):0{parts.count('0')}}"
        spare = len(digits) - parts.count("0") + 1  # the first place takes any extra digits
        places = iter([digits[:spare], *digits[spare:]])
        return "".join(next(places) if part == "0" else part.strip('"\\') for part in parts)
    return as_text(value)


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except StealthError:
        raise
    except Exception:  # openpyxl lets through whatever its ZIP and XML parsers raise
        raise StealthError(f"{name} is not a whole .xlsx workbook. Save it again.") from None
