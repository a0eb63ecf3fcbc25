"""Turns a tokenizer.json into two sorted tables of ranges, and caches them.

The *fold* table takes a byte's label (see `utf8.decode`) to a symbol of the vocabulary's
alphabet. The *match* table takes the symbols that follow a position to the longest vocabulary
entry that they begin with: in dictionary order, the strings that begin with an entry form a
range, and these ranges nest. Both lookups are therefore exact searches, with no hashing.
"""

import json
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from stealth_kernels.scan import KEY_BITS
from stealth_model._io import ContentCache
from stealth_model.encoder.lexicon.utf8 import POINT_BITS
from stealth_model.errors import StealthError
from stealth_model.locations import cache_dir

NOTHING, SPACE, STRANGER = 0, 1, 2  # a stranger is a letter that no entry has
LENGTH_BITS = 10  # a match is `(id + 1) << LENGTH_BITS | length`, or 0
_CACHE_VERSION = 1
_ADVICE = "Choose a BERT-family reference, such as sentence-transformers/all-MiniLM-L6-v2."

_Entries = dict[tuple[bool, tuple[int, ...]], int]  # (continues a word, symbols) -> id


@dataclass(frozen=True)
class SymbolLayout:
    """How symbols are numbered, and packed into the match table's keys."""

    first_solo: int  # symbols from here up are words by themselves; this one is in no entry
    symbol_bits: int
    longest_word: int
    unknown_id: int

    @property
    def symbols_per_word(self) -> int:
        return (KEY_BITS - 1) // self.symbol_bits  # one more bit marks a continuation

    @property
    def word_bits(self) -> int:
        return self.symbols_per_word * self.symbol_bits


def load_tables(tokenizer_json: Path) -> tuple[SymbolLayout, dict[str, Tensor]]:
    try:
        content = tokenizer_json.read_bytes()
    except OSError as error:
        raise StealthError(f"Cannot read {tokenizer_json}: {error.strerror}. {_ADVICE}") from None

    def build() -> bytes:
        layout, tables = _build(_parse(content, tokenizer_json))
        return safetensors.torch.save(tables | {"layout": torch.tensor(astuple(layout))})

    recipe = [_CACHE_VERSION, version("tokenizers")]
    cache = ContentCache(cache_dir() / "lexicons", recipe, public=True)
    tables = safetensors.torch.load(cache.get(content, build))
    return SymbolLayout(*tables.pop("layout").tolist()), tables


def _parse(content: bytes, path: Path) -> dict[str, Any]:
    from tokenizers import Tokenizer

    try:
        spec: dict[str, Any] = json.loads(Tokenizer.from_str(content.decode("utf-8-sig")).to_str())
    except Exception:  # tokenizers raises nothing narrower
        raise StealthError(f"{path} is not a tokenizer file. {_ADVICE}") from None
    needs = {
        "model": "WordPiece",
        "normalizer": "BertNormalizer",
        "pre_tokenizer": "BertPreTokenizer",
    }
    for part, needed in needs.items():
        found = (spec[part] or {}).get("type", "missing")
        if found != needed:
            raise StealthError(f"The tokenizer's {part} is {found}, not {needed}. {_ADVICE}")
    model = spec["model"]
    if not all(token["special"] for token in spec["added_tokens"]):
        raise StealthError(f"The tokenizer has words added outside its vocabulary. {_ADVICE}")
    if model["unk_token"] not in model["vocab"]:
        raise StealthError(f"The tokenizer has no piece for unknown words. {_ADVICE}")
    if not 0 < model["max_input_chars_per_word"] < 1 << LENGTH_BITS:
        raise StealthError(f"The tokenizer's word limit is not from 1 to 1,023. {_ADVICE}")
    return spec


def _build(spec: dict[str, Any]) -> tuple[SymbolLayout, dict[str, Tensor]]:
    from stealth_model.encoder.lexicon.folding import probe_folding, reorderable

    options, model = spec["normalizer"], spec["model"]
    strips = options["lowercase"] if options["strip_accents"] is None else options["strip_accents"]
    folding = probe_folding(
        options["clean_text"], options["handle_chinese_chars"], strips, options["lowercase"]
    )
    vocabulary: dict[str, int] = model["vocab"]
    known = set("".join(vocabulary)) - folding.spaces
    if strips and reorderable(known - folding.dropped):
        raise StealthError(f"The vocabulary has spacing marks that get reordered. {_ADVICE}")

    ideographs = set(folding.ideographs.values())
    plain = known - folding.punctuation - (ideographs & folding.ideographs.keys())
    letters = {c: symbol for symbol, c in enumerate(sorted(plain), STRANGER + 1)}
    first_solo = STRANGER + 1 + len(letters)
    alone = vocabulary.keys() & (folding.punctuation | ideographs)
    solos = {c: symbol for symbol, c in enumerate(sorted(alone), first_solo + 1)}
    layout = SymbolLayout(
        first_solo=first_solo,
        symbol_bits=(first_solo + len(solos)).bit_length(),
        longest_word=model["max_input_chars_per_word"],
        unknown_id=vocabulary[model["unk_token"]],
    )

    symbols = letters | dict.fromkeys(folding.spaces, SPACE)
    symbols |= {c: solos.get(c, first_solo) for c in folding.punctuation}
    firsts = symbols | dict.fromkeys(folding.dropped, NOTHING)
    firsts |= {c: solos.get(to, first_solo) for c, to in folding.ideographs.items()}
    folds = {c: [symbols.get(f, STRANGER) for f in to] for c, to in folding.changed.items()}

    entries: _Entries = {(False, (symbol,)): vocabulary[c] for c, symbol in solos.items()}
    prefix = model["continuing_subword_prefix"]
    for piece, piece_id in vocabulary.items():
        readings = [(False, piece), (True, piece[len(prefix) :])]
        for continues, text in readings[: 1 + piece.startswith(prefix)]:
            if 0 < len(text) <= layout.longest_word and plain.issuperset(text):
                entries[continues, tuple(letters[c] for c in text)] = piece_id
    return layout, _fold_table(firsts, folds) | _match_table(entries, layout)


def _fold_table(firsts: dict[str, int], folds: dict[str, list[int]]) -> dict[str, Tensor]:
    """The nth byte of a character carries the nth symbol that it folds to.

    `folds` overrides `firsts`, which has the characters that need only their first byte.
    """
    dense = np.zeros((4, 1 << POINT_BITS), dtype=np.int32)
    dense[0] = STRANGER
    dense[0, list(map(ord, firsts))] = list(firsts.values())
    for character, symbols in folds.items():
        if len(symbols) > len(character.encode()):
            raise StealthError(f"The tokenizer expands U+{ord(character):04X} too far. {_ADVICE}")
        dense[: len(symbols), ord(character)] = symbols
    flat = dense.ravel()
    keys = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return {"fold_keys": torch.tensor(keys)[None], "fold_values": torch.tensor(flat[keys]).long()}


def _match_table(entries: _Entries, layout: SymbolLayout) -> dict[str, Tensor]:
    longest = max((len(symbols) for _, symbols in entries), default=1)
    words = -(-longest // layout.symbols_per_word)
    ranges = {0: 0}  # first key -> match
    enclosing: list[tuple[int, int]] = []  # (end, match) of each open range, innermost last

    def close_until(key: float) -> None:
        while enclosing and enclosing[-1][0] <= key:
            end, _ = enclosing.pop()
            ranges[end] = enclosing[-1][1] if enclosing else 0

    for (continues, symbols), piece_id in sorted(entries.items()):
        packed = int(continues)
        for symbol in symbols:
            packed = packed << layout.symbol_bits | symbol
        free_bits = words * layout.word_bits - len(symbols) * layout.symbol_bits
        close_until(packed << free_bits)
        ranges[packed << free_bits] = match = (piece_id + 1) << LENGTH_BITS | len(symbols)
        enclosing.append(((packed + 1) << free_bits, match))
    close_until(float("inf"))

    shifts = [layout.word_bits * word for word in reversed(range(words))]
    masks = [-1] + [(1 << layout.word_bits) - 1] * (words - 1)
    keys = [[key >> s & mask for key in ranges] for s, mask in zip(shifts, masks, strict=True)]
    return {"match_keys": torch.tensor(keys), "match_values": torch.tensor(list(ranges.values()))}
