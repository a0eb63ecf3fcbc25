"""What both kinds of tokenizer share: numbered symbols, and sorted tables of ranges over them.

The *match* table takes a run of symbols to the longest vocabulary entry that it begins with: in
dictionary order, the strings that begin with an entry form a range, and these ranges nest. Every
lookup is therefore an exact search, with no hashing.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stealth_kernels.scan import KEY_BITS, shifted
from stealth_kernels.scan.fusion import fused
from stealth_model.errors import StealthError

NOTHING, SPACE, STRANGER = 0, 1, 2  # a stranger is a letter that no entry has
LENGTH_BITS = 10  # a match is `(id + 1) << LENGTH_BITS | length`, or 0
LENGTH_MASK = (1 << LENGTH_BITS) - 1

Entries = dict[tuple[bool, tuple[int, ...]], int]  # (continues a word, symbols) -> id


@dataclass(frozen=True)
class SymbolLayout:
    """How symbols are packed into the match table's keys."""

    symbol_bits: int
    unknown_id: int

    @property
    def symbols_per_word(self) -> int:
        return (KEY_BITS - 1) // self.symbol_bits  # one more bit marks a continuation

    @property
    def word_bits(self) -> int:
        return self.symbols_per_word * self.symbol_bits


@fused
def pack(symbols: Tensor, layout: SymbolLayout, words: int) -> tuple[Tensor, ...]:
    """The `symbols` [positions] from each position on, as `words` words of a key."""
    word = symbols
    for ahead in range(1, layout.symbols_per_word):
        word = (word << layout.symbol_bits) | shifted(symbols, -ahead)
    return word, *(shifted(word, -n * layout.symbols_per_word) for n in range(1, words))


def refusal(cause: str) -> StealthError:
    return StealthError(
        f"{cause}. Choose a BERT-family reference, such as sentence-transformers/all-MiniLM-L6-v2 "
        "or sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
    )


def range_table(name: str, dense: np.ndarray) -> dict[str, Tensor]:
    """A table in which a search for `n` finds `dense[n]`."""
    keys = np.concatenate([[0], np.flatnonzero(dense[1:] != dense[:-1]) + 1])
    values = torch.tensor(dense[keys]).long()
    return {f"{name}_keys": torch.tensor(keys)[None], f"{name}_values": values}


def match_table(entries: Entries, layout: SymbolLayout) -> dict[str, Tensor]:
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
