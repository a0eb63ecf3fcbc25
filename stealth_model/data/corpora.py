"""Texts from wherever a command's FILE argument points."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from stealth_model.data.builtin import builtin, builtin_corpora
from stealth_model.data.hub import hub_table, parse_address
from stealth_model.data.options import ReadOptions
from stealth_model.data.reading import observed, open_table, read_records
from stealth_model.data.records import Record
from stealth_model.data.registry import DATA_SETS
from stealth_model.data.sources import Source
from stealth_model.data.tables import Table
from stealth_model.errors import StealthError, UsageError


def load_records(
    source: Source,
    *,
    column: str | None = None,
    id_column: str | None = None,
    **options: Unpack[ReadOptions],
) -> Iterator[Record]:
    """The records that have a text, from any of these sources:

    - a file, as for `read_records`;
    - one of `BUILTIN_CORPORA`;
    - "hub:owner/name[/config][:split]";
    - a name in `DATA_SETS`, or "NAME=FILE" for one's own copy of that data set.
    """
    records = _records(source, column, id_column, options)
    return (record for record in records if record.text.strip())


def _records(
    source: Source, column: str | None, id_column: str | None, options: ReadOptions
) -> Iterator[Record]:
    address = str(source)
    name, _, own_copy = address.partition("=")
    if address in builtin_corpora():
        if column not in (None, "text"):
            raise UsageError(f"{address} has a text column of its own. Leave `column` out.")
        yield from builtin(address).records()
    elif address.startswith("hub:"):
        table = hub_table(*parse_address(address[4:]))
        yield from observed(table, source).records(column, id_column)
    elif name not in DATA_SETS or Path(address).is_file():
        yield from read_records(source, column=column, id_column=id_column, **options)
    else:
        data_set = DATA_SETS[name]
        columns = data_set.columns if column is None else (column,)
        if own_copy:
            with open_table(own_copy, wanted=columns[0], origin=source, **options) as table:
                yield from _joined(table, columns, id_column)
        elif data_set.hub_id:
            table = hub_table(data_set.hub_id, data_set.config, data_set.split)
            yield from _joined(observed(table, source), columns, id_column)
        else:
            raise StealthError(f"{name} {data_set.needs}. Give your own copy as {name}=FILE.")


def _joined(table: Table, columns: tuple[str, ...], id_column: str | None) -> Iterator[Record]:
    first, *others = map(table.require, columns)
    for record in table.records(first, id_column):
        parts = [record.text, *(record.fields.pop(name, "") for name in others)]
        yield replace(record, text=" ".join(filter(None, parts)))
