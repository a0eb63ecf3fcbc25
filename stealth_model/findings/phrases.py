"""Tables from runs of whole words to numbers, which are searched without showing where."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Self, cast

import torch
from torch import Tensor, nn

from stealth_kernels.scan import shifted
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.lexicon.extents import Extents
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.lexicon.symbols import (
    LENGTH_BITS,
    LENGTH_MASK,
    SymbolLayout,
    match_table,
    pack,
)

LONGEST_PHRASE = 9
"""In pieces."""
_LAYOUT = SymbolLayout(symbol_bits=16, unknown_id=0)

Phrase = tuple[tuple[int, bool], ...]
"""Each piece, and whether it continues a word."""


class PhraseTable(nn.Module):
    """The reader's match table, with word pieces where that has letters."""

    match_keys: Tensor
    match_values: Tensor

    def __init__(self, match_keys: Tensor, match_values: Tensor) -> None:
        super().__init__()
        self.register_buffer("match_keys", match_keys)
        self.register_buffer("match_values", match_values)

    @classmethod
    def of(cls, numbers: Mapping[Phrase, int]) -> Self:
        """The `numbers` count from 1."""
        entries = {}
        for phrase, number in numbers.items():
            goes_on = [continues for _, continues in phrase[1:]] + [False]
            symbols = (2 * piece + more for (piece, _), more in zip(phrase, goes_on, strict=True))
            entries[False, tuple(symbols)] = number - 1
        return cls(**match_table(entries, _LAYOUT))

    def forward(self, ids: Tensor, continues: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
        """The number and the length of the longest phrase that begins at each piece, or zeros."""
        symbols = 2 * ids + shifted(continues, -1)
        keys = torch.stack(pack(symbols, _LAYOUT, len(self.match_keys)))
        matches = steps.search(self.match_keys, self.match_values, keys)
        return matches >> LENGTH_BITS, matches & LENGTH_MASK


def phrases_of(texts: Sequence[str], lexicon: Lexicon) -> Iterator[Phrase]:
    """For public texts. One that is too long gives an empty phrase."""
    pieces = lexicon.read_public(texts, locate=True)
    pairs = zip(pieces.ids.tolist(), cast(Extents, pieces.extents).continues.tolist(), strict=True)
    for count in pieces.slots:
        phrase = tuple(islice(pairs, count))
        yield phrase if count <= LONGEST_PHRASE else ()


def compact_rows(values: Tensor, keep: int, steps: Steps) -> Tensor:
    """`[rows, count]` -> `[rows, keep]`, the first values of each row that are not zero."""
    rows, count = values.shape
    origins = torch.arange(rows, device=values.device).repeat_interleave(count) * count
    return steps.compact(values.flatten(), origins, count).view(rows, count)[:, :keep]
