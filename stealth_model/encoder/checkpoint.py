"""Trained models on disk: `config.json`, `model.safetensors` and their embedding space."""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save

from stealth_model._io import StrPath, read_versioned, write_bytes, write_text
from stealth_model.encoder.config import PRESETS, EncoderConfig, preset_config
from stealth_model.encoder.hub import model_folder, read_tensors
from stealth_model.encoder.model import Encoder
from stealth_model.encoder.runtime import resolve_runtime
from stealth_model.encoder.space import Space
from stealth_model.errors import StealthError, UsageError
from stealth_model.locations import assets_dir

_FORMAT, _VERSION = "stealth-model", 1
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"


def load_encoder(
    model: StrPath = "full",
    *,
    space: Space | None = None,
    device: str = "auto",
    dtype: str = "auto",
) -> Encoder:
    """Load a preset, a folder or a hub id, ready for inference.

    `full` is built from `space`'s reference. A trained model belongs to the space that it was
    trained for, and is refused if `space` is another.
    """
    runtime = resolve_runtime(device, dtype)
    if model == "full":
        space = space or Space.default()
        return Encoder(preset_config("full", space.reference), space).use(runtime)

    folder = assets_dir() / "models" / model if model in PRESETS else model_folder(str(model))
    settings = read_versioned(folder / _CONFIG, _FORMAT, _VERSION)
    space = space or Space.load(folder)
    if settings.get("space") != space.fingerprint:
        raise StealthError(
            f"The model {model} was trained for another embedding space than this index has. "
            "Use --model full, or an index built for the model's space."
        )
    try:
        encoder = Encoder(TypeAdapter(EncoderConfig).validate_python(settings["encoder"]), space)
        encoder.load_state_dict(read_tensors(folder / _WEIGHTS))
    except (KeyError, RuntimeError, UsageError, ValidationError):
        raise StealthError(
            f"The settings and weights in {folder} do not fit together. Restore or retrain it."
        ) from None
    return encoder.use(runtime)


def save_encoder(encoder: Encoder, folder: StrPath) -> None:
    """Weights are stored as float16, which halves the file and moves no cosine by 1e-5."""
    settings = {
        "format": _FORMAT,
        "version": _VERSION,
        "space": encoder.space.fingerprint,
        "encoder": asdict(encoder.config),
    }
    weights = {name: tensor.half().contiguous() for name, tensor in encoder.state_dict().items()}
    encoder.space.save(folder)
    write_bytes(Path(folder, _WEIGHTS), save(weights))
    write_text(Path(folder, _CONFIG), json.dumps(settings, indent=2) + "\n")
