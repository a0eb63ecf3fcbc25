"""JSON Lines, and a JSON document that holds rows."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice

from stealth_model.data.options import ReadState
from stealth_model.data.tables import SAMPLE_ROWS, TEXT_NAMES, Table, as_text, fold, typed
from stealth_model.errors import StealthError

MAX_DOCUMENT_CHARACTERS = 64 * 2**20

_SURROGATE = re.compile("[\ud800-\udfff]")


class _Decimal(float):
    """Prints as it was typed: the code 250.10 is not the code 250.1."""

    def __init__(self, typed: str) -> None:
        self.typed = typed


_DECODER = json.JSONDecoder(parse_float=_Decimal)


def json_table(reading: ReadState, lines: Iterator[str]) -> Table:
    rows = (_row(value, place) for place, value in _values(reading, lines))
    sample = list(islice(rows, min(SAMPLE_ROWS, reading.arrived)))
    columns = list(dict.fromkeys(key for row in sample for key in row))
    if sample and not columns:
        columns = ["text"]
    rest: Iterator[dict[str, str]] = chain(sample, rows)
    # Where no row tells "Text" from "text", they are one column.
    if all(len(set(map(fold, row))) == len(row) for row in sample):
        spelling = {fold(column): column for column in reversed(columns)}
        columns = [column for column in columns if spelling[fold(column)] == column]
        rest = ({spelling.get(fold(key), key): cell for key, cell in row.items()} for row in rest)
    # The keys of a lone object may be its texts.
    sure = len(sample) > 1 or len(columns) == 1 or "id" in map(fold, columns)
    return Table(reading.name, columns, rest, sure, reading)


def starts_json(line: str) -> bool:
    return bool(re.match(r'\{\s*("|$)|\[\s*(\{|$)', line))


def _values(reading: ReadState, lines: Iterator[str]) -> Iterator[tuple[str, object]]:
    name, used = reading.name, _used(reading, lines)
    head = list(islice(used, 1))
    # A flat object is one row, whether or not more follow, so a live pipe need not send another.
    if head and reading.arrived == 1 and re.fullmatch(r"\s*\{[^\[{]*\}\s*", head[0][1]):
        reading.file_format = "jsonl"
    else:
        head += islice(used, 1)
    start = head[0][1].strip() if head else ""
    one_object = start == "{" or (len(head) == 1 and reading.file_format != "jsonl")
    if not (one_object or start.startswith("[")):
        reading.file_format = "jsonl"
        for number, line in chain(head, used):
            place = f"Line {number} of {name}"
            yield place, _parse(line, place)
        return
    held, size, reading.file_format = [], 0, "json"
    for line in chain((line for _, line in head), lines):
        size += len(line)
        if size > MAX_DOCUMENT_CHARACTERS:
            raise StealthError(f"{name} is a JSON document of over 64 MiB. Save it as JSON Lines.")
        held.append(line)
    for number, value in enumerate(_items(_parse("".join(held), name), reading), start=1):
        yield f"Item {number} of {name}", value


def _used(reading: ReadState, lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            yield number, line
        else:
            reading.skipped += 1


def _items(document: object, reading: ReadState) -> list:
    """The rows of an array, of an object around one, or of an object of columns (pandas)."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    names = {fold(reading.wanted)} if reading.wanted else TEXT_NAMES
    values = list(document.values())
    arrays = [one for one in values if isinstance(one, list) and one and isinstance(one[0], dict)]
    if any(fold(key) in names and not isinstance(document[key], list | dict) for key in document):
        if not any(names & set(map(fold, array[0])) for array in arrays):
            return [document]
    elif len(arrays) == 1:
        return arrays[0]
    elif not any(isinstance(one, list | dict) for one in values):
        return [document]
    elif names & set(map(fold, document)) or "id" in map(fold, document):
        columns = [dict(enumerate(one)) if isinstance(one, list) else one for one in values]
        if all(isinstance(one, dict) and one.keys() == columns[0].keys() for one in columns):
            return [
                dict(zip(document, (one[row] for one in columns), strict=True))
                for row in columns[0]
            ]
    raise StealthError(
        f"{reading.name} is one JSON object, whose rows are not clear. Save them as an array of "
        'objects, or give `file_format="jsonl"` if it is one row.'
    )


def _parse(content: str, place: str) -> object:
    try:
        return _DECODER.decode(content)
    except (ValueError, RecursionError):
        raise StealthError(
            f"{place} is not valid JSON. Write an array of objects or an object a line, "
            "with no comment or spare comma."
        ) from None


def _row(value: object, place: str) -> dict[str, str]:
    if isinstance(value, str):
        value = {"text": value}
    if not isinstance(value, dict):
        raise StealthError(f'{place} is not an object. Write it as {{"text": "..."}}.')
    return {_cell(key): _cell(cell) for key, cell in value.items()}


def _cell(value: object) -> str:
    if isinstance(value, _Decimal):
        decimals = value.typed.partition(".")[2]
        pattern = f"0.{'0' * len(decimals)}" if decimals.isdigit() else None
        return typed(value.typed, float(value), pattern)
    text = as_text(value)
    # JSON can escape half of a surrogate pair, as in a cut emoji. UTF-8 cannot hold one.
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
