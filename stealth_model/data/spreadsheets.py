"""Lines of CSV in which a spreadsheet finds no formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+| ?%)?")
_FORMULA_AHEAD = r'(?=[^\S\t\r\n]*"*[=+@-])'


def spreadsheet_safe(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula.

    One that splits rows at semicolons or tabs starts a cell after those, and after a line break.
    """
    return _safe_start(re.sub(rf"(?<=[;\t\r\n]){_FORMULA_AHEAD}", "'", cell))


def csv_line(cells: Iterable[object], separator: str = ",", *, own: Sequence[str] = ()) -> bytes:
    """`own` are a sender's cells, which come first, and whose insides are never changed."""
    kept = [cell if _NUMBER.fullmatch(cell) else _safe_start(cell) for cell in own]
    added = [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in cells]
    # Quotes hold a cell together in a program that splits rows at several marks at once.
    may_split = any(re.search(rf"[,;\t]{_FORMULA_AHEAD}", cell) for cell in own)
    line = io.StringIO()
    writer = csv.writer(
        line, delimiter=separator, quoting=csv.QUOTE_ALL if may_split else csv.QUOTE_MINIMAL
    )
    writer.writerow([*kept, *added])
    return line.getvalue().encode(errors="backslashreplace")


def _safe_start(cell: str) -> str:
    risky = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if risky else cell
