"""An index, or its space, from whatever a user calls it."""

from pathlib import Path

from stealth_model._io import StrPath
from stealth_model.data import BUILTIN_CORPORA
from stealth_model.encoder import DEFAULT_REFERENCE, PRESETS, Space
from stealth_model.encoder.hub import model_folder
from stealth_model.errors import StealthError, UsageError
from stealth_model.locations import assets_dir
from stealth_model.progress import Progress
from stealth_model.retrieval.builtin import builtin_index
from stealth_model.retrieval.index import Index


def open_index(
    index: Index | StrPath,
    *,
    reference: str | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Index:
    """An index from its folder or, where there is no such folder, from a built-in corpus's name.

    An index remembers its reference. `reference` says where that model is now, and is checked.
    """
    if isinstance(index, Index):
        opened = index
    elif str(index) in BUILTIN_CORPORA and not Path(index).is_dir():
        opened = builtin_index(str(index), progress, device=device)
    else:
        opened = Index.load(index, device=device)
    if reference is None or reference == opened.space.reference_name:
        return opened
    name = str(Path(reference).resolve()) if Path(reference).is_dir() else reference
    relocated = opened.copy()
    relocated.space = Space(name, opened.space.projection, opened.space.fingerprint)
    try:
        _ = relocated.space.reference
    except StealthError as error:
        raise StealthError(
            f"The index was made with {opened.space.reference_name}. {error}"
        ) from None
    return relocated


def space_of_model(model: str) -> Space | None:
    """The space that a trained model was trained for. `full` works in any, and so has None."""
    if model == "full":
        return None
    return Space.load(assets_dir() / "models" / model if model in PRESETS else model_folder(model))


def space_of(index: StrPath | None, reference: str | None) -> Space | None:
    """The space to embed in. None leaves the choice to the model."""
    if index is not None:
        return open_index(index, reference=reference).space
    if reference not in (None, DEFAULT_REFERENCE):
        raise UsageError(
            "Another reference needs a projection fitted on a corpus. Run "
            "`stealth index FILE --reference ...`, then give that folder as --index."
        )
    return None
