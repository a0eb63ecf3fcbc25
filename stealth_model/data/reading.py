"""Records from a file."""

import json
from collections.abc import Iterator

from stealth_model.data.records import Record
from stealth_model.data.sources import Source, open_source, open_text


def read_records(
    source: Source,
    *,
    column: str | None = None,
    id_column: str | None = None,
    name: str | None = None,
) -> Iterator[Record]:
    with open_source(source, name) as (stream, name), open_text(stream) as text:
        for number, line in enumerate(text, start=1):
            row = json.loads(line) if name.endswith(".jsonl") else {"text": line.rstrip("\r\n")}
            row = {key: str(value) for key, value in row.items()}
            yield Record(row.pop(id_column or "id", str(number)), row.pop(column or "text"), row)


def column_names(source: Source, *, name: str | None = None) -> list[str]:
    return ["text", *next(read_records(source, name=name)).fields]
