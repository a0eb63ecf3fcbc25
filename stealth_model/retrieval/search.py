"""Nearest rows of one block of vectors. Whatever finds the shortlist, scores are exact cosines."""

from functools import cached_property

import numpy as np
import torch

from stealth_model.errors import StealthError, UsageError
from stealth_model.retrieval.backend import GpuVectors, faiss_gpu_count, faiss_obstacle, load_faiss
from stealth_model.retrieval.structures import Kind, Structure, first_copies, shortlist

TIE = 2e-6
"""Scores this close are equal. One text's embeddings differ that much between batches."""
_QUERIES_AT_ONCE = 256
_ROWS_AT_ONCE = 32_768  # with the line above, a 32 MiB table of scores
_SPARE = 8  # rounding in a matrix product can swap rows that are nearly tied
_FAISS_QUERIES = 4  # FAISS scans 3x as fast as NumPy for one query, and 3x as slowly for many
_GPU_MOST_NEIGHBOURS = 2048
_STRIPE = 32


class Searcher:
    def __init__(
        self,
        vectors: np.ndarray,
        kind: Kind = "flat",
        structure: Structure | None = None,
        *,
        gpu: torch.device | None = None,
    ) -> None:
        """`vectors` [rows, dim] are unit float32 rows, in memory or mapped from disk."""
        self.vectors = vectors
        self.kind = kind
        self.structure = structure
        self._gpu = gpu
        self._has_faiss = faiss_obstacle() is None

    @property
    def backend(self) -> str:
        """What does the search, and why, if that is not the best that there could be."""
        if self._on_gpu is not None:
            return "exact search by FAISS on the GPU"
        if not self._has_faiss:
            return f"exact search by NumPy on the CPU ({faiss_obstacle()})"
        search = "exact" if self.structure is None else self.kind
        if not self._gpu:
            return f"{search} search on the CPU"
        why = "the vectors do not fit on the GPU" if faiss_gpu_count() else "FAISS sees no GPU"
        return f"{search} search on the CPU ({why})"

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and positions, each [queries, min(k, rows)]; -inf and -1 where none was found."""
        k = min(k, len(self.vectors))
        scores = np.empty((len(queries), k), np.float32)
        positions = np.empty((len(queries), k), np.int64)
        # A structure reaches only part of the corpus, so it cannot serve a request for much of it.
        exact = self.structure is None or self._on_gpu is not None or k * 16 > len(self.vectors)
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            part = queries[start : start + _QUERIES_AT_ONCE]
            found = self._scan(part, k) if exact else shortlist(self.structure, part, k)
            for row, (query, rows) in enumerate(zip(part, found, strict=True), start):
                rows = self._with_ties(query, rows, k) if exact else self._with_copies(rows, k)
                scores[row], positions[row] = keep_best(self._score(query, rows), rows, k)
        return scores, positions

    def _scan(self, queries: np.ndarray, k: int) -> np.ndarray:
        k = min(k + _SPARE, len(self.vectors))
        if self._on_gpu is not None and k <= _GPU_MOST_NEIGHBOURS:
            return self._on_gpu.nearest(queries, k)
        if self._has_faiss and len(queries) <= _FAISS_QUERIES:
            faiss = load_faiss()
            return faiss.knn(queries, self.vectors, k, faiss.METRIC_INNER_PRODUCT)[1]
        return _scan(queries, self.vectors, k)

    def _with_ties(self, query: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
        """A shortlist that ends within a tie holds any part of it, so take the whole tie."""
        last, kth = self._score(query, rows[[-1, k - 1]])
        if len(rows) == len(self.vectors) or kth - last > 2 * TIE:
            return rows
        return np.flatnonzero(self.vectors @ query >= kth - 4 * TIE)

    def _with_copies(self, rows: np.ndarray, k: int) -> np.ndarray:
        copies = [self._copies[row][:k] for row in rows.tolist() if row in self._copies]
        found = np.unique(np.concatenate([rows[rows >= 0], *copies]))
        return np.pad(found, (0, max(0, k - len(found))), constant_values=-1)

    def _score(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """One dot product a pair, so that a score does not depend on the rest of its batch."""
        scores = np.einsum("kd,d->k", self.vectors[rows], query)
        return np.where(rows < 0, -np.inf, scores.clip(-1, 1))

    @cached_property
    def _copies(self) -> dict[int, np.ndarray]:
        """For each row that has copies, all the rows of its vector, in order."""
        firsts = first_copies(self.vectors)
        repeated = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
        repeated = repeated[np.argsort(firsts[repeated], kind="stable")]
        groups = np.split(repeated, np.flatnonzero(np.diff(firsts[repeated])) + 1)
        return {row: group for group in groups for row in group.tolist()}

    @cached_property
    def _on_gpu(self) -> GpuVectors | None:
        """All vectors on the GPU, whatever the kind: a million take 1 GiB, and lose no recall."""
        if not (self._gpu and faiss_gpu_count()):
            return None
        try:
            return GpuVectors(self.vectors, self._gpu.index or 0)
        except RuntimeError:  # how FAISS reports that it ran out of GPU memory
            return None


def check_count(k: int) -> None:
    if k < 1:
        raise UsageError("The number of candidates must be at least 1.")


def unit_rows(vectors: np.ndarray, dim: int) -> np.ndarray:
    vectors = np.ascontiguousarray(vectors, np.float32)
    if vectors.ndim != 2 or vectors.shape[1] != dim:
        raise StealthError(
            f"Vectors of shape {vectors.shape} are not in the index's embedding space. "
            f"Give rows of {dim} numbers."
        )
    with np.errstate(invalid="ignore"):
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def keep_best(scores: np.ndarray, positions: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The `k` highest scores along the last axis, best first. The earlier position wins a tie."""
    order = np.argsort(-scores)
    scores, positions = (np.take_along_axis(x, order, -1) for x in (scores, positions))
    finite = scores.clip(-2)
    ranks = (np.diff(finite, prepend=finite[..., :1]) < -TIE).cumsum(-1)
    order = np.lexsort((positions, ranks))[..., :k]
    return np.take_along_axis(scores, order, -1), np.take_along_axis(positions, order, -1)


def _scan(queries: np.ndarray, vectors: np.ndarray, k: int) -> np.ndarray:
    scores = np.empty((len(queries), 0), np.float32)
    positions = np.empty((len(queries), 0), np.int64)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        block = queries @ vectors[start : start + _ROWS_AT_ONCE].T
        columns = _top_columns(block, k)
        scores, positions = keep_best(
            np.hstack([scores, np.take_along_axis(block, columns, 1)]),
            np.hstack([positions, columns + start]),
            k,
        )
    return positions


def _top_columns(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's `k` highest scores, in no order.

    They lie in the `k` stripes with the highest maxima, and maxima cost far less than a partition.
    """
    rows, width = scores.shape
    stripes = width // _STRIPE
    if stripes <= k:
        return np.argpartition(scores, -min(k, width))[:, -k:]
    maxima = scores[:, : stripes * _STRIPE].reshape(rows, _STRIPE, stripes).max(1)
    best = np.argpartition(maxima, -k)[:, -k:, None] + stripes * np.arange(_STRIPE)
    leftover = np.tile(np.arange(stripes * _STRIPE, width), (rows, 1))
    columns = np.hstack([best.reshape(rows, -1), leftover])
    chosen = np.argpartition(np.take_along_axis(scores, columns, 1), -k)[:, -k:]
    return np.take_along_axis(columns, chosen, 1)
