"""JSON Lines, and a JSON array of rows."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice

from stealth_model.data.tables import SAMPLE_ROWS, Table, as_text, fold
from stealth_model.errors import StealthError

MAX_ARRAY_CHARACTERS = 64 * 2**20

_SURROGATE = re.compile("[\ud800-\udfff]")


class _Decimal(float):
    """Prints as it was typed: the code 250.10 is not the code 250.1."""

    def __init__(self, typed: str) -> None:
        self.typed = typed


_DECODER = json.JSONDecoder(parse_float=_Decimal)


def json_table(name: str, lines: Iterator[str]) -> Table:
    rows = (_row(value, place) for place, value in _values(name, lines))
    sample = list(islice(rows, SAMPLE_ROWS))
    columns = list(dict.fromkeys(key for row in sample for key in row))
    if sample and not columns:
        columns = ["text"]
    # Where no row tells "Text" from "text", they are one column.
    if all(len(set(map(fold, row))) == len(row) for row in sample):
        spelling = {fold(column): column for column in reversed(columns)}
        columns = [column for column in columns if spelling[fold(column)] == column]
        return Table(name, columns, (_respelt(row, spelling) for row in chain(sample, rows)))
    return Table(name, columns, chain(sample, rows))


def starts_json(line: str) -> bool:
    return bool(re.match(r'\{\s*"|\[\s*(\{|$)', line))


def _respelt(row: dict[str, str], spelling: dict[str, str]) -> dict[str, str]:
    return {spelling.get(fold(key), key): cell for key, cell in row.items()}


def _values(name: str, lines: Iterator[str]) -> Iterator[tuple[str, object]]:
    first = True
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        if first and line.lstrip().startswith("["):
            yield from _array(name, chain([line], lines))
            return
        first = False
        place = f"Line {number} of {name}"
        yield place, _parse(line, place)


def _array(name: str, lines: Iterator[str]) -> Iterator[tuple[str, object]]:
    held, size = [], 0
    for line in lines:
        size += len(line)
        if size > MAX_ARRAY_CHARACTERS:
            raise StealthError(f"{name} is a JSON array of over 64 MiB. Save it as JSON Lines.")
        held.append(line)
    values = _parse("".join(held), name)
    assert isinstance(values, list)
    for number, value in enumerate(values, start=1):
        yield f"Item {number} of {name}", value


def _parse(content: str, place: str) -> object:
    try:
        return _DECODER.decode(content)
    except (ValueError, RecursionError):
        raise StealthError(
            f"{place} is not valid JSON. Write an object a line, with no comma or comment between."
        ) from None


def _row(value: object, place: str) -> dict[str, str]:
    if isinstance(value, str):
        value = {"text": value}
    if not isinstance(value, dict):
        raise StealthError(f'{place} is not an object. Write it as {{"text": "..."}}.')
    return {_cell(key): _cell(cell) for key, cell in value.items()}


def _cell(value: object) -> str:
    text = value.typed if isinstance(value, _Decimal) else as_text(value)
    # JSON can escape half of a surrogate pair, as in a cut emoji. UTF-8 cannot hold one.
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
