"""Excel workbooks (.xlsx)."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from stealth_model.data.grids import NumberedCells, grid_table
from stealth_model.data.tables import Table, as_text
from stealth_model.errors import StealthError

MAX_UNPACKED_BYTES = 512 * 2**20

_EXCEL_ROWS = 2**20


def workbook_table(name: str, stream: BinaryIO, wanted: str | None) -> Table:
    """The only visible sheet with cells, or else the only one with the wanted column."""
    from openpyxl import load_workbook

    with _refusing_damage(name), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(stream) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise StealthError(f"{name} unpacks to over 512 MiB. Save it as CSV.")
        book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        tables = [grid_table(name, _grid(name, sheet), wanted) for sheet in sheets]
    tables = [table for table in tables if table.columns] or [Table(name, [], iter(()))]
    if len(tables) > 1:
        tables = [table for table in tables if table.find(wanted or "text")]
    if len(tables) != 1:
        raise StealthError(
            f"{name} has several sheets, and {len(tables) or 'none'} of them with a column "
            f"{wanted or 'text'!r}. Give `column`, or save the sheet as a file of its own."
        )
    return tables[0]


def _grid(name: str, sheet: Any) -> Iterator[NumberedCells]:
    with _refusing_damage(name):
        sheet.reset_dimensions()  # some writers state too small a range
        for number, row in enumerate(sheet.iter_rows(), start=1):
            if number > _EXCEL_ROWS:
                raise StealthError(f"{name} has more rows than Excel allows. Save it as CSV.")
            cells = [_shown(cell) for cell in row]
            yield number, cells if any(cells) else []


def _shown(cell: Any) -> str:
    """The cell as Excel shows it, where that matters to a code: 007, or 250.10."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return unescape(value).strip(" \t")
    if type(value) in (int, float) and (
        zeros := re.fullmatch(r"0+(?:\.(0+))?", cell.number_format)
    ):
        decimals = len(zeros[1] or "")
        if round(value, decimals) == value:
            return f"{value:0{len(zeros[0])}.{decimals}f}"
    return as_text(value)


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except StealthError:
        raise
    except Exception:  # openpyxl lets through whatever its ZIP and XML parsers raise
        raise StealthError(f"{name} is not a whole .xlsx workbook. Save it again.") from None
