"""An index, or its space, from whatever a user calls it."""

from pathlib import Path

from stealth_model._io import StrPath
from stealth_model.data import BUILTIN_CORPORA
from stealth_model.data.builtin import builtin
from stealth_model.encoder import DEFAULT_REFERENCE, Space
from stealth_model.errors import StealthError, UsageError
from stealth_model.progress import Progress
from stealth_model.retrieval.builtin import builtin_index
from stealth_model.retrieval.index import Index


def is_builtin(index: Index | StrPath) -> bool:
    """A folder wins over a built-in corpus of the same name."""
    return (
        not isinstance(index, Index) and str(index) in BUILTIN_CORPORA and not Path(index).is_dir()
    )


def default_model(index: Index | StrPath) -> str:
    return builtin(str(index)).model if is_builtin(index) else "full"


def open_index(
    index: Index | StrPath,
    *,
    reference: str | None = None,
    device: str = "auto",
    progress: Progress | None = None,
    space: Space | None = None,
    code_set: StrPath | None = None,
) -> Index:
    """An index from its folder, or a built-in corpus's index in `space` or else the default one.

    An index remembers its reference. `reference` says where that model is now, and is checked.
    """
    if is_builtin(index):
        space = _relocated(space or Space.default(), reference)
        return builtin_index(str(index), progress, space=space, device=device, code_set=code_set)
    opened = index if isinstance(index, Index) else Index.load(index, device=device)
    if reference is not None:
        opened = opened.copy()
        opened.space = _relocated(opened.space, reference)
    return opened


def space_of(index: StrPath | None, reference: str | None) -> Space | None:
    """The space to embed in. None leaves the choice to the model."""
    if index is not None and (reference or not is_builtin(index)):
        return open_index(index, reference=reference).space
    if reference not in (None, DEFAULT_REFERENCE):
        raise UsageError(
            "Another reference needs a projection fitted on a corpus. "
            "Build an index with that `reference`, then give its folder as `index`."
        )
    return None


def _relocated(space: Space, reference: str | None) -> Space:
    if reference is None or reference == space.reference_name:
        return space
    name = str(Path(reference).resolve()) if Path(reference).is_dir() else reference
    relocated = space.moved(name)
    try:
        _ = relocated.reference
    except StealthError as error:
        raise StealthError(f"The index was made with {space.reference_name}. {error}") from None
    return relocated
