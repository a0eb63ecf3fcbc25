"""A corpus, its vectors and their embedding space."""

import copy
import dataclasses
import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from stealth_model._io import StrPath
from stealth_model.data import Record
from stealth_model.data.labels import spelling
from stealth_model.encoder import Space, resolve_runtime
from stealth_model.errors import StealthError
from stealth_model.progress import Progress
from stealth_model.retrieval import storage, structures
from stealth_model.retrieval.additions import Additions
from stealth_model.retrieval.embedding import (
    Corpus,
    as_records,
    chunks,
    embed_records,
    read_ahead,
    settings_for,
    space_for,
    text_columns_of,
    write_records,
)
from stealth_model.retrieval.fitting import Survey, fitter, updated
from stealth_model.retrieval.labelled import Mask, with_labels
from stealth_model.retrieval.manifest import IndexSettings, Manifest
from stealth_model.retrieval.search import TIE, Searcher, check_count, keep_best, unit_rows
from stealth_model.retrieval.segment import Segment, columns_of
from stealth_model.retrieval.structures import Kind

_COPIED_ROWS = 8192
_FIRST_DEPTH = 32
_DEEPEST = 192  # rows read for each entry asked for, or a corpus of few entries is read whole


@dataclass(frozen=True)
class Hit:
    record: Record
    score: float
    position: int


class Index:
    """Searches by cosine. `add` and `remove` change only this object, until it is saved.

    A row's position counts from 0 in corpus order, and moves only when the index is saved.
    """

    def __init__(self, base: Segment, space: Space, settings: IndexSettings) -> None:
        """Use `build`, `from_vectors` or `load`."""
        storage.check_corpus(len(base), base.columns, settings.group_by)
        self.space = space
        self.settings = settings
        self._base = base
        self._added = Segment.in_memory([], space.dim)
        self._removed: frozenset[int] = frozenset()
        self._origin: tuple[Path, Manifest] | None = None

    @classmethod
    def build(
        cls,
        corpus: Corpus,
        *,
        out: StrPath | None = None,
        column: str | None = None,
        id_column: str | None = None,
        group_by: str | None = None,
        label_column: str | None = None,
        show_texts: bool = False,
        kind: Kind = "auto",
        space: Space | None = None,
        reference: str | None = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress | None = None,
    ) -> "Index":
        """Embed a file, a built-in corpus, records or texts.

        With `out` the corpus streams into that folder, and a build that was killed resumes.
        Without it nothing is written. Rows with the same `group_by` value are aliases of one entry.
        Of messages with a `label_column`, only the labels are kept, unless it is to `show_texts`.
        The prompts go before each message and each row, in place of the reference's own.
        """
        structures.check_kind(kind)
        rest = as_records(corpus, column, id_column)
        head, is_all = read_ahead(rest)
        settings = settings_for(corpus, kind, group_by and spelling(group_by, columns_of(head)))
        storage.check_corpus(len(head), columns_of(head), settings.group_by)
        space = space_for(head, space, reference, query_prompt, document_prompt)
        names = partial(text_columns_of, corpus, column, head)
        settings = with_labels(settings, head, names, space, label_column, show_texts)
        if not settings.builtin:  # whose level is its model's
            settings = dataclasses.replace(settings, related=space.levels.related)
        records = head if is_all else chain(head, rest)
        if out is None:
            batches = embed_records(
                records, space, Mask(settings), device=device, dtype=dtype, progress=progress
            )
            index = cls(Segment.in_memory(batches, space.dim, kind, _gpu(device)), space, settings)
            index._changed(len(index))
            return index
        with storage.writing(Path(out)):
            fit = fitter(settings, space, held=0, removed=0)
            write_records(
                Path(out), (), None, records, space, settings, fit, device, dtype, progress
            )
            return cls.load(out, space=space, device=device)

    @classmethod
    def from_vectors(
        cls,
        vectors: np.ndarray,
        records: Iterable[Record] | Iterable[str],
        space: Space,
        *,
        group_by: str | None = None,
        kind: Kind = "auto",
    ) -> "Index":
        """An index in memory, of `vectors` [rows, dim] that already lie in `space`."""
        structures.check_kind(kind)
        vectors, rows = unit_rows(vectors, space.dim), list(as_records(records))
        if len(vectors) != len(rows):
            raise StealthError(f"{len(vectors)} vectors for {len(rows)} records. Give one each.")
        base = Segment.in_memory([(vectors, rows)], space.dim, kind)
        return cls(base, space, IndexSettings(kind, group_by))

    @classmethod
    def load(cls, folder: StrPath, *, space: Space | None = None, device: str = "auto") -> "Index":
        """Open a saved index. Vectors and rows stay on disk. A given `space` must be its own."""
        stored = storage.read_index(Path(folder), space)
        manifest = stored.manifest
        searcher = Searcher(stored.vectors, manifest.kind, stored.structure, gpu=_gpu(device))
        base = Segment(searcher, stored.rows, manifest.columns, manifest.skipped)
        index = cls(base, stored.space, manifest.settings)
        index._origin = Path(folder).resolve(), manifest
        return index

    def save(
        self,
        folder: StrPath,
        *,
        adding: Corpus = (),
        column: str | None = None,
        id_column: str | None = None,
        group_by: str | None = None,
        kind: Kind | None = None,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress | None = None,
        replace: bool = False,
        show_texts: bool = False,
    ) -> None:
        """Replace the index in `folder` in one step, and read from there from now on.

        No row is embedded again. `adding` streams more rows in as `add` would, but resumably.
        """
        folder, old = Path(folder), self.settings
        group_by = spelling(group_by, self.columns) if group_by else old.group_by
        settings = dataclasses.replace(old, kind=kind or old.kind, group_by=group_by)
        structures.check_kind(settings.kind)
        with storage.writing(folder):
            origin = self._origin
            if origin and origin[0] == folder.resolve() and Manifest.read(folder) != origin[1]:
                raise StealthError(
                    f"The index in {folder} has changed since it was opened. Open it again."
                )
            held = self.copy()
            more = held._new_rows(Additions(held, adding, column, id_column), replace, show_texts)
            parts = chunks(held.positions(), _COPIED_ROWS)
            copied = ((held.vectors(part), [held[place] for place in part]) for part in parts)
            # Removal renumbers the rows, and HNSW cannot drop one, so the structure is built again.
            start = None if held._removed else held._base.searcher
            regrouped = len(held) * (settings.group_by != old.group_by and not old.calibration)
            fit = fitter(settings, self.space, len(held), len(self) - len(held) + regrouped)
            write_records(
                folder, copied, start, more, self.space, settings, fit, device, dtype, progress
            )
            vars(self).update(vars(Index.load(folder, space=self.space, device=device)))

    def copy(self) -> "Index":
        """A copy to add to or remove from. It shares all storage, so it costs nothing."""
        return copy.copy(self)

    def add(
        self,
        corpus: Corpus,
        *,
        column: str | None = None,
        id_column: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress | None = None,
        replace: bool = False,
        show_texts: bool = False,
    ) -> list[str]:
        """Embed more rows and return their ids. A row that is already there is left out.

        A row whose id is taken is refused, unless it is to `replace` the rows that have that id.
        So are private messages that this index would keep whole, unless it is to `show_texts`.
        """
        rest = self.copy()
        records = rest._new_rows(Additions(rest, corpus, column, id_column), replace, show_texts)
        new = embed_records(
            records, self.space, self.mask, device=device, dtype=dtype, progress=progress
        )
        held = [self._added.rows[position] for position in range(len(self._added))]
        added = Segment.in_memory([(self._added.vectors, held), *new], self.space.dim)
        changed = len(added) - len(held) + len(self) - len(rest)
        self._added, self._removed = added, rest._removed
        self._changed(changed)
        return [added.rows[position].id for position in range(len(held), len(added))]

    def remove(self, values: str | Iterable[str], *, column: str = "id") -> int:
        """Remove the rows whose id, text or other `column` is one of `values`. Returns how many."""
        found = set(chain.from_iterable(self.find(values, column=column).values()))
        if len(found) == len(self):
            raise StealthError("That would leave the index empty. Build a new one instead.")
        self._removed |= found
        self._changed(len(found))
        return len(found)

    def find(self, values: str | Iterable[str], *, column: str = "id") -> dict[str, list[int]]:
        """For each of `values`, the positions of the rows that were given with it in `column`."""
        choices = ["id", "text", *self.columns]
        if (column := spelling(column, choices)) not in choices:
            raise StealthError(
                f"The index has no column {column!r}. Choose from: {', '.join(choices)}."
            )
        mask, wanted = self.mask, [values] if isinstance(values, str) else list(values)
        found: dict[str | None, list[int]] = {mask.key(column, value): [] for value in wanted}
        for place in self.positions():
            found.get(mask.cell(self[place], column), []).append(place)
        return {value: found[mask.key(column, value)] for value in wanted}

    def survey(self) -> Survey:
        places = list(self.positions())
        vectors = self._base.vectors if self._is_base else self.vectors(places)
        return Survey(vectors, lambda number: self[places[number]], self.space)

    def search(
        self,
        vectors: np.ndarray,
        k: int,
        *,
        entry_of: Callable[[Hit], Hashable] | None = None,
        keep: Callable[[Hit], bool] | None = None,
    ) -> list[list[Hit]]:
        """The `k` nearest entries to each of `vectors` [queries, dim], best first.

        Of an entry's aliases only the nearest is returned. A NaN or zero query gets no hits.
        `entry_of` says which rows are one entry, in place of the index's own grouping.
        Rows that fail `keep` are passed over.
        """
        check_count(k)
        queries, entry_of = unit_rows(vectors, self.space.dim), entry_of or self.entry_of
        entries: list[dict[Hashable, Hit]] = [{} for _ in queries]
        pending = np.flatnonzero(np.isfinite(queries).all(1))
        # An approximate search takes the same steps for any `k`, so `k` only cuts its list short.
        depth = max(_FIRST_DEPTH, 3 * k if self.kind == "flat" else 0)
        while len(pending):
            scores, positions = self.nearest(queries[pending], depth)
            for row, query in enumerate(pending):
                self._extend(entries[query], scores[row], positions[row], k, entry_of, keep)
            if depth >= min(len(self), _DEEPEST * k):
                break
            pending = pending[[len(entries[query]) < k for query in pending]]
            depth *= 4
        return [list(found.values()) for found in entries]

    def nearest(self, vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Cosines and positions [queries, min(k, len(self))], aliases and all; -inf, -1 if none."""
        check_count(k)
        queries = unit_rows(vectors, self.space.dim)
        usable = np.isfinite(queries).all(1, keepdims=True)
        queries = np.where(usable, queries, np.float32(self.space.dim**-0.5))
        scores, positions = self._base.searcher.nearest(queries, k + len(self._removed))
        if len(self._added):
            more_scores, more = self._added.searcher.nearest(queries, k + len(self._removed))
            scores = np.hstack([scores, more_scores])
            positions = np.hstack([positions, more + len(self._base)])
        kept = usable & ~np.isin(positions, list(self._removed))
        scores, positions = np.where(kept, scores, -np.inf), np.where(kept, positions, -1)
        return keep_best(scores, positions, min(k, len(self)))

    def vectors(self, positions: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
        """A copy [rows, dim] of the vectors at `positions`, or of all of them in corpus order."""
        places = np.asarray(list(self.positions()) if positions is None else positions, np.int64)
        in_base = places < len(self._base)
        vectors = np.empty((len(places), self.space.dim), np.float32)
        vectors[in_base] = self._base.vectors[places[in_base]]
        vectors[~in_base] = self._added.vectors[places[~in_base] - len(self._base)]
        return vectors

    @property
    def columns(self) -> list[str]:
        """The corpus's columns besides the id and the text."""
        return list(dict.fromkeys(self._base.columns + self._added.columns))

    @property
    def fingerprint(self) -> str:
        """A hash that changes whenever the answers could."""
        if self._origin and self._is_base:
            return self._origin[1].fingerprint
        digest = hashlib.sha256(f"{self.space.fingerprint} {self.kind} {self.settings}".encode())
        for position in self.positions():
            digest.update(storage.row_line(self[position]) + self.vectors([position]).tobytes())
        return digest.hexdigest()

    @property
    def mask(self) -> Mask:
        return Mask(self.settings)

    @property
    def segments(self) -> list[Segment]:
        return [self._base, self._added] if len(self._added) else [self._base]

    @property
    def removed(self) -> frozenset[int]:
        """The positions in `segments` that no longer count."""
        return self._removed

    @property
    def kind(self) -> Kind:
        return self._base.searcher.kind

    @property
    def backend(self) -> str:
        return self._base.searcher.backend

    @property
    def skipped(self) -> int:
        """Rows that the latest build and `add` left out, for lack of pieces or of a label."""
        return self._base.skipped + self._added.skipped

    def count_unreadable(self) -> int:
        """Rows with too much that the reference has no pieces for. They are never an answer."""
        if self.settings.labelled:  # such messages were left out
            return 0
        texts = chunks((record.text for record in self), _COPIED_ROWS)
        return sum(sum(self.space.legibility.unreadable(some)) for some in texts)

    def positions(self) -> Iterator[int]:
        """Those of the rows that count, in corpus order."""
        everything = range(len(self._base) + len(self._added))
        return (position for position in everything if position not in self._removed)

    def __len__(self) -> int:
        return len(self._base) + len(self._added) - len(self._removed)

    def __getitem__(self, position: int) -> Record:
        if position < 0 or position in self._removed:
            raise IndexError(position)
        if position < len(self._base):
            return self._base.rows[position]
        return self._added.rows[position - len(self._base)]

    def __iter__(self) -> Iterator[Record]:
        return (self[position] for position in self.positions())

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} rows, {self.kind}>"

    @property
    def _is_base(self) -> bool:
        return not self._removed and not len(self._added)

    def _changed(self, rows: int) -> None:
        self.settings = updated(self.settings, rows, len(self), self.survey)

    def _extend(
        self,
        entries: dict[Hashable, Hit],
        scores: np.ndarray,
        positions: np.ndarray,
        k: int,
        entry_of: Callable[[Hit], Hashable],
        keep: Callable[[Hit], bool] | None,
    ) -> None:
        """Add rows of new entries, below those that are there, until there are `k`."""
        ceiling = min((hit.score for hit in entries.values()), default=1) + TIE
        for score, position in zip(scores.tolist(), positions.tolist(), strict=True):
            if position < 0 or len(entries) == k:
                break
            if score <= ceiling:
                hit = Hit(self[position], score, position)
                if keep is None or keep(hit):
                    entries.setdefault(entry_of(hit), hit)

    def entry_of(self, hit: Hit) -> Hashable:
        """Equal for the aliases of one entry."""
        group_by = self.settings.group_by
        return (group_by and hit.record.fields.get(group_by)) or hit.position

    def _new_rows(self, additions: Additions, replace: bool, show_texts: bool) -> Iterable[Record]:
        rows = self._replacing(additions.replacements()) if replace else additions.new()
        return additions.checked(rows, show_texts)

    def _replacing(self, rows: list[Record]) -> list[Record]:
        """`rows`, once those that they stand for are removed."""
        mask = self.mask
        ids = {mask.key("id", row.id) for row in rows}
        held = ((place, str(mask.cell(self[place], "id"))) for place in self.positions())
        # A stored index may hold a second row of one id as `ID~2`.
        self._removed |= {place for place, name in held if {name, re.sub(r"~\d+$", "", name)} & ids}
        return rows


def _gpu(device: str) -> torch.device | None:
    chosen = resolve_runtime(device).device
    return chosen if chosen.type == "cuda" else None
