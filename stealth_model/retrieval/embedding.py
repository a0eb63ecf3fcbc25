"""From a corpus to batches of vectors."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from stealth_model._io import ContentCache, StrPath
from stealth_model.data import Record, load_records
from stealth_model.encoder import DEFAULT_REFERENCE, Space
from stealth_model.errors import UsageError
from stealth_model.progress import Progress
from stealth_model.retrieval.storage import EmbeddedRows

Corpus = StrPath | Iterable[Record] | Iterable[str]
"""A file or the name of a data set, or else the records or texts themselves."""

T = TypeVar("T")

CHUNK_ROWS = 512
_AHEAD_ROWS, _AHEAD_CHARACTERS = 100_000, 1 << 25
_FITTING_ROWS = 4096


def as_records(
    corpus: Corpus, column: str | None = None, id_column: str | None = None, first_id: int = 1
) -> Iterator[Record]:
    if isinstance(corpus, str | os.PathLike):
        yield from load_records(corpus, column=column, id_column=id_column)
        return
    for number, row in enumerate(corpus, first_id):
        if not isinstance(row, Record | str):
            raise UsageError(f"A corpus holds texts or records, not {type(row).__name__}.")
        yield row if isinstance(row, Record) else Record(str(number), row)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def read_ahead(records: Iterator[Record]) -> tuple[list[Record], bool]:
    """The first rows, and whether they are all. Faults in them show before any is embedded."""
    head, characters = [], 0
    for record in records:
        head.append(record)
        characters += len(record.text) + sum(map(len, record.fields.values()))
        if len(head) == _AHEAD_ROWS or characters > _AHEAD_CHARACTERS:
            return head, False
    return head, True


def space_for(reference: str | None, rows: list[Record]) -> Space:
    """Only the default reference has a shipped projection. Another's is fitted on `rows`."""
    if reference is None or reference == DEFAULT_REFERENCE:
        return Space.default()
    return Space.fit(reference, [row.text for row in rows[:: 1 + len(rows) // _FITTING_ROWS]])


def embed_records(
    records: Iterable[Record],
    space: Space,
    *,
    device: str,
    dtype: str,
    finished: ContentCache | None = None,
    progress: Progress | None = None,
) -> Iterator[EmbeddedRows]:
    def embed(texts: list[str]) -> np.ndarray:
        def work() -> bytes:
            return space.embed(texts, device=device, dtype=dtype).astype("<f4").tobytes()

        content = finished.get(texts, work) if finished else work()
        return np.frombuffer(content, "<f4").reshape(len(texts), space.dim)

    done, total = 0, len(records) if isinstance(records, list) else None
    for chunk in chunks(records, CHUNK_ROWS):
        yield embed([record.text for record in chunk]), chunk
        done += len(chunk)
        if progress:
            progress(done, total)
