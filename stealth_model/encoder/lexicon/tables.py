"""Turns a tokenizer.json into the tables of its kind of tokenizer, and caches them."""

import json
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from stealth_model._io import ContentCache
from stealth_model.encoder.lexicon import unigram_tables, wordpiece_tables
from stealth_model.encoder.lexicon.symbols import SymbolLayout, refusal
from stealth_model.encoder.lexicon.unigram_tables import UnigramLayout
from stealth_model.encoder.lexicon.wordpiece_tables import WordPieceLayout
from stealth_model.locations import cache_dir

_CACHE_VERSION = 2


def load_tables(tokenizer_json: Path) -> tuple[WordPieceLayout | UnigramLayout, dict[str, Tensor]]:
    try:
        content = tokenizer_json.read_bytes()
    except OSError as error:
        raise refusal(f"Cannot read {tokenizer_json}: {error.strerror}") from None

    def build() -> bytes:
        layout, tables = _build(_parse(content, tokenizer_json))
        return safetensors.torch.save(tables | {"layout": torch.tensor(astuple(layout))})

    recipe = [_CACHE_VERSION, version("tokenizers")]
    cache = ContentCache(cache_dir() / "lexicons", recipe, public=True)
    tables = safetensors.torch.load(cache.get(content, build))
    kind = UnigramLayout if "lattice" in tables else WordPieceLayout
    return kind(*tables.pop("layout").tolist()), tables


def _parse(content: bytes, path: Path) -> dict[str, Any]:
    from tokenizers import Tokenizer

    try:
        spec: dict[str, Any] = json.loads(Tokenizer.from_str(content.decode("utf-8-sig")).to_str())
    except Exception:  # tokenizers raises nothing narrower
        raise refusal(f"{path} is not a tokenizer file") from None
    if not all(token["special"] for token in spec["added_tokens"]):
        raise refusal("The tokenizer has words added outside its vocabulary")
    return spec


def _build(spec: dict[str, Any]) -> tuple[SymbolLayout, dict[str, Tensor]]:
    kind = spec["model"]["type"]
    if kind == "WordPiece":
        return wordpiece_tables.build(spec)
    if kind == "Unigram":
        return unigram_tables.build(spec)
    raise refusal(f"The tokenizer's model is {kind}, not WordPiece or Unigram")
