"""Indexes of the built-in corpora, built once and then kept in the cache."""

from contextlib import suppress
from pathlib import Path

from stealth_model._io import exclusive
from stealth_model.data import BUILTIN_CORPORA, icd10_release
from stealth_model.encoder import Space
from stealth_model.errors import StealthError, UsageError
from stealth_model.locations import cache_dir
from stealth_model.progress import Progress
from stealth_model.retrieval.index import Index


def builtin_index(
    name: str = "icd10",
    progress: Progress | None = None,
    *,
    space: Space | None = None,
    device: str = "auto",
) -> Index:
    """The index of one of `BUILTIN_CORPORA`, in float32 on any device."""
    check_builtin(name)
    space = space or Space.default()
    folder = builtin_folder(name, space)
    with suppress(StealthError):  # a cache that is missing or damaged is simply built again
        return Index.load(folder, space=space, device=device)
    with exclusive(folder.with_name(f"{folder.name}.queue"), wait=True):
        with suppress(StealthError):  # whoever we waited for has probably built it
            return Index.load(folder, space=space, device=device)
        return Index.build(
            name, out=folder, space=space, device=device, dtype="float32", progress=progress
        )


def check_builtin(name: str) -> str:
    if name not in BUILTIN_CORPORA:
        raise UsageError(f"No built-in corpus {name!r}. Choose from {', '.join(BUILTIN_CORPORA)}.")
    return name


def builtin_folder(name: str, space: Space) -> Path:
    release = icd10_release().lower().replace(" ", "-")
    return cache_dir() / "indexes" / f"{name}-{release}-{space.fingerprint[:12]}"
