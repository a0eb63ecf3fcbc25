"""Turns a WordPiece tokenizer into two tables of ranges.

The *fold* table takes a byte's label (see `utf8.decode`) to a symbol of the vocabulary's alphabet.
The *match* table takes the symbols that follow a position to the longest entry there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from stealth_model.encoder.lexicon.symbols import (
    LENGTH_BITS,
    NOTHING,
    SPACE,
    STRANGER,
    Entries,
    SymbolLayout,
    match_table,
    range_table,
    refusal,
)
from stealth_model.encoder.lexicon.utf8 import POINT_BITS


@dataclass(frozen=True)
class WordPieceLayout(SymbolLayout):
    first_solo: int  # symbols from here up are words by themselves; this one is in no entry
    longest_word: int


def build(spec: dict[str, Any]) -> tuple[WordPieceLayout, dict[str, Tensor]]:
    from stealth_model.encoder.lexicon.folding import probe_folding, reorderable

    _check(spec)
    options, model = spec["normalizer"], spec["model"]
    strips = options["lowercase"] if options["strip_accents"] is None else options["strip_accents"]
    folding = probe_folding(
        options["clean_text"], options["handle_chinese_chars"], strips, options["lowercase"]
    )
    vocabulary: dict[str, int] = model["vocab"]
    known = set("".join(vocabulary)) - folding.spaces
    if strips and reorderable(known - folding.dropped):
        raise refusal("The vocabulary has spacing marks that get reordered")

    ideographs = set(folding.ideographs.values())
    plain = known - folding.punctuation - (ideographs & folding.ideographs.keys())
    letters = {c: symbol for symbol, c in enumerate(sorted(plain), STRANGER + 1)}
    first_solo = STRANGER + 1 + len(letters)
    alone = vocabulary.keys() & (folding.punctuation | ideographs)
    solos = {c: symbol for symbol, c in enumerate(sorted(alone), first_solo + 1)}
    layout = WordPieceLayout(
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

    entries: Entries = {(False, (symbol,)): vocabulary[c] for c, symbol in solos.items()}
    prefix = model["continuing_subword_prefix"]
    for piece, piece_id in vocabulary.items():
        readings = [(False, piece), (True, piece[len(prefix) :])]
        for continues, text in readings[: 1 + piece.startswith(prefix)]:
            if 0 < len(text) <= layout.longest_word and plain.issuperset(text):
                entries[continues, tuple(letters[c] for c in text)] = piece_id
    return layout, _fold_table(firsts, folds) | match_table(entries, layout)


def _fold_table(firsts: dict[str, int], folds: dict[str, list[int]]) -> dict[str, Tensor]:
    """The nth byte of a character carries the nth symbol that it folds to.

    `folds` overrides `firsts`, which has the characters that need only their first byte.
    """
    dense = np.zeros((4, 1 << POINT_BITS), dtype=np.int32)
    dense[0] = STRANGER
    dense[0, list(map(ord, firsts))] = list(firsts.values())
    for character, symbols in folds.items():
        if len(symbols) > len(character.encode()):
            raise refusal(f"The tokenizer expands U+{ord(character):04X} too far")
        dense[: len(symbols), ord(character)] = symbols
    return range_table("fold", dense.ravel())


def _check(spec: dict[str, Any]) -> None:
    for part, needed in ("normalizer", "BertNormalizer"), ("pre_tokenizer", "BertPreTokenizer"):
        found = (spec[part] or {}).get("type", "missing")
        if found != needed:
            raise refusal(f"The tokenizer's {part} is {found}, not {needed}")
    model = spec["model"]
    if model["unk_token"] not in model["vocab"]:
        raise refusal("The tokenizer has no piece for unknown words")
    if not 0 < model["max_input_chars_per_word"] < 1 << LENGTH_BITS:
        raise refusal("The tokenizer's word limit is not from 1 to 1,023")
