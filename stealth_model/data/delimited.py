"""CSV and TSV, with whichever separator they were saved."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from stealth_model.data.decoding import MAX_LINE_CHARACTERS
from stealth_model.data.grids import NumberedCells, filled, grid_table, header_position, names_in
from stealth_model.data.tables import SAMPLE_ROWS, Table
from stealth_model.errors import StealthError

SEPARATORS = ",\t;|"

_NO_SEPARATOR = "\x1f"


def delimited_table(name: str, lines: Iterator[str], wanted: str | None) -> Table:
    # The limit is global to the module, and its default is too small for a long text.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    head = list(islice(lines, SAMPLE_ROWS))
    if head and head[0].startswith("```"):
        raise StealthError(f"{name} starts with a Markdown code fence. Delete both ``` lines.")
    if head and (stated := re.match(r"sep=(.)\s*$", head[0], re.IGNORECASE)):
        separator, head[0] = stated[1], "\n"
        if separator not in SEPARATORS + ":^~":
            raise StealthError(f"{name} states an unusual separator. Save it with commas.")
    else:
        separator = max(SEPARATORS + _NO_SEPARATOR, key=lambda one: _fit(head, one, wanted))
    # Many tools write TSV with no quoting at all, so that a text may start with a quote mark.
    quoted = separator != "\t" or not _has_stray_quote(head)
    return grid_table(name, _grid(name, chain(head, lines), separator, quoted), wanted)


def _fit(head: list[str], separator: str, wanted: str | None) -> tuple[int, int, bool]:
    """Prefer a known header, then a wide one. A header of one cell has no separator."""
    sample: list[list[str]] = []
    with suppress(csv.Error):
        sample.extend(csv.reader(head, delimiter=separator, skipinitialspace=True))
    position = header_position(sample, wanted)
    header = [] if position is None else sample[position]
    return names_in(header, wanted), filled(header), separator == _NO_SEPARATOR


def _has_stray_quote(head: list[str]) -> bool:
    try:
        list(csv.reader(head, delimiter="\t", strict=True))
    except csv.Error as error:
        return "expected after" in str(error)
    return False


def _grid(name: str, lines: Iterable[str], separator: str, quoted: bool) -> Iterator[NumberedCells]:
    last_line = ""

    def remembered() -> Iterator[str]:
        nonlocal last_line
        for last_line in lines:  # noqa: UP028
            yield last_line

    reader = csv.reader(
        remembered(),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    start = 1
    try:
        for cells in reader:
            yield start, [cell.strip(" \t") for cell in cells] if last_line.strip() else []
            start = reader.line_num + 1
    except csv.Error:
        raise StealthError(
            f"The row at line {start} of {name} has a quote mark that is not closed where its "
            'cell ends. Write a quote mark inside a text as "".'
        ) from None
