"""Finding the table in a grid of cells, as CSV files and worksheets hold them."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from stealth_model.data.tables import HEADER_NAMES, SAMPLE_ROWS, Table, fold
from stealth_model.errors import StealthError

Cells = list[str]
NumberedCells = tuple[int, Cells]


def filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def names_in(cells: Cells, wanted: str | None) -> int:
    """How many cells are likely names of columns."""
    return len({fold(cell) for cell in cells} & (HEADER_NAMES | {fold(wanted or "text")}))


def header_position(sample: Sequence[Cells], wanted: str | None) -> int | None:
    """The header is the first row, unless the rows above a later one look like a title."""
    used = [position for position, cells in enumerate(sample) if any(cells)]
    if not used:
        return None
    widest = max(map(filled, sample))
    # Above a single column, a title such as "Notes" could pass for the header.
    if widest == 1 and len(used) > 1 and used[1] > used[0] + 1:
        second = {fold(cell) for cell in sample[used[1]]}
        if fold(wanted or "text") in second - set(map(fold, sample[used[0]])):
            return used[1]
    for position in used:
        cells = sample[position]
        if not (names := names_in(cells, wanted)):
            continue
        # "Name,Ward 3" above a wider table is a detail of the export, not its header.
        spans_the_table = filled(cells) == widest or (filled(cells) == widest - 1 and names > 1)
        has_wanted = fold(wanted or "text") in map(fold, cells)
        above = max(map(filled, sample[:position]), default=0)
        stands_apart = above < filled(cells) or names > 1 or not any(sample[position - 1])
        if (has_wanted or spans_the_table) and stands_apart:
            return position
    # A corner cell may be empty, as above the row numbers that pandas writes.
    needed = max(min(2, widest), widest - 1)
    return next(position for position in used if filled(sample[position]) >= needed)


def grid_table(name: str, grid: Iterator[NumberedCells], wanted: str | None) -> Table:
    """`grid` gives each row's line in the file and its cells, stripped of spaces."""
    sample = list(islice(grid, SAMPLE_ROWS))
    while sample and not any(any(cells) for _, cells in sample):
        sample = list(islice(grid, SAMPLE_ROWS))
    position = header_position([cells for _, cells in sample], wanted)
    if position is None:
        return Table(name, [], iter(()))
    header, body = sample[position][1], sample[position + 1 :]
    in_use = {index for _, cells in body for index, cell in enumerate(cells) if cell}
    columns = {
        index: cell or f"column {index + 1}"
        for index, cell in enumerate(header)
        if cell or index in in_use
    }
    rows = _rows(name, columns, chain(body, grid))
    return Table(name, list(columns.values()), rows, names_in(header, wanted) > 0)


def _rows(
    name: str, columns: dict[int, str], body: Iterator[NumberedCells]
) -> Iterator[dict[str, str]]:
    keys: dict[int, str] = {}
    for index, column in columns.items():
        keys[index] = f"{column} ({index + 1})" if column in keys.values() else column
    for line, cells in body:
        # A lone empty cell is how a file of one column writes an empty text.
        if not any(cells) and not len(cells) == len(keys) == 1:
            continue
        if any(cell and index not in keys for index, cell in enumerate(cells)):
            raise StealthError(
                f"Line {line} of {name} has a cell with no column name above it. "
                "Put quotes around a text that holds the separator, or name the column."
            )
        yield {key: cells[index] if index < len(cells) else "" for index, key in keys.items()}
