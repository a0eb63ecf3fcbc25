"""BERT's WordPiece: fold the characters, then take the longest match again and again."""

import torch
from torch import Tensor

from stealth_kernels.scan import shifted
from stealth_kernels.scan.fusion import fused
from stealth_model.encoder.lexicon.extents import CONTINUES, byte_marks
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.lexicon.splitter import Decoded, Splitter, Stretches
from stealth_model.encoder.lexicon.symbols import LENGTH_BITS, LENGTH_MASK, SPACE, pack
from stealth_model.encoder.lexicon.wordpiece_tables import WordPieceLayout


class WordPiece(Splitter):
    fold_keys: Tensor
    fold_values: Tensor

    def __init__(self, layout: WordPieceLayout, tables: dict[str, Tensor]) -> None:
        super().__init__(tables)
        self.layout = layout

    def forward(self, texts: Decoded, steps: Steps) -> tuple[Tensor, Stretches]:
        stretches, layout, match_keys = texts.stretches, self.layout, self.match_keys
        symbols = steps.search(self.fold_keys, self.fold_values, texts.labels[None])
        symbols = steps.compact(symbols, stretches.origins, stretches.longest)
        starts, keys = _starts_and_keys(symbols, layout, match_keys.shape[0])
        matches = steps.search(match_keys, self.match_values, keys)
        reached = steps.walk(
            starts, matches & LENGTH_MASK, min(stretches.longest, layout.longest_word)
        )
        return _number_pieces(symbols, starts, matches, reached, layout)[0], stretches

    def locate(self, texts: Decoded, numbers: Tensor, steps: Steps) -> Tensor:
        def compact(values: Tensor) -> Tensor:
            return steps.compact(values, texts.stretches.origins, texts.stretches.longest)

        symbols = steps.search(self.fold_keys, self.fold_values, texts.labels[None])
        marks = compact(byte_marks(texts.labels, texts.stretches.origins) * (symbols > 0))
        edges = _mark_edges(compact(symbols), numbers, marks, self.layout)
        return torch.stack(list(map(compact, edges)))


@fused
def _mark_edges(
    symbols: Tensor, numbers: Tensor, marks: Tensor, layout: WordPieceLayout
) -> tuple[Tensor, ...]:
    """The marks where pieces start, and those where they end: at a space or the next piece."""
    letter = (symbols > SPACE) & (symbols < layout.first_solo)
    continues = letter & shifted(letter, 1)
    ends = (shifted(symbols, 1) > SPACE) & ((numbers > 0) | (symbols == SPACE))
    return (marks + continues * CONTINUES) * (numbers > 0), marks * ends


@fused
def _starts_and_keys(symbols: Tensor, layout: WordPieceLayout, words: int) -> tuple[Tensor, ...]:
    """Where words start, and the symbols from each position on, packed like the match table."""
    letter = (symbols > SPACE) & (symbols < layout.first_solo)
    continues = letter & shifted(letter, 1)
    first, *rest = pack(symbols, layout, words)
    return ~continues, torch.stack([first | (continues.long() << layout.word_bits), *rest])


@fused
def _number_pieces(
    symbols: Tensor, starts: Tensor, matches: Tensor, reached: Tensor, layout: WordPieceLayout
) -> tuple[Tensor]:
    """`id + 1` wherever a piece begins, and 0 elsewhere."""
    unknown = _spoil_words(reached & ((matches & LENGTH_MASK) == 0), ~starts, layout.longest_word)
    whole_words = (starts & unknown) * (layout.unknown_id + 1)
    return ((whole_words + (matches >> LENGTH_BITS) * (reached & ~unknown)) * (symbols > SPACE),)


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
