"""The encoder's settings, and the four presets."""

from dataclasses import dataclass, replace
from typing import Literal

from stealth_model.encoder.spaces.levels import Levels
from stealth_model.encoder.spaces.reference import Pooling, Reference
from stealth_model.errors import UsageError

Preset = Literal["full", "fast", "byte", "paper"]
Size = Literal["small", "base"]
ReaderKind = Literal["lexicon", "bytes", "wire"]

PRESETS: tuple[Preset, ...] = ("full", "fast", "byte", "paper")
CLINICAL = "clinical"
"""The shipped model that was tuned on labels. It is `full` in a space of its own."""
FAST_LAYERS = 3


@dataclass(frozen=True)
class EncoderConfig:
    """Everything that shapes an encoder. The defaults are the paper's network."""

    preset: Preset = "paper"
    reader: ReaderKind = "wire"
    layers: int = 12
    width: int = 768
    heads: int = 12
    feedforward: int = 3072
    window: int = 2048
    """Bytes or pieces read at once. Longer texts are read in several windows."""
    pooling: Pooling = "cls"
    pre_norm: bool = True
    norm_eps: float = 1e-5
    key_bits: int = 512
    """Width of Eq. 3's input, here that of the longest key (AES-SIV). 0 turns key terms off."""
    variants: int = 5
    """The paper's K. Envelopes with any other K are read too."""
    reference_layers: tuple[int, ...] = ()
    """Which of the reference's layers the transformer starts from."""
    match_threshold: float = Levels.match
    related_threshold: float = Levels.related

    def __post_init__(self) -> None:
        for name in ("layers", "width", "heads", "feedforward", "window", "variants"):
            if getattr(self, name) < 1:
                raise UsageError(f"model.{name} is {getattr(self, name)}. Set it to 1 or more.")
        if self.width % self.heads:
            raise UsageError(
                f"model.width {self.width} does not divide into {self.heads} heads. "
                "Make it a multiple of model.heads."
            )
        if self.key_bits < 0 or self.key_bits % 8:
            raise UsageError(f"model.key_bits is {self.key_bits}. Use 0 or a multiple of 8.")
        if self.reader == "lexicon" and self.layers != len(self.reference_layers):
            raise UsageError(
                f"model.layers is {self.layers}, but model.reference_layers names "
                f"{len(self.reference_layers)}. Make them agree."
            )


def preset_config(preset: Preset, reference: Reference, size: Size = "small") -> EncoderConfig:
    """The named preset. The lexicon presets take their size from `reference`."""
    if preset in ("byte", "paper"):
        config = EncoderConfig(preset=preset, reader="bytes" if preset == "byte" else "wire")
        if size == "base":
            return config
        return replace(config, layers=3, width=128, heads=4, feedforward=512, window=256)

    kept = tuple(range(reference.layers))
    if preset == "fast" and reference.layers > FAST_LAYERS:
        last = reference.layers - 1
        kept = tuple(last * step // (FAST_LAYERS - 1) for step in range(FAST_LAYERS))
    return EncoderConfig(
        preset=preset,
        reader="lexicon",
        layers=len(kept),
        width=reference.width,
        heads=reference.heads,
        feedforward=reference.feedforward,
        window=reference.window,
        pooling=reference.pooling,
        pre_norm=False,
        norm_eps=reference.norm_eps,
        key_bits=0,
        variants=1,
        reference_layers=kept,
    )
