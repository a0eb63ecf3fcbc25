"""Training settings, from keyword arguments or a TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from stealth_model._io import StrPath
from stealth_model.crypto import DEFAULT_SCHEME, MAX_TEXT_BYTES, MAX_VARIANTS, SCHEMES, get_scheme
from stealth_model.encoder import EncoderConfig, Runtime, preset_config, resolve_runtime
from stealth_model.encoder.network.runtime import has_quick_bfloat16
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.errors import StealthError, UsageError

Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]

_BEYOND_EQ_13: tuple[str, ...] = (
    "anchor",
    "gromov_wasserstein",
    "sentence_nce",
    "phrase_nce",
    "token_nce",
)
_BEYOND_EQ_13 += ("token_anchor",)

# A.1's rate suits its 12 x 768 network. A small one would barely move at that rate.
_PAPER_RECIPE: dict[str, Any] = {"batch_size": 8, "accumulation": 4, "learning_rate": 2e-5}
_SMALL_RECIPE: dict[str, Any] = {"batch_size": 64, "accumulation": 1, "learning_rate": 1e-3}
_FAST_RECIPE = {**_SMALL_RECIPE, "learning_rate": 3e-4}
# With labels, the embeddings are meant to move. SIE's pairwise terms alone hold their geometry.
_LABEL_RECIPE: dict[str, Any] = {
    **_SMALL_RECIPE,
    "preset": "full",
    "schemes": ["chacha20"],
    "learning_rate": 2e-4,
    "validation_size": 500,
    "weight_decay": 0.0,
    "epochs": 30,
    "noise": 0.25,
    "loss": dict.fromkeys([*_BEYOND_EQ_13, "curriculum"], 0.0),
}
_LABEL_SETTINGS = ("corpus", "category_length", "split_by")
_INCIDENTAL = {"data", "cache", "device", "minutes", "save_seconds", "workers", "credit", "keep"}
_INCIDENTAL |= {"pull", "gradient_checkpointing", "cuda_graphs"}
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
    label: Weight = 0.5
    category: Weight = 1.0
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
        return self.model_copy(update=dict.fromkeys(_BEYOND_EQ_13, 0.0))


class TrainConfig(_Settings):
    """One run. docs/paper/training.md describes each setting."""

    preset: Literal["full", "fast", "byte", "paper"]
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
    noise: Share = 0.0

    label_column: str | None = None
    category_length: Count | None = None
    corpus: str | None = None
    split_by: str | None = None
    off_topic: bool = True
    pull: Weight = 0.5
    keep: Share = 1.0
    credit: str | None = None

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
    cuda_graphs: bool = False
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
        if given.get("label_column"):
            recipe = _LABEL_RECIPE
            if isinstance(own := given.get("loss"), dict):
                given["loss"] = recipe["loss"] | own
        try:
            config = cls.model_validate(recipe | given)
        except ValidationError as error:
            raise _bad_setting(error) from None
        config._check_labels()
        schemes = SCHEMES if "all" in config.schemes else config.schemes
        loss = config.loss.eq13() if config.eq13 else config.loss
        names = tuple(get_scheme(name).name for name in schemes)
        return config.model_copy(update={"schemes": names, "loss": loss})

    def runtime(self) -> Runtime:
        """With labels, `auto` is bfloat16 on a CPU that is quick at it."""
        if self.dtype == "int8":
            raise UsageError("Training cannot run in int8. Use `dtype=auto`, and int8 afterwards.")
        runtime = resolve_runtime(self.device, self.dtype)
        automatic = self.label_column and self.dtype == "auto" and runtime.device.type == "cpu"
        if automatic and has_quick_bfloat16(runtime.device):
            return resolve_runtime(self.device, "bfloat16")
        return runtime

    def encoder_config(self, reference: Reference) -> EncoderConfig:
        allowed = {"full": set(), "fast": {"reference_layers"}}.get(self.preset, _SCRATCH_SETTINGS)
        if unknown := sorted(self.model.keys() - allowed):
            raise UsageError(
                f"model.{unknown[0]} is not a setting of {self.preset}. "
                f"Use {', '.join(sorted(allowed)) or 'none'}."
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
        return self.model_dump(mode="json", exclude=_INCIDENTAL)

    def _check_labels(self) -> None:
        if self.label_column and self.preset != "full":
            raise UsageError("Labels tune the reference itself. Leave out `preset`.")
        if self.preset == "full" and not self.label_column:
            raise UsageError("The preset full learns only from labels. Give `label_column`.")
        for name in _LABEL_SETTINGS:
            if getattr(self, name) and not self.label_column:
                raise UsageError(f"The setting {name} is about labels. Give `label_column` too.")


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
    if name == "preset" and first["type"] == "missing":
        return UsageError("There is nothing to learn. Give `label_column`, or a `preset` to train.")
    return UsageError(f"Bad setting {name}: {cause}. The manual's page on training lists them.")
