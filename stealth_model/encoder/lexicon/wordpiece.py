"""BERT's WordPiece: fold the characters, then take the longest match again and again."""

import torch
from torch import Tensor

from stealth_kernels.scan import shifted
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.lexicon.splitter import Decoded, Splitter, Stretches
from stealth_model.encoder.lexicon.symbols import LENGTH_BITS, LENGTH_MASK, SPACE
from stealth_model.encoder.lexicon.wordpiece_tables import WordPieceLayout


class WordPiece(Splitter):
    fold_keys: Tensor
    fold_values: Tensor

    def __init__(self, layout: WordPieceLayout, tables: dict[str, Tensor]) -> None:
        super().__init__(tables)
        self.layout = layout

    def forward(self, texts: Decoded, steps: Steps) -> tuple[Tensor, Stretches]:
        stretches = texts.stretches
        symbols = steps.search(self.fold_keys, self.fold_values, texts.labels[None]) * ~texts.filler
        symbols = steps.compact(symbols, stretches.origins, stretches.longest)
        return self._split(symbols, steps, stretches.longest), stretches

    def _split(self, symbols: Tensor, steps: Steps, longest: int) -> Tensor:
        """`id + 1` wherever a piece begins in `symbols` [positions], and 0 elsewhere."""
        layout = self.layout
        in_word = symbols > SPACE
        letter = in_word & (symbols < layout.first_solo)
        continues = letter & shifted(letter, 1)
        matches = steps.search(self.match_keys, self.match_values, self._keys(symbols, continues))
        strides = matches & LENGTH_MASK
        reach = min(longest, layout.longest_word)
        reached = steps.walk(~continues, strides, reach)
        unknown = _spoil_words(reached & (strides == 0), continues, reach)
        whole_words = (~continues & unknown) * (layout.unknown_id + 1)
        return (whole_words + (matches >> LENGTH_BITS) * (reached & ~unknown)) * in_word

    def _keys(self, symbols: Tensor, continues: Tensor) -> Tensor:
        """The symbols from each position on, packed like the match table: [words, positions]."""
        first, *rest = self.layout.pack(symbols, len(self.match_keys))
        return torch.stack([first | (continues.long() << self.layout.word_bits), *rest])


def _spoil_words(stuck: Tensor, continues: Tensor, limit: int) -> Tensor:
    """Mark every position of each word that has a `stuck` one, or more than `limit` of them."""
    links = [continues]  # links[n]: the position 2**n back is in the same word
    for level in range(limit.bit_length() - 1):
        links.append(links[-1] & shifted(links[-1], 1 << level))
    spoiled = stuck | (links[-1] & shifted(links[-1], limit - (1 << (len(links) - 1))))
    for level, link in enumerate(links):
        forwards, backwards = shifted(spoiled, 1 << level), shifted(spoiled & link, -(1 << level))
        spoiled = spoiled | (forwards & link) | backwards
    return spoiled
