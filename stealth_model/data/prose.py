"""Telling a table from a text a line, where a file's name does not.

A table that is read as prose has its record numbers sent as text, so any doubt is a refusal.
"""

import re
from collections.abc import Iterator
from itertools import islice

from stealth_model.data.delimited import QUOTED, SEPARATORS, rows_ahead
from stealth_model.data.grids import find_header, is_plainly_header, names_in
from stealth_model.data.options import ReadState
from stealth_model.data.tables import HEADER_NAMES, SAMPLE_ROWS, fold
from stealth_model.errors import StealthError

_TITLE_LINES = 8
_LINE_START = 2**12  # enough of a line to see whether it is a row
_ID_NAME = re.compile(r"(\w+[ _])?(id|mrn|number)")
_RECORD_NUMBER = re.compile(r"[\w#/-]*\d{3}[\w/-]*")
_NUMBERED_LINE = re.compile(r" *[\w#/-]*(\d{3}  |\d{5}[ :])")  # columns that are set by spaces
# Prose has a space after a comma or a semicolon, except in a number such as 38,5.
_BARE_MARK = re.compile(r"\S *\t|\||;\S|(?<!\d),\S|,[^\s\d]|^\S*,\S")


def is_table(reading: ReadState, lines: Iterator[str], is_txt: bool) -> bool:
    """Whether a file whose name does not say so is a table. Refuses one that may be."""
    head = list(islice(lines, min(SAMPLE_ROWS, reading.arrived)))
    while len(head) < SAMPLE_ROWS and _needs_more(head) and (line := next(lines, None)):
        head.append(line)
    reading.arrived = max(reading.arrived, len(head))
    if _has_header(reading, head[:_TITLE_LINES], is_txt):
        return True
    if _may_be_rows(head):
        raise _in_doubt(reading)
    return False


def while_prose(reading: ReadState, lines: Iterator[str]) -> Iterator[str]:
    """A pipe that paused was judged on a few lines. It stops if the next ones are a table's."""
    head: list[str] = []
    given = 0
    for line in islice(lines, SAMPLE_ROWS):
        head.append(line)
        if len(head) > reading.arrived:
            if _may_be_rows(head):
                raise _in_doubt(reading)
            if _needs_more(head):
                continue
        yield from head[given:]
        given = len(head)
    yield from head[given:]
    yield from lines


def check_lone_column(reading: ReadState, lines: Iterator[str]) -> None:
    """A title such as "Notes" looks like the header of one column, whose texts are whole rows."""
    header = reading.skipped + 1
    if _may_be_rows(list(islice(lines, header, min(header + SAMPLE_ROWS, reading.arrived)))):
        raise StealthError(
            f"Line {header} of {reading.name} could be a header or a title. "
            "Give the header's line with `header_row`."
        )


def _has_header(reading: ReadState, head: list[str], is_txt: bool) -> bool:
    rows = list(rows_ahead(head, reading))
    header, _ = find_header(rows, reading)
    if header is None:
        return False
    names, text = names_in(header, reading.wanted), fold(reading.wanted or "text")
    above = [row for row in rows if any(row.cells) and row.line < header.line]
    if (text != "text" and text in names) or len(header.cells) == 1:
        return text in names and (text != "text" or not (above or is_txt))
    below = {len(row.cells) for row in rows if any(row.cells) and row.line > header.line}
    even, plain = below == {len(header.cells)}, is_plainly_header(header, reading.wanted)
    titled = even and (plain or len(above) == 1 or (above and above[-1].line < header.line - 1))
    if (names & {"id", text} or len(names) > 1) and not header.is_prose and (titled or not above):
        return True
    if plain or (even and (names or not (above or header.is_prose))):
        raise _in_doubt(reading)
    return False


def _needs_more(head: list[str]) -> bool:
    """Whether the lines are blank, or end in one that may be a table's first."""
    signs = _signs(head)
    return not signs or (signs[-1] > 0 and not any(signs[-2:-1]))


def _may_be_rows(head: list[str]) -> bool:
    """Whether, under any title, at least half of the lines look like rows, of whatever widths."""
    signs = _signs(head)
    for start, sign in enumerate(signs):
        rest, enough = signs[start:], 2 if start < _TITLE_LINES else _TITLE_LINES
        if sign and sum(rest) >= enough and 2 * rest.count(0) <= len(rest):
            return True
    return False


def _signs(head: list[str]) -> list[int]:
    """For each line that is not blank: 0 for prose, 1 if it may be a row, 2 if it hardly is not."""
    text = "\n".join(line[:_LINE_START].rstrip() for line in head)
    bare = QUOTED.sub(lambda quoted: re.sub(f'[{SEPARATORS}"\n]', "", quoted[0]), text)
    return [_sign(line) for line in bare.split("\n") if line.strip()]


def _sign(line: str) -> int:
    cells = [cell.strip(' "') for cell in re.split(f"[{SEPARATORS}]", line)]
    if len(cells) == 1:
        return int(bool(_NUMBERED_LINE.match(line)))
    if _RECORD_NUMBER.fullmatch(cells[0]) or any(_ID_NAME.fullmatch(fold(one)) for one in cells):
        return 2
    numbered = re.fullmatch(r"\D?\d+", cells[0]) or any(map(_RECORD_NUMBER.fullmatch, cells))
    named = all(cell.istitle() or fold(cell) in HEADER_NAMES for cell in cells)
    return int(bool(numbered or named or _BARE_MARK.search(line)))


def _in_doubt(reading: ReadState) -> StealthError:
    return StealthError(
        f"{reading.name} could be a table or a text a line. "
        'Give `file_format="csv"` or `file_format="text"`, or for one note `file_format="note"`.'
    )
