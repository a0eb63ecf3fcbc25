"""Whether FAISS can be used here, and on what."""

import importlib
import os
import sys
from types import ModuleType

from stealth_model.errors import StealthError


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
