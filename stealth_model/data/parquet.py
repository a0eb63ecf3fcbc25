"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from stealth_model.data.options import ReadState
from stealth_model.data.tables import Table, as_text, distinct_keys
from stealth_model.errors import StealthError
from stealth_model.extras import needing

_BATCH_ROWS = 1024


def parquet_table(reading: ReadState, stream: BinaryIO) -> Table:
    name = reading.name
    with needing("parquet", f"Reading {name}"):
        from pyarrow.parquet import ParquetFile

    with _refusing_damage(name):
        file = ParquetFile(stream)
        names = enumerate(file.schema_arrow.names)
        columns = {index: one for index, one in names if not one.startswith("__index_level_")}
    keys = distinct_keys(columns)
    titles = {key: columns[index] for index, key in keys.items() if key != columns[index]}
    rows = _rows(name, file, keys)
    return Table(name, list(columns.values()), rows, reading=reading, titles=titles)


def _rows(name: str, file: Any, keys: dict[int, str]) -> Iterator[dict[str, str]]:
    with _refusing_damage(name):
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            columns = [batch.column(index).to_pylist() for index in keys]
            for row in zip(*columns, strict=True):
                yield dict(zip(keys.values(), map(as_text, row), strict=True))


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, ValueError, OverflowError):
        raise StealthError(f"{name} is not a whole Parquet file. Export it again.") from None
