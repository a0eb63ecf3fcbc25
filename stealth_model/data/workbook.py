"""Excel workbooks (.xlsx)."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import dropwhile, islice, tee
from typing import Any, BinaryIO

from stealth_model.data.grids import Row, find_header, grid_table
from stealth_model.data.options import ReadState
from stealth_model.data.tables import SAMPLE_ROWS, TEXT_NAMES, Table, as_text, fold, typed
from stealth_model.errors import StealthError

MAX_UNPACKED_BYTES = 512 * 2**20
EXCEL_ROWS = 2**20

_LITERAL = r'\\.|"[^"]*"|[-() ]'


def open_workbook(stream: BinaryIO, name: str) -> Any:
    from openpyxl import load_workbook

    with _refusing_damage(name), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(stream) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise StealthError(f"{name} unpacks to over 512 MiB. Save it as CSV.")
        return load_workbook(stream, read_only=True, data_only=True, keep_links=False)


def workbook_table(reading: ReadState, stream: BinaryIO) -> Table:
    """The sheet asked for, or the only visible one with cells, or with a column of texts."""
    name, asked = reading.name, reading.options.get("sheet")
    book = open_workbook(stream, name)
    with _refusing_damage(name), warnings.catch_warnings(action="ignore"):
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        named = [sheet for sheet in book.worksheets if fold(sheet.title) == fold(asked or "")]
        if asked and not named:
            raise StealthError(f"{name} has no sheet {asked!r}. Check `sheet`.")
        tables = [_table(replace(reading, sheet=sheet.title), sheet) for sheet in named or visible]
    pairs = list(zip(tables, named or visible, strict=True))
    used = [(table, sheet) for table, sheet in pairs if table.columns] or pairs[:1]
    if len(used) == 1:
        return used[0][0]
    found = [table for table, _ in used if table.find(reading.wanted or "text")]
    if not found and not reading.wanted:
        found = [table for table, sheet in used if _holds_texts(table, sheet, tables)]
    if len(found) != 1:
        column = repr(reading.wanted) if reading.wanted else "that plainly holds the texts"
        raise StealthError(
            f"{name} has several sheets, and {len(found) or 'none'} of them with a column "
            f"{column}. Name one with `sheet`."
        )
    return found[0]


def _holds_texts(table: Table, sheet: Any, tables: list[Table]) -> bool:
    """Whether a column has a usual name, on a sheet that does not just explain the workbook."""
    names = set(map(fold, table.columns))
    if not names & (TEXT_NAMES - {"description"}) or names == {"notes"}:
        return False
    rows = islice(_grid(table.name, sheet), SAMPLE_ROWS)
    listed = {fold(row.cells[0]) for row in rows if row.cells} - names
    others = (set(map(fold, other.columns)) for other in tables)
    return not any(2 * len(listed & columns) > len(columns) for columns in others)


def _table(reading: ReadState, sheet: Any) -> Table:
    ahead, grid = tee(_grid(reading.name, sheet))
    header, doubt = find_header(ahead, reading)
    if header is None:
        return Table(reading.name, [], iter(()), doubt=doubt)
    return grid_table(reading, dropwhile(lambda row: row.line < header.line, grid), doubt)


def sheet_rows(name: str, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and cells."""
    with _refusing_damage(name):
        sheet.reset_dimensions()  # some writers state too small a range
        for number, row in enumerate(sheet.iter_rows(), start=1):
            if number > EXCEL_ROWS:
                raise StealthError(f"{name} has more rows than Excel allows. Save it as CSV.")
            yield number, [_cell(cell) for cell in row]


def _grid(name: str, sheet: Any) -> Iterator[Row]:
    for number, row in sheet_rows(name, sheet):
        cells = [cell.strip(" \t") if type(cell) is str else cell for cell in row]
        yield Row(number, cells if any(cells) else [])


def _cell(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    if cell.value is None or isinstance(cell.value, str):
        return unescape(cell.value or "")
    return typed(_shown(cell), cell.value, cell.number_format)


def _shown(cell: Any) -> str:
    """The cell as Excel shows it, where that matters: 007, 250.10, 01234-5678 or 12.5%."""
    value = cell.value
    if type(value) not in (int, float):
        return as_text(value)
    pattern = cell.number_format
    if "%" in (marks := re.sub(_LITERAL, "", pattern.partition(";")[0])):
        percent = Decimal(f"{value:.15g}").scaleb(2)  # Excel keeps 15 digits, and none is dropped
        padded = f"{percent:.{marks.partition('.')[2].count('0')}f}"
        return f"{padded}%" if Decimal(padded) == percent else f"{percent:f}%"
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
