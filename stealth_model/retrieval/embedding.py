"""From a corpus to batches of vectors, and from those to a folder."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from stealth_model._io import ContentCache, StrPath, resumable
from stealth_model.data import BUILTIN_CORPORA, Record, load_records
from stealth_model.data.builtin import Builtin, builtin
from stealth_model.data.reading import column_names
from stealth_model.encoder import DEFAULT_REFERENCE, Space, resolve_runtime
from stealth_model.encoder.spaces.parity import check_parity
from stealth_model.errors import UsageError
from stealth_model.progress import Progress
from stealth_model.retrieval import storage, structures
from stealth_model.retrieval.labelled import Mask
from stealth_model.retrieval.manifest import IndexSettings
from stealth_model.retrieval.search import Searcher
from stealth_model.retrieval.segment import columns_of
from stealth_model.retrieval.storage import EmbeddedRows
from stealth_model.retrieval.structures import Kind

Corpus = StrPath | Builtin | Iterable[Record] | Iterable[str]
"""A file or the name of a data set, or else the records or texts themselves."""

T = TypeVar("T")

CHUNK_ROWS = 512
_AHEAD_ROWS, _AHEAD_CHARACTERS = 100_000, 1 << 25
_FITTING_ROWS = 4096
_UNFINISHED = ".unfinished"


def as_records(
    corpus: Corpus, column: str | None = None, id_column: str | None = None
) -> Iterator[Record]:
    if isinstance(corpus, str | os.PathLike):
        yield from load_records(corpus, column=column, id_column=id_column)
        return
    for number, row in enumerate(corpus.records() if isinstance(corpus, Builtin) else corpus, 1):
        yield as_record(row, number)


def text_columns_of(corpus: Corpus, column: str | None, rows: list[Record]) -> list[str]:
    """The names that `rows` lost when they were read, if their file can be read again."""
    if column or not (isinstance(corpus, str | os.PathLike) and Path(corpus).is_file()):
        return [column] if column else []
    kept = columns_of(rows)
    return [name for name in column_names(corpus) if name not in kept]


def as_record(row: object, number: int) -> Record:
    if not isinstance(row, Record | str):
        raise UsageError(f"A corpus holds texts or records, not {type(row).__name__}.")
    return row if isinstance(row, Record) else Record(str(number), row)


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


def settings_for(corpus: Corpus, kind: Kind, group_by: str | None) -> IndexSettings:
    if isinstance(corpus, str | os.PathLike):
        if str(corpus) not in BUILTIN_CORPORA:
            return IndexSettings(kind, group_by, Path(corpus).name)
        corpus = builtin(str(corpus))
    if isinstance(corpus, Builtin):
        return IndexSettings(kind, group_by or corpus.column, f"{corpus.name} ({corpus.release})")
    return IndexSettings(kind, group_by)


def space_for(
    rows: list[Record],
    space: Space | None,
    reference: str | None,
    query_prompt: str | None,
    document_prompt: str | None,
) -> Space:
    """Only the default reference has a shipped projection. Another's is fitted on `rows`."""
    if space and reference:
        raise UsageError("A space or a trained model has its own reference. Leave out `reference`.")
    if space and (query_prompt, document_prompt) != (None, None):
        raise UsageError(
            "A space or a trained model has its own prompts. "
            "Leave out `query_prompt` and `document_prompt`."
        )
    reference = reference or DEFAULT_REFERENCE
    if space is None and (reference != DEFAULT_REFERENCE or query_prompt or document_prompt):
        texts = [row.text for row in rows[:: 1 + len(rows) // _FITTING_ROWS]]
        space = Space.fit(
            reference, texts, query_prompt=query_prompt, document_prompt=document_prompt
        )
    space = space or Space.default()
    check_parity(space)
    return space


def embed_records(
    records: Iterable[Record],
    space: Space,
    mask: Mask,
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
        yield mask.batch((embed([record.text for record in chunk]), chunk), space)
        done += len(chunk)
        if progress:
            progress(done, total)


def write_records(
    folder: Path,
    copied: Iterable[EmbeddedRows],
    searcher: Searcher | None,
    records: Iterable[Record],
    space: Space,
    settings: IndexSettings,
    fit: storage.Fit,
    device: str,
    dtype: str,
    progress: Progress | None,
) -> None:
    """Write the `copied` rows, which `searcher` begins, and then embed and write `records`."""
    start = None
    if searcher and searcher.structure is not None:
        start = searcher.kind, structures.clone(searcher.structure)
    job = f"{space.fingerprint} {resolve_runtime(device, dtype).dtype}"
    with resumable(folder / _UNFINISHED, job) as finished:
        new = embed_records(
            records,
            space,
            Mask(settings),
            device=device,
            dtype=dtype,
            finished=finished,
            progress=progress,
        )
        batches = chain(copied, new)
        storage.write_index(
            folder, batches, space, settings, fit=fit, start=start, progress=progress
        )
