"""Training settings, from keyword arguments or a TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from stealth_model._io import StrPath
from stealth_model.crypto import DEFAULT_SCHEME, MAX_TEXT_BYTES, MAX_VARIANTS, SCHEMES, get_scheme
from stealth_model.encoder import EncoderConfig, preset_config
from stealth_model.encoder.reference import Reference
from stealth_model.errors import StealthError, UsageError

Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]

# A.1's rate suits its 12 x 768 network. A small one would barely move at that rate.
_PAPER_RECIPE = {"batch_size": 8, "accumulation": 4, "learning_rate": 2e-5}
_SMALL_RECIPE = {"batch_size": 64, "accumulation": 1, "learning_rate": 1e-3}
_FAST_RECIPE = {**_SMALL_RECIPE, "learning_rate": 3e-4}
_SCRATCH_SETTINGS = {"layers", "width", "heads", "feedforward", "window", "pooling", "key_bits"}


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class LossConfig(_Settings):
    """The weight of each term, and the terms' own constants. A weight of 0 skips the term."""

    invariance: Weight = 1.0
    topology: Weight = 1.0
    triplet: Weight = 1.0
    alignment: Weight = 1.0
    anchor: Weight = 1.0
    gromov_wasserstein: Weight = 0.0
    sentence_nce: Weight = 0.3
    phrase_nce: Weight = 0.1
    token_nce: Weight = 0.1
    token_anchor: Weight = 1.0
    margin: Weight = 0.1
    concentration: Weight = 1.0
    temperature: Positive = 0.05
    phrase_pieces: Count = 4
    curriculum: Share = 0.2
    """The share of the run over which the structural terms are brought in."""

    @property
    def needs_pieces(self) -> bool:
        return bool(self.phrase_nce or self.token_nce or self.token_anchor)

    def eq13(self) -> Self:
        """Only the four terms of Eq. 13."""
        extras = "anchor gromov_wasserstein sentence_nce phrase_nce token_nce token_anchor"
        return self.model_copy(update=dict.fromkeys(extras.split(), 0.0))


class TrainConfig(_Settings):
    """One run. docs/training.md describes each setting."""

    preset: Literal["fast", "byte", "paper"]
    size: Literal["small", "base"] = "small"
    model: dict[str, Any] = {}
    reference: str | None = None
    local_start: bool = False
    start_from: str | None = None

    data: tuple[str, ...] = ()
    column: str | None = None
    max_bytes: Annotated[int, Field(ge=16, le=MAX_TEXT_BYTES)] = 1024
    schemes: Annotated[tuple[str, ...], Field(min_length=1)] = (DEFAULT_SCHEME,)
    variants: Annotated[int, Field(ge=1, le=MAX_VARIANTS)] | None = None
    fixed_key: bool = False

    loss: LossConfig = LossConfig()
    eq13: bool = False
    optimizer: Literal["adamw", "muon"] = "adamw"
    epochs: Count = 10
    steps: Count | None = None
    batch_size: Annotated[int, Field(ge=2)]
    accumulation: Count
    learning_rate: Positive
    warmup: Share = 0.1
    weight_decay: Weight = 0.01
    clip: Positive = 1.0
    patience: Annotated[int, Field(ge=0)] = 3
    validate_every: Count | None = None
    validation_size: Annotated[int, Field(ge=2)] = 1000
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    device: str = "auto"
    dtype: str = "auto"
    gradient_checkpointing: bool = False
    workers: Annotated[int, Field(ge=0)] | None = None
    minutes: Positive | None = None
    save_seconds: Weight = 60.0
    cache: str | None = None

    @classmethod
    def create(cls, file: StrPath | None = None, **settings: Any) -> Self:
        """The preset's recipe, overridden by the TOML `file`, overridden by `settings`."""
        given = _read_toml(Path(file)) if file else {}
        for name, value in settings.items():
            if isinstance(value, dict) and isinstance(given.get(name), dict):
                given[name] |= value
            elif value is not None:
                given[name] = value
        recipe = _PAPER_RECIPE if given.get("size") == "base" else _SMALL_RECIPE
        if given.get("preset") == "fast":
            recipe = _FAST_RECIPE
        try:
            config = cls.model_validate(recipe | given)
        except ValidationError as error:
            raise _bad_setting(error) from None
        schemes = SCHEMES if "all" in config.schemes else config.schemes
        loss = config.loss.eq13() if config.eq13 else config.loss
        names = tuple(get_scheme(name).name for name in schemes)
        return config.model_copy(update={"schemes": names, "loss": loss})

    def encoder_config(self, reference: Reference) -> EncoderConfig:
        allowed = {"reference_layers"} if self.preset == "fast" else _SCRATCH_SETTINGS
        if unknown := sorted(self.model.keys() - allowed):
            raise UsageError(
                f"model.{unknown[0]} is not a setting of {self.preset}. "
                f"Use {', '.join(sorted(allowed))}."
            )
        settings = vars(preset_config(self.preset, reference, self.size)) | self.model
        if isinstance(kept := self.model.get("reference_layers"), list | tuple):
            settings["layers"] = len(kept)
        try:
            return TypeAdapter(EncoderConfig).validate_python(settings)
        except ValidationError as error:
            raise _bad_setting(error, "model.") from None

    def defining(self) -> dict[str, Any]:
        """The settings that decide the weights. The data is compared by content."""
        incidental = "data cache device gradient_checkpointing minutes save_seconds workers"
        return self.model_dump(mode="json", exclude=set(incidental.split()))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")  # what PowerShell's `>` writes
        return tomllib.loads(content.decode("utf-16" if utf16 else "utf-8-sig"))
    except OSError as error:
        raise StealthError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not UTF-8 TOML: {error}. Correct the file.") from None


def _bad_setting(error: ValidationError, prefix: str = "") -> UsageError:
    first = error.errors()[0]
    name = prefix + ".".join(map(str, first["loc"]))
    cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
    return UsageError(f"Bad setting {name}: {cause}. See `stealth train --help`.")
