"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from stealth_model.data.options import Reading
from stealth_model.data.tables import Table, as_text
from stealth_model.errors import StealthError
from stealth_model.extras import needing

_BATCH_ROWS = 1024


def parquet_table(reading: Reading, stream: BinaryIO) -> Table:
    name = reading.name
    with needing("parquet", f"Reading {name}"):
        from pyarrow.parquet import ParquetFile

    with _refusing_damage(name):
        file = ParquetFile(stream)
        columns = [c for c in file.schema_arrow.names if not c.startswith("__index_level_")]
    return Table(name, columns, _rows(name, file, columns), reading=reading)


def _rows(name: str, file: Any, columns: list[str]) -> Iterator[dict[str, str]]:
    with _refusing_damage(name):
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            for row in batch.to_pylist():
                yield {column: as_text(value) for column, value in row.items()}


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, ValueError, OverflowError):
        raise StealthError(f"{name} is not a whole Parquet file. Export it again.") from None
