"""CSV and TSV, whose separator is the header's."""

import csv
import re
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import islice, tee

from stealth_model.data.decoding import MAX_LINE_CHARACTERS
from stealth_model.data.grids import Row, find_header, grid_table, names_in
from stealth_model.data.options import ReadState
from stealth_model.data.tables import SAMPLE_ROWS, Table
from stealth_model.errors import StealthError

SEPARATORS = "\t,;|"
_NO_SEPARATOR = "\x1f"
QUOTED = re.compile(r'(?:^|(?<=[\t,;|])) *"[^"]*(?:""[^"]*)*("?)', re.MULTILINE)
_LINES_HELD = 10_000  # while the header is sought


def delimited_table(reading: ReadState, lines: Iterator[str]) -> Table:
    ahead, lines = tee(lines)
    _wait_for_a_row(reading, ahead)
    ahead, lines = tee(lines)
    header, doubt = find_header(
        rows_ahead(islice(ahead, min(_LINES_HELD, reading.arrived)), reading), reading
    )
    if header is None:
        if not doubt and next(ahead, None):
            doubt = f"{reading.name} has no header in its first {_LINES_HELD:,} lines. Cut them."
        return Table(reading.name, [], iter(()), doubt=doubt)
    separator, quoting = header.separator, reading.options.get("quoting")
    reading.file_format = "tsv" if separator == "\t" else "csv"
    reading.separator = None if separator in ("\t", _NO_SEPARATOR) else separator
    ahead, lines = tee(islice(lines, header.line - 1, None))
    # Many tools write TSV with no quoting at all, so that a text may start with a quote mark.
    sample = islice(ahead, min(SAMPLE_ROWS, reading.arrived - header.line + 1))
    if separator == "\t" and not quoting and _has_stray_quote(sample):
        quoting = "none"
    return grid_table(reading, _grid(reading.name, lines, header, quoting), doubt)


def _wait_for_a_row(reading: ReadState, lines: Iterator[str]) -> None:
    """A pipe that pauses after its first line has not shown whether that is a title."""
    given = reading.options.get("header_row")
    numbered = enumerate(islice(lines, _LINES_HELD), start=1)
    used = (number for number, line in numbered if line.strip())
    needed = max(islice(used, 2 if given is None else 1), default=0)
    reading.arrived = max(reading.arrived, needed, given or 0)


def rows_ahead(lines: Iterable[str], reading: ReadState) -> Iterator[Row]:
    """Rows while the header is not known. One with the separator of the row above keeps it."""
    # The limit is global to the module, and its default is too small for a long text.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    options = reading.options
    stated = options.get("separator") or ("\t" if options.get("file_format") == "tsv" else None)
    last, in_quotes, inside = _NO_SEPARATOR, False, 0
    [lines] = tee(lines, 1)  # which can be copied, to see the next line
    for number, line in enumerate(lines, start=1):
        was_in_quotes = in_quotes
        in_quotes = "" in QUOTED.findall('"' * was_in_quotes + line)
        inside += was_in_quotes
        if inside > SAMPLE_ROWS:
            return
        if was_in_quotes and number != options.get("header_row"):
            continue
        if number == 1 and (found := re.match(r"sep=([^\w\s\"]|\t)\s*$", line, re.IGNORECASE)):
            stated, reading.has_sep_line = stated or found[1], True
            continue
        bare = QUOTED.sub("", line)
        marks = [one for one in SEPARATORS if one in bare] or [_NO_SEPARATOR]
        if last in marks and number != options.get("header_row"):
            marks = [last]
        splits = [Row(number, _cells(line, one), one) for one in stated or marks]
        if options.get("header_row") == 0 and len(splits) > 1 and "\t" not in marks:
            raise StealthError(f"{reading.name} has several separators. Name one with `separator`.")
        row = max(splits, key=lambda one: _as_header(one, reading.wanted))
        is_prose = row.separator != "\t" and f"{row.separator} " in bare
        # In a file that may be messages, "ID, expired" must not make their first words ids.
        names = names_in(row, reading.wanted) - (set() if reading.file_format else {"id"})
        if is_prose and names and " " not in "".join(row.cells):
            # "MRN, text" is a header if the line under it has as many cells.
            is_prose = len(_cells(next(copy(lines), ""), row.separator)) != len(row.cells)
        last = _NO_SEPARATOR if is_prose or not all(row.cells[:2]) else row.separator
        yield row._replace(is_prose=is_prose)


def _as_header(row: Row, wanted: str | None) -> tuple[int, bool, int]:
    return len(names_in(row, wanted)), row.separator == "\t", len(row.cells)


def _cells(line: str, separator: str) -> list[str]:
    start = line[: 2**16].strip("\r\n")
    cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True))
    return [cell.strip(" \t") for cell in cells] or [""]


def _has_stray_quote(head: Iterable[str]) -> bool:
    try:
        list(csv.reader(head, delimiter="\t", strict=True))
    except csv.Error as error:
        return "expected after" in str(error)
    return False


def _grid(name: str, lines: Iterator[str], header: Row, quoting: str | None) -> Iterator[Row]:
    raw, lines = tee(lines)
    reader = csv.reader(
        lines,
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    start, previous = header.line, ""
    try:
        for cells in reader:
            written = list(islice(raw, header.line + reader.line_num - start))
            spans_rows = len(written) > 1 and any("\t" in cell for cell in cells)
            if spans_rows and header.separator == "\t" and not quoting:
                raise StealthError(
                    f"A quote mark at line {start} of {name} may join several rows into one. Give "
                    '`quoting="none"` if it is part of the text, or else `quoting="csv"`.'
                )
            cells = [cell.strip(" \t") for cell in cells] if written[0].strip() else []
            # Python on Windows often ends a line with \r\r\n, which holds no blank row.
            if not (previous.endswith("\r") and written == ["\r\n"]):
                yield Row(start, cells)
            start, previous = start + len(written), written[-1]
    except csv.Error as error:
        if "field limit" in str(error):
            raise StealthError(
                f"A cell at line {start} of {name} is over 32 MiB. Split it."
            ) from None
        raise StealthError(
            f"The row at line {start} of {name} has a quote mark that is not closed where its "
            'cell ends. Write a quote mark inside a text as "", or give `quoting="none"`.'
        ) from None
