"""Find a model's files, in a folder or on the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from stealth_model.errors import StealthError

# No pickled weights, and none of the ONNX or OpenVINO copies that many repositories carry.
_WANTED = ["*.json", "vocab.txt", "model.safetensors", "*/model.safetensors", "projection.*"]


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


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        raise _unreadable(path) from None


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError):
        raise _unreadable(path) from None


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read one of this project's JSON files, refusing other kinds and later versions."""
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != kind:
        raise StealthError(f"{path} is not a {kind} file. Check that this is the right folder.")
    if content.get("version") != version:
        raise StealthError(
            f"{path} has a format version that this release does not know. Upgrade STEALTH."
        )
    return content


def _unreadable(path: Path) -> StealthError:
    return StealthError(f"{path} is missing or damaged. Check the folder, or fetch it again.")
