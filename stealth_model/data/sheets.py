"""Writing a workbook in which every cell keeps its type, and text stays text."""

import io
import math
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

from stealth_model.data.tables import Typed
from stealth_model.data.workbook import EXCEL_ROWS, MAX_UNPACKED_BYTES
from stealth_model.errors import StealthError

_CELL_UNITS = 32_767  # of UTF-16
_EXCEL_COLUMNS = 2**14
_EXCEL_DIGITS = 15
# XML cannot hold these, so the format spells them as _x000B_, and escapes what looks like that.
_UNFIT = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_HEADER_COLOUR, _MARK_COLOUR, _RULE_COLOUR = "DDE5F0", "FFF2CC", "C8C8C8"
_LINE_POINTS, _MOST_LINES = 15, 27  # Excel allows a row 409 points


class Heading(NamedTuple):
    title: str
    width: int
    """In characters. A width of 0 hides the column."""


class Marked(NamedTuple):
    """A cell that is coloured to draw the eye."""

    value: object


@dataclass
class Sheet:
    name: str
    headings: Sequence[Heading]
    rows: Iterable[Sequence[object]]
    frozen: int = 1
    """Columns that stay in view, as the header does."""
    choices: dict[tuple[str, ...], list[str]] = field(default_factory=dict)
    """Drop-down lists, each with its cells. Other values can still be typed there."""


def parts_of(text: str) -> list[str]:
    """`text` in pieces that each fit a cell."""
    if len(_escaped(text).encode("utf-16-le")) <= 2 * _CELL_UNITS:
        return [text]
    return parts_of(text[: len(text) // 2]) + parts_of(text[len(text) // 2 :])


def workbook_bytes(sheets: Iterable[Sheet]) -> bytes:
    """Made in memory. Left to itself, openpyxl puts each sheet's text in a temporary file."""
    from openpyxl import Workbook
    from openpyxl.writer.excel import ExcelWriter

    class InMemory(ExcelWriter):
        def write_worksheet(self, page: Any) -> None:
            page._drawing, page._rels = None, page._writer._rels
            self._archive.writestr(page.path[1:], page._writer.read())
            self.manifest.append(page)

    book, content = Workbook(write_only=True), io.BytesIO()
    book.properties.creator = "STEALTH"
    for sheet in sheets:
        _fill(book.create_sheet(sheet.name), sheet)
    InMemory(book, archive := zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED)).save()
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise StealthError("The workbook would be too large to read back. Split the input.")
    return content.getvalue()


def _fill(page: Any, sheet: Sheet) -> None:
    from openpyxl.cell import Cell
    from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet._writer import WorksheetWriter
    from openpyxl.worksheet.datavalidation import DataValidation

    if len(sheet.headings) > _EXCEL_COLUMNS:
        raise _too_large(sheet)
    for number, (_, width) in enumerate(sheet.headings, start=1):
        column = page.column_dimensions[get_column_letter(number)]
        column.width, column.hidden = width or 10, not width
    page.freeze_panes = f"{get_column_letter(sheet.frozen + 1)}2"
    page._writer = WorksheetWriter(page, io.BytesIO())
    page._writer.write_top()

    plain, marked, header = Cell(page), Cell(page), Cell(page)
    for model in plain, marked, header:
        model.alignment = Alignment("left", "top", wrap_text=True)
        model.border = Border(bottom=Side("thin", _RULE_COLOUR))
    marked.fill = PatternFill("solid", fgColor=_MARK_COLOUR)
    header.fill, header.font = (
        PatternFill("solid", fgColor=_HEADER_COLOUR),
        Font("Calibri", 11, b=True),
    )

    def cell(value: object, model: Any) -> Any:
        if isinstance(value, Marked):
            value, model = value.value, marked
        return _set(Cell(page, 1, 1, style_array=model and model._style), value)

    # A hidden cell that wrapped would still make its row tall.
    models = [plain if heading.width else None for heading in sheet.headings]
    page.append([cell(heading.title, header) for heading in sheet.headings])
    count = 1
    for row in sheet.rows:
        if (count := count + 1) > EXCEL_ROWS:
            raise _too_large(sheet)
        # Not every program fits a row to its text when it opens a file.
        lines = max(map(_lines, row, sheet.headings))
        page.row_dimensions[count].height = _LINE_POINTS * min(lines, _MOST_LINES)
        page.append([cell(*pair) for pair in zip_longest(row, models)])
        del page.row_dimensions[count]
    page.auto_filter.ref = f"A1:{get_column_letter(len(sheet.headings))}{count}"
    for choices, places in sheet.choices.items():
        listed = f'"{",".join(choices)}"'
        page.data_validations.append(
            DataValidation("list", listed, allow_blank=True, sqref=" ".join(places))
        )
    page.close()


def _lines(value: object, heading: Heading) -> int:
    text = value.value if isinstance(value, Marked) else value
    if not (isinstance(text, str) and heading.width):
        return 1
    return sum(len(line) // (heading.width - 2) + 1 for line in text.split("\n"))


def _set(cell: Any, value: object) -> Any:
    if isinstance(value, Typed) and _excel_holds(value.value):
        cell.value = value.value
        cell.number_format = value.number_format or cell.number_format
    elif isinstance(value, str):
        cell.value = _escaped(value) or None
        if value:
            cell.data_type = "s"  # openpyxl would take =1+1 for a formula, and #N/A for an error
        if value.startswith(tuple("=+-@")):
            cell.quotePrefix = True  # so that it is still text after an edit
    else:
        cell.value = value
    return cell


def _excel_holds(value: object) -> bool:
    """Any other value would change, so it is written as text."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _EXCEL_DIGITS
    if isinstance(value, date | time):
        return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    return isinstance(value, timedelta)


def _escaped(text: str) -> str:
    return _UNFIT.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _too_large(sheet: Sheet) -> StealthError:
    return StealthError(f"The sheet {sheet.name} is larger than Excel allows. Write a .csv file.")
