"""One encoder with four presets, and the embedding space that it shares with corpora."""

from stealth_model.encoder.lexicon import Lookup
from stealth_model.encoder.network.checkpoint import load_encoder, save_encoder
from stealth_model.encoder.network.config import PRESETS, EncoderConfig, preset_config
from stealth_model.encoder.network.model import Embeddings, Encoder
from stealth_model.encoder.network.runtime import Runtime, resolve_runtime
from stealth_model.encoder.spaces.hub import DEFAULT_REFERENCE
from stealth_model.encoder.spaces.space import Space

__all__ = [
    "DEFAULT_REFERENCE",
    "PRESETS",
    "Embeddings",
    "Encoder",
    "EncoderConfig",
    "Lookup",
    "Runtime",
    "Space",
    "load_encoder",
    "preset_config",
    "resolve_runtime",
    "save_encoder",
]
