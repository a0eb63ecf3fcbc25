"""Trained models on disk: `config.json`, `model.safetensors` and their embedding space."""

from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save

from stealth_model._io import StrPath, read_versioned, write_bytes, write_versioned
from stealth_model.encoder.network.config import EncoderConfig, preset_config
from stealth_model.encoder.network.model import Encoder
from stealth_model.encoder.network.runtime import resolve_runtime
from stealth_model.encoder.spaces.hub import TUNING_FILE, read_tensors, trained_folder
from stealth_model.encoder.spaces.space import Space
from stealth_model.errors import StealthError, UsageError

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
    trained for, and is refused if `space` is another. One tuned on labels is `full` in its space.
    """
    runtime = resolve_runtime(device, dtype)
    if model == "full":
        return _full(space or Space.default()).use(runtime)

    folder = trained_folder(model)
    if (folder / TUNING_FILE).exists() and not (folder / _CONFIG).exists():
        own = Space.load(folder)
        _check_space(model, own.fingerprint, space or own)
        return _full(space or own).use(runtime)
    settings = read_versioned(folder / _CONFIG, _FORMAT, _VERSION)
    space = space or Space.load(folder)
    _check_space(model, settings.get("space"), space)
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
    encoder.space.save(folder)
    if encoder.space.tuning and encoder.config.preset == "full":
        return  # the space holds all of it
    weights = {name: tensor.half().contiguous() for name, tensor in encoder.state_dict().items()}
    write_bytes(Path(folder, _WEIGHTS), save(weights))
    settings = {"space": encoder.space.fingerprint, "encoder": asdict(encoder.config)}
    write_versioned(Path(folder, _CONFIG), _FORMAT, _VERSION, settings)


def _full(space: Space) -> Encoder:
    config = preset_config("full", space.reference)
    match = space.tuning.match_threshold if space.tuning else space.levels.match
    config = replace(config, match_threshold=match, related_threshold=space.levels.related)
    return Encoder(config, space)


def _check_space(model: StrPath, fingerprint: object, space: Space) -> None:
    if fingerprint != space.fingerprint:
        raise StealthError(
            f"The model {model} was trained for another embedding space than this index has. "
            "Use `model=full`, or build the index again with this `model`."
        )
