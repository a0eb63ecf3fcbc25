"""Whether FAISS can be used here, and its search on a GPU."""

import importlib
import os
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from stealth_model.errors import StealthError

# FAISS would reserve 1.5 GiB, and divides a search that needs more than this into parts.
_GPU_SCRATCH_BYTES = 256 << 20


def faiss_obstacle() -> str | None:
    """Why FAISS cannot be used and how to mend that, or None if it can."""
    # The two wheels each bring an OpenMP runtime, and loading both aborts the process.
    if sys.platform == "darwin" and os.environ.get("STEALTH_FAISS") != "1":
        return (
            "FAISS is off on macOS, where its wheel and torch's crash each other. "
            "Install both from conda-forge and set STEALTH_FAISS=1."
        )
    try:
        importlib.import_module("faiss")
    except ImportError:
        return "FAISS is not installed. Run: pip install faiss-cpu"
    return None


def load_faiss() -> ModuleType:
    if obstacle := faiss_obstacle():
        raise StealthError(f"Only a flat index can be built here. {obstacle}")
    return importlib.import_module("faiss")


def faiss_gpu_count() -> int:
    return 0 if faiss_obstacle() else load_faiss().get_num_gpus()


class GpuVectors:
    """Exact search on one GPU, for any number of threads.

    All instances share one scratch memory, and FAISS guards neither that nor an index. So one lock
    covers making, searching and freeing them.
    """

    _lock = threading.RLock()  # re-entrant, as garbage may be collected while it is held

    def __init__(self, vectors: np.ndarray, gpu: int) -> None:
        faiss = load_faiss()
        config = faiss.GpuIndexFlatConfig()
        config.device = gpu
        with self._lock:
            self._index = faiss.GpuIndexFlatIP(_gpu_resources(), vectors.shape[1], config)
            self._index.add(vectors)

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """`[queries, k]` positions."""
        with self._lock:
            return self._index.search(queries, k)[1]

    def __del__(self) -> None:
        with self._lock:
            self._index = None


@cache
def _gpu_resources() -> Any:
    resources = load_faiss().StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH_BYTES)
    return resources
