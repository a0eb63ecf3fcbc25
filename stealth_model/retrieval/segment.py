"""A run of corpus rows that never changes, so that copies of an index can share it."""

from collections.abc import Iterable

import numpy as np
import torch

from stealth_model.data import Record
from stealth_model.retrieval import structures
from stealth_model.retrieval.search import Searcher
from stealth_model.retrieval.storage import EmbeddedRows, Rows, with_pieces


def columns_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(column for record in records for column in record.fields))


class Segment:
    def __init__(self, searcher: Searcher, rows: Rows, columns: list[str], skipped: int) -> None:
        self.searcher = searcher
        self.rows = rows
        self.columns = columns
        self.skipped = skipped

    @classmethod
    def in_memory(
        cls,
        batches: Iterable[EmbeddedRows],
        dim: int,
        kind: structures.Kind = "flat",
        gpu: torch.device | None = None,
    ) -> "Segment":
        offered = [(np.empty((0, dim), np.float32), []), *batches]
        vectors, rows = with_pieces(
            (
                np.concatenate([vectors for vectors, _ in offered]),
                [record for _, records in offered for record in records],
            )
        )
        kind = structures.choose_kind(kind, len(rows))
        structure = None if kind == "flat" else structures.build_structure(kind, vectors)
        skipped = sum(len(records) for _, records in offered) - len(rows)
        return cls(Searcher(vectors, kind, structure, gpu=gpu), rows, columns_of(rows), skipped)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def vectors(self) -> np.ndarray:
        return self.searcher.vectors
