"""The approximate structures of A.13.3. They only propose a shortlist; scores come from elsewhere.

All of them use Euclidean distance, which orders unit vectors as the cosine does. FAISS ignores a
request for inner products on some of these, so asking for one would only hide that.
"""

import math
from typing import Any, BinaryIO, Literal, get_args

import numpy as np

from stealth_model.errors import UsageError
from stealth_model.progress import Progress
from stealth_model.retrieval.backend import load_faiss

Kind = Literal["auto", "flat", "hnsw", "hnsw-pq", "ivf-pq"]
Structure = Any  # a faiss.Index; FAISS is optional, so its types cannot be named

SMALLEST_APPROXIMATE = 256  # a quantiser needs a training row for each of its centroids
_HNSW_LINKS = 32
_TRAINING_ROWS = 65_536
_ROWS_AT_ONCE = 16_384


def check_kind(kind: Kind) -> None:
    """Refuse a kind that cannot be built, before any time goes into embedding."""
    if kind not in get_args(Kind):
        raise UsageError(f"Unknown index kind {kind!r}. Choose from {', '.join(get_args(Kind))}.")
    if kind not in ("auto", "flat"):
        load_faiss()


def choose_kind(requested: Kind, size: int) -> Kind:
    """Only an exact search can be hidden, so no size makes an index approximate unasked."""
    return "flat" if requested == "auto" or size < SMALLEST_APPROXIMATE else requested


def build_structure(kind: Kind, vectors: np.ndarray, progress: Progress | None = None) -> Structure:
    """Train on a sample of `vectors` [rows, dim], then add them a block at a time."""
    structure = _untrained(kind, *vectors.shape)
    rows = np.unique(first_copies(vectors))
    rows = rows if len(rows) >= SMALLEST_APPROXIMATE else np.arange(len(vectors))
    sample = np.random.default_rng(0).choice(rows, min(len(rows), _TRAINING_ROWS), replace=False)
    structure.train(vectors[np.sort(sample)])
    extend_structure(structure, vectors, progress)
    return structure


def extend_structure(
    structure: Structure, vectors: np.ndarray, progress: Progress | None = None
) -> None:
    """Add the rows of `vectors` that lie past those which the structure already holds.

    Copies of a vector would take all of one another's links, and cut other rows off. So a random
    vector keeps each copy's place, and a search reaches the copies through the first.
    """
    is_copy = first_copies(vectors) != np.arange(len(vectors))
    for start in range(structure.ntotal, len(vectors), _ROWS_AT_ONCE):
        block, copies = (x[start : start + _ROWS_AT_ONCE].copy() for x in (vectors, is_copy))
        shape = (copies.sum(), block.shape[1])
        block[copies] = np.random.default_rng(start).normal(0, shape[1] ** -0.5, shape)
        structure.add(block)
        if progress:
            progress(structure.ntotal, len(vectors))


def first_copies(vectors: np.ndarray) -> np.ndarray:
    """`[rows]` the first row that has each row's vector, to within rounding."""
    directions = np.random.default_rng(0).standard_normal((vectors.shape[1], 4), np.float32)
    cells = np.rint(vectors @ directions * 2000).astype(np.int16).view(np.int64)[:, 0]
    _, firsts, inverse = np.unique(cells, return_index=True, return_inverse=True)
    return firsts[inverse]


def clone(structure: Structure) -> Structure:
    faiss = load_faiss()
    return faiss.deserialize_index(faiss.serialize_index(structure))  # clone_index lacks some types


def shortlist(structure: Structure, queries: np.ndarray, k: int) -> np.ndarray:
    """Positions [queries, >= k] that probably hold the `k` nearest rows; -1 fills the gaps."""
    faiss = load_faiss()
    size = min(structure.ntotal, max(128, 2 * k))
    if inverted := faiss.try_extract_index_ivf(structure):
        settings = faiss.SearchParametersIVF(nprobe=max(32, inverted.nlist // 4))
    else:
        settings = faiss.SearchParametersHNSW(efSearch=max(256, size))
    return structure.search(queries, size, params=settings)[1]


# FAISS's own file calls fail on non-ASCII Windows paths, so Python does the reading and writing.
def write_structure(structure: Structure, file: BinaryIO) -> None:
    faiss = load_faiss()
    faiss.write_index(structure, faiss.PyCallbackIOWriter(file.write))


def read_structure(file: BinaryIO) -> Structure:
    faiss = load_faiss()
    return faiss.read_index(faiss.PyCallbackIOReader(file.read))


def _untrained(kind: Kind, rows: int, dim: int) -> Structure:
    faiss = load_faiss()
    # A space's coordinates are sorted by variance. The random rotation (RR) spreads it evenly
    # over the product quantiser's slices, which all get the same number of bits.
    if kind == "ivf-pq":
        lists = max(1, min(round(math.sqrt(rows)), rows // 64))
        structure = faiss.index_factory(dim, f"RR{dim},IVF{lists},PQ{dim // math.gcd(dim, 2)}x4fs")
        inner = faiss.downcast_index(structure.index)
        inner.cp.min_points_per_centroid = inner.pq.cp.min_points_per_centroid = 1
    elif kind == "hnsw-pq":
        layout = f"RR{dim},HNSW{_HNSW_LINKS},PQ{dim // math.gcd(dim, 4)}x8np"
        structure = faiss.index_factory(dim, layout)
        training = faiss.downcast_index(faiss.downcast_index(structure.index).storage).pq.cp
        training.min_points_per_centroid = 1  # or FAISS prints a warning for every slice
        training.max_points_per_centroid = 32
    else:
        structure = faiss.index_factory(dim, f"HNSW{_HNSW_LINKS},SQ8")
    return structure
