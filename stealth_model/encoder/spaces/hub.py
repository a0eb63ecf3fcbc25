"""Find a model's files, in a folder or on the Hugging Face hub."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from stealth_model._io import StrPath, unreadable
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir

DEFAULT_REFERENCE = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
REVISIONS = {
    DEFAULT_REFERENCE: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    DEFAULT_CROSS_ENCODER: "233902d25c440f23af6f7d6e94d2946bac0bee0a",
}
WEIGHTS = "model.safetensors"
TUNING_FILE = "tuning.safetensors.gz"

_SHIPPED = ("clinical", "fast", "byte", "paper")
_SETTINGS = ["*.json", "vocab.txt"]
# No pickled weights, and none of the ONNX or OpenVINO copies that many repositories carry.
_WANTED = [*_SETTINGS, WEIGHTS, f"*/{WEIGHTS}", "projection.*", TUNING_FILE]
_BARE_MODEL = ["config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"]
_SENTENCE_FILES = ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"]


def model_folder(name: str, vet: Callable[[Path], None] | None = None) -> Path:
    """The folder of `name`, a path or a hub id. The network is used only for what is not cached.

    `vet` is given the folder of settings, and may refuse it, before any weights are downloaded.
    """
    if Path(name).is_dir():
        return Path(name)
    pinned = REVISIONS.get(name)
    cached = _cached(name, pinned)
    if cached and _is_whole(name, cached):
        return cached
    # Completing the cached revision keeps the model that existing indexes were made with.
    revision = pinned or (cached.name if cached else None)
    try:
        if vet and not (cached and (cached / WEIGHTS).is_file()):
            settings = _download(name, revision, _SETTINGS)
            vet(settings)
            revision = settings.name
        return _download(name, revision, _WANTED)
    except StealthError:
        # A cache from before the pin may hold another revision. The fingerprint will judge it.
        if pinned and (other := _cached(name, None)) and _is_whole(name, other):
            return other
        raise


def is_cached(name: str) -> bool:
    """Whether one of the pinned models can be loaded without the network."""
    folders = (_cached(name, revision) for revision in (REVISIONS[name], None))
    return any(folder and _is_whole(name, folder) for folder in folders)


def trained_folder(model: StrPath) -> Path:
    """The folder of a shipped model's name, a path or a hub id."""
    return assets_dir() / "models" / model if model in _SHIPPED else model_folder(str(model))


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError):
        raise unreadable(path) from None


def _cached(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        files = ("config.json", "space.json")  # a model tuned on labels has only the second
        found = [try_to_load_from_cache(name, file, revision=revision) for file in files]
    except HFValidationError:
        raise StealthError(
            f"{name} is neither a folder nor a hub id. Give a model's folder, or owner/name."
        ) from None
    return next((Path(path).parent for path in found if isinstance(path, str)), None)


def _is_whole(name: str, folder: Path) -> bool:
    """`AutoModel` fetches a bare model, without the files that make it a sentence encoder."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:  # this notices an interrupted download, where the client has kept the list of files
        snapshot_download(name, revision=folder.name, allow_patterns=_WANTED, local_files_only=True)
    except LocalEntryNotFoundError:
        return False
    needed = _BARE_MODEL + ([] if name == DEFAULT_CROSS_ENCODER else _SENTENCE_FILES)
    if (folder / "space.json").is_file():  # one of this package's own trained models
        weights = WEIGHTS if (folder / "config.json").is_file() else TUNING_FILE
        needed = [weights, "projection.safetensors"]
    return all((folder / file).is_file() for file in needed)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
        # When the hub is out of reach, the client returns whatever it has.
        if name in REVISIONS and WEIGHTS in patterns and not _is_whole(name, folder):
            raise ConnectionError
    except Exception as error:  # the client raises its own, its HTTP library's and the system's
        option = " with `rerank=cross-encoder`" if name == DEFAULT_CROSS_ENCODER else ""
        raise StealthError(
            f"{name} is not a folder, and it could not be downloaded ({type(error).__name__}). "
            f"Check the name and the network and run `stealth prepare`{option}, "
            "or give a local folder."
        ) from None
    return folder
