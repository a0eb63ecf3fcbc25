"""An index on disk.

    index.json            the manifest, which names the one data folder that counts
    data-XXXXXXXX/
      vectors.f32         [rows, dim] little-endian float32
      rows.jsonl          [id, text, fields], a row a line
      offsets.u64         [rows + 1] little-endian starts of those lines
      structure.faiss     absent from a flat index
      space/              the embedding space

An update writes a new data folder and then the manifest, so a reader sees one state or the other.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Protocol

import numpy as np

from stealth_model import __version__
from stealth_model._io import exclusive, unwritable
from stealth_model.data import Record
from stealth_model.encoder import Space
from stealth_model.errors import StealthError
from stealth_model.progress import Progress
from stealth_model.retrieval import structures
from stealth_model.retrieval.backend import faiss_obstacle
from stealth_model.retrieval.manifest import (
    DATA_FOLDER,
    MANIFEST,
    IndexSettings,
    Manifest,
    damaged,
    read_tagged,
)

VECTORS, ROWS, OFFSETS, STRUCTURE = "vectors.f32", "rows.jsonl", "offsets.u64", "structure.faiss"
SPACE = "space"

EmbeddedRows = tuple[np.ndarray, list[Record]]
"""Vectors [rows, dim] and their records. A NaN row stands for a text with no pieces."""


class Rows(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, position: int, /) -> Record: ...


Fit = Callable[[np.ndarray, Rows], IndexSettings]
"""From all of an index's vectors and rows to the settings that are stored with them."""


class StoredRows:
    """Corpus rows that stay on disk until one is asked for."""

    def __init__(self, lines: np.ndarray, offsets: np.ndarray, folder: Path = Path()) -> None:
        self._lines, self._offsets, self._folder = lines, offsets, folder

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def lines(self) -> list[bytes]:
        return self._lines.tobytes().splitlines(keepends=True)

    def __getitem__(self, position: int) -> Record:
        line = self._lines[self._offsets[position] : self._offsets[position + 1]]
        try:
            row_id, text, fields = json.loads(line.tobytes())
            if all(isinstance(cell, str) for cell in [row_id, text, *fields.values()]):
                return Record(id=row_id, text=text, fields=fields)
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass
        raise damaged(self._folder, ROWS)


@dataclass(frozen=True)
class Stored:
    manifest: Manifest
    space: Space
    vectors: np.ndarray
    rows: StoredRows
    structure: structures.Structure | None


def read_index(folder: Path, space: Space | None = None) -> Stored:
    """Check every file against the manifest and map it. `space` replaces the stored copy."""
    while True:
        manifest = Manifest.read(folder)
        try:
            return _open(folder, manifest, space)
        except StealthError:
            if Manifest.read(folder) == manifest:  # else an update took the files away: try again
                raise


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Hold `folder` for `write_index`, unless that would overwrite someone else's file."""
    foreign = (folder / MANIFEST).exists() and read_tagged(folder) is None
    if foreign and not _data_folders(folder):
        raise StealthError(f"{folder} holds an {MANIFEST} that is no index. Choose another folder.")
    with exclusive(folder):
        yield


def write_index(
    folder: Path,
    batches: Iterable[EmbeddedRows],
    space: Space,
    settings: IndexSettings,
    *,
    fit: Fit,
    start: tuple[structures.Kind, structures.Structure] | None = None,
    progress: Progress | None = None,
) -> None:
    """Replace the index in `folder`, inside `writing(folder)`.

    `start` is a kind and a structure that already holds the first rows. It is extended in place.
    """
    _remove_unused_data(folder)
    data = folder / f"data-{secrets.token_hex(4)}"
    try:
        data.mkdir()
        rows, skipped, columns = _write_rows(data, batches)
        check_corpus(rows, columns, settings.group_by)
        kind = structures.choose_kind(settings.kind, rows)
        vectors = _mapped(data / VECTORS, "<f4").reshape(rows, space.dim)
        if kind != "flat":
            if start and start[0] == kind:
                structure = start[1]
                structures.extend_structure(structure, vectors, progress)
            else:
                structure = structures.build_structure(kind, vectors, progress)
            with (data / STRUCTURE).open("wb") as file:
                structures.write_structure(structure, file)
        space.save(data / SPACE)
        names = _file_names(kind)
        for name in names:
            with (data / name).open("r+b") as written:
                os.fsync(written.fileno())
        manifest = Manifest(
            data=data.name,
            space=space.fingerprint,
            dim=space.dim,
            rows=rows,
            skipped=skipped,
            columns=columns,
            structure=kind,
            settings=fit(vectors, _rows(data)),
            sha256={name: _sha256(data / name) for name in names},
            versions=versions(),
        )
        manifest.write(folder)
    except OSError as error:
        raise unwritable(folder, error) from None
    finally:
        _remove_unused_data(folder)


def check_corpus(rows: int, columns: list[str], group_by: str | None) -> None:
    if not rows:
        raise StealthError("The corpus has no text to index. Check the file and its `column`.")
    if group_by is not None and group_by not in columns:
        raise StealthError(
            f"The corpus has no column {group_by!r} to group by. "
            f"Its other columns are: {', '.join(columns) or 'none'}."
        )


def with_pieces(batch: EmbeddedRows) -> EmbeddedRows:
    vectors, records = batch
    usable = np.isfinite(vectors).all(1)
    return vectors[usable], [records[place] for place in np.flatnonzero(usable)]


def row_lines(rows: Rows) -> list[bytes]:
    if isinstance(rows, StoredRows):
        return rows.lines()
    return [row_line(rows[position]) for position in range(len(rows))]


def row_line(record: Record) -> bytes:
    return json.dumps([record.id, record.text, record.fields]).encode() + b"\n"


def versions() -> dict[str, str]:
    """The releases that a result depends on, for manifests."""
    found = {"stealth-model": __version__}
    for package in ("torch", "numpy", "faiss-cpu", "faiss-gpu"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _write_rows(data: Path, batches: Iterable[EmbeddedRows]) -> tuple[int, int, list[str]]:
    """Stream `batches` to disk. Returns the rows written, the rows skipped and the columns."""
    rows = skipped = 0
    columns: dict[str, object] = {}
    with (
        (data / VECTORS).open("wb") as vector_file,
        (data / ROWS).open("wb") as row_file,
        (data / OFFSETS).open("wb") as offset_file,
    ):
        for batch in batches:
            vectors, records = with_pieces(batch)
            rows += len(records)
            skipped += len(batch[1]) - len(records)
            vector_file.write(vectors.astype("<f4").tobytes())
            for record in records:
                columns.update(record.fields)
                offset_file.write(row_file.tell().to_bytes(8, "little"))
                row_file.write(row_line(record))
        offset_file.write(row_file.tell().to_bytes(8, "little"))
    return rows, skipped, list(columns)


def _open(folder: Path, manifest: Manifest, space: Space | None) -> Stored:
    data = folder / manifest.data
    name = manifest.data
    try:
        # FAISS trusts the sizes in its file, so nothing reaches it before this check.
        for name in _file_names(manifest.structure):
            if _sha256(data / name) != manifest.sha256.get(name):
                raise damaged(folder, name)
        name = VECTORS
        vectors = _mapped(data / VECTORS, "<f4").reshape(manifest.rows, manifest.dim)
        name = OFFSETS
        rows = _rows(data)
        if len(rows) != manifest.rows:
            raise damaged(folder, name)
        name = STRUCTURE
        structure = None
        if manifest.kind != "flat" and not faiss_obstacle():
            with (data / STRUCTURE).open("rb") as file:
                structure = structures.read_structure(file)
            if (structure.ntotal, structure.d) != vectors.shape:
                raise damaged(folder, name)
    except (OSError, ValueError, RuntimeError):
        raise damaged(folder, name) from None
    space = space or Space.load(data / SPACE)
    if (space.fingerprint, space.dim) != (manifest.space, manifest.dim):
        raise StealthError(
            f"The index in {folder} was made for another embedding space ({manifest.space[:12]}, "
            f"not {space.fingerprint[:12]}). Rebuild it with `stealth index`."
        )
    return Stored(manifest, space, vectors, rows, structure)


def _rows(data: Path) -> StoredRows:
    return StoredRows(_mapped(data / ROWS, "u1"), _mapped(data / OFFSETS, "<u8"), data.parent)


def _file_names(kind: structures.Kind) -> list[str]:
    names = [VECTORS, ROWS, OFFSETS, f"{SPACE}/space.json", f"{SPACE}/projection.safetensors"]
    return names if kind == "flat" else [*names, STRUCTURE]


def _mapped(path: Path, dtype: str) -> np.ndarray:
    """A plain view indexes several times faster. It is copy-on-write, or torch would refuse it."""
    return np.asarray(np.memmap(path, dtype, mode="c"))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _data_folders(folder: Path) -> list[Path]:
    named = (path for path in folder.iterdir() if DATA_FOLDER.fullmatch(path.name))
    return [path for path in named if (path / VECTORS).exists()]


def _remove_unused_data(folder: Path) -> None:
    """Delete what updates and kills left behind. Windows keeps mapped files until the next time."""
    current = (read_tagged(folder) or {}).get("data")
    for path in _data_folders(folder):
        if path.name != current:
            shutil.rmtree(path, ignore_errors=True)
