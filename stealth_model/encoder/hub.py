"""Find a model's files, in a folder or on the Hugging Face hub."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from stealth_model._io import StrPath, unreadable
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir

_SHIPPED = ("clinical", "fast", "byte", "paper")
# No pickled weights, and none of the ONNX or OpenVINO copies that many repositories carry.
_WANTED = ["*.json", "vocab.txt", "model.safetensors", "*/model.safetensors", "projection.*"]
_WANTED += ["tuning.*"]


def model_folder(name: str) -> Path:
    """The folder of `name`, a path or a hub id. The network is used only if it is not cached."""
    if Path(name).is_dir():
        return Path(name)

    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError

    try:
        cached = Path(snapshot_download(name, allow_patterns=_WANTED, local_files_only=True))
        if all((cached / part).is_file() for part in ("config.json", "model.safetensors")):
            return cached
    except HFValidationError:
        raise StealthError(
            f"{name} is neither a folder nor a hub id. Give a model's folder, or owner/name."
        ) from None
    except LocalEntryNotFoundError:
        pass
    try:
        return Path(snapshot_download(name, allow_patterns=_WANTED))
    except Exception as error:  # the client raises its own, its HTTP library's and the system's
        raise StealthError(
            f"{name} is not a folder, and it could not be downloaded ({type(error).__name__}). "
            "Check the name and the network and run `stealth prepare`, or give a local folder."
        ) from None


def trained_folder(model: StrPath) -> Path:
    """The folder of a shipped model's name, a path or a hub id."""
    return assets_dir() / "models" / model if model in _SHIPPED else model_folder(str(model))


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError):
        raise unreadable(path) from None
