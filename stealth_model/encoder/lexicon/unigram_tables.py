"""Turns a SentencePiece Unigram tokenizer into tables.

- *character* takes a code point to `symbol << ROLE_BITS | its roles in a grapheme`.
- *replace* takes the bytes of a character or a short grapheme to a run of the pool, or to 0.
- *pool* holds every symbol at its own number, and then the symbols of each replacement.
- *match* takes the symbols up to a position, read backwards, to the longest entry that ends there.
- *lattice* has, for that entry, the costs and then the ids of all that end with it, by length.
"""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stealth_model.encoder.lexicon.charsmap import (
    ROLE_BITS,
    UNIT_BYTES,
    WORD_MARK,
    Charsmap,
    read_charsmap,
)
from stealth_model.encoder.lexicon.symbols import (
    LENGTH_BITS,
    SPACE,
    STRANGER,
    Entries,
    SymbolLayout,
    match_table,
    range_table,
    refusal,
)
from stealth_model.encoder.lexicon.utf8 import POINT_BITS

_UNKNOWN_PENALTY = 10.0  # SentencePiece's: an unknown character costs this more than any entry
_NO_ENTRY = 1e300  # finite, as a one-hot product needs
_LONGEST_PIECE = 64
_SINGLE_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
_METASPACE = {
    "type": "Metaspace",
    "replacement": WORD_MARK,
    "prepend_scheme": "always",
    "split": True,
}


@dataclass(frozen=True)
class UnigramLayout(SymbolLayout):
    keeps_last_space: int  # 1 if a space at the end of a text is a piece


def build(spec: dict[str, Any]) -> tuple[UnigramLayout, dict[str, Tensor]]:
    from tokenizers.pre_tokenizers import WhitespaceSplit

    blob, splits_whitespace = _normalising(spec)
    model = spec["model"]
    # Words are cut before each mark, so an entry with one inside is never found.
    ids = {piece: n for n, (piece, _) in enumerate(model["vocab"]) if WORD_MARK not in piece[1:]}
    ids.pop("", None)
    _check(model, ids)

    alphabet = sorted(set("".join(ids)) - {WORD_MARK})
    letters = {c: symbol for symbol, c in enumerate(alphabet, STRANGER + 1)} | {WORD_MARK: SPACE}
    layout = UnigramLayout(
        symbol_bits=(STRANGER + len(alphabet)).bit_length(),
        unknown_id=model["unk_id"],
        keeps_last_space=int(not splits_whitespace),
    )
    spaces = " "
    if splits_whitespace:
        blanks = filter(str.isspace, map(chr, range(1 << 16)))  # Python counts a few more
        spaces = "".join(c for c in blanks if not WhitespaceSplit().pre_tokenize_str(c))
    entries: Entries = {(False, tuple(map(letters.__getitem__, p[::-1]))): ids[p] for p in ids}
    tables = _normaliser_tables(read_charsmap(blob), letters | dict.fromkeys(spaces, SPACE))
    return layout, tables | match_table(entries, layout) | {"lattice": _lattice(model, ids)}


def _normalising(spec: dict[str, Any]) -> tuple[bytes, bool]:
    """The precompiled map, and whether words are split at all whitespace before they are marked."""
    normaliser, splitter = (spec[part] or {} for part in ("normalizer", "pre_tokenizer"))
    first, *rest = normaliser.get("normalizers") or [normaliser]
    if first.get("type") != "Precompiled" or rest not in ([], [_SINGLE_SPACES]):
        raise refusal("The tokenizer's normalizer is not XLM-R's precompiled map")
    splitters = splitter.get("pretokenizers") or [splitter]
    splits_whitespace = splitters == [{"type": "WhitespaceSplit"}, _METASPACE]
    if not (splits_whitespace or (rest and splitters == [_METASPACE])):
        raise refusal("The tokenizer's pre_tokenizer does not mark words as XLM-R's does")
    return base64.b64decode(first["precompiled_charsmap"]), splits_whitespace


def _check(model: dict[str, Any], ids: dict[str, int]) -> None:
    if model["unk_id"] is None or model["byte_fallback"]:
        raise refusal("The tokenizer does not read unknown characters as one piece")
    if WORD_MARK not in ids:
        raise refusal("The tokenizer has no piece for a space")
    if max(map(len, ids)) > _LONGEST_PIECE:
        raise refusal(f"The tokenizer has a piece of over {_LONGEST_PIECE} characters")
    if any(score > 0 for _, score in model["vocab"]):
        raise refusal("The tokenizer's scores are not logarithms of probabilities")


def _normaliser_tables(charsmap: Charsmap, symbols: dict[str, int]) -> dict[str, Tensor]:
    characters = np.full(1 << POINT_BITS, STRANGER, dtype=np.int32)
    characters[list(map(ord, symbols))] = list(symbols.values())
    characters <<= ROLE_BITS
    for role, points in charsmap.roles.items():
        characters[list(points)] |= role

    pool = list(range(max(STRANGER, *symbols.values()) + 1))
    ranges = {0: 0}
    for key, replacement in sorted(charsmap.replacements.items()):
        free_bits = 8 * (UNIT_BYTES - len(key))
        ranges[int.from_bytes(key) << free_bits] = len(pool) << LENGTH_BITS | len(replacement)
        ranges[(int.from_bytes(key) + 1) << free_bits] = 0
        pool += [symbols.get(c, STRANGER) for c in replacement]
    return (
        range_table("character", characters)
        | range_table("pool", np.array(pool))
        | {"replace_keys": torch.tensor([[*ranges]])}
        | {"replace_values": torch.tensor([*ranges.values()])}
    )


def _lattice(model: dict[str, Any], ids: dict[str, int]) -> Tensor:
    """`[entries + 1, 2 * longest entry]` float64. Row `id + 1` is an entry's, and row 0 none's."""
    costs = np.array([-score for _, score in model["vocab"]])
    endings = np.full((len(costs) + 1, max(map(len, ids))), -1)
    for piece, piece_id in ids.items():
        lengths = range(1, len(piece) + 1)
        endings[piece_id + 1, : len(piece)] = [ids.get(piece[-length:], -1) for length in lengths]
    prices = np.where(endings < 0, _NO_ENTRY, costs[endings])
    prices[endings[:, 0] < 0, 0] = costs.max() + _UNKNOWN_PENALTY
    return torch.from_numpy(np.hstack([prices, np.where(endings < 0, model["unk_id"], endings)]))
