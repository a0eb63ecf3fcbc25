"""Ciphertext and keystream in, word pieces out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor, nn

from stealth_kernels.scan import shifted
from stealth_model.encoder.lexicon import utf8
from stealth_model.encoder.lexicon.lookups import Lookup, Steps, steps_for
from stealth_model.encoder.lexicon.tables import LENGTH_BITS, SPACE, SymbolLayout, load_tables
from stealth_model.encoder.packing import runs_within

Buffer = bytes | bytearray | memoryview

_PAD_BYTE = 0xFF
# Texts are read in groups of about this size, which bounds memory. On a GPU, each group costs
# hundreds of launches whatever its size.
_PASS_BYTES = 1 << 16
_GPU_PASS_BYTES = 1 << 19
_SMALLEST_BUCKET = 16


@dataclass(frozen=True)
class Pieces:
    """The pieces of a batch of texts, end to end, without [CLS] or [SEP]."""

    ids: Tensor = field(repr=False)  # [sum(slots)]; spare slots hold 0
    slots: list[int]  # public: a text's piece count, or that count's bucket if it is padded
    counts: Tensor = field(repr=False)  # [batch] true counts, which padding keeps secret
    valid: list[bool]  # whether a text is well-formed UTF-8; if not, it has no slots
    unknown: Tensor | None = field(default=None, repr=False)  # [batch] counts of unknown pieces


class Lexicon(nn.Module):
    """A WordPiece tokenizer as tables. Under `scan`, only `slots` and `valid` leave the tensors."""

    fold_keys: Tensor
    fold_values: Tensor
    match_keys: Tensor
    match_values: Tensor

    def __init__(self, layout: SymbolLayout, tables: dict[str, Tensor]) -> None:
        super().__init__()
        self.layout = layout
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    @classmethod
    def from_tokenizer(cls, tokenizer_json: Path) -> Self:
        return cls(*load_tables(Path(tokenizer_json)))

    def read(
        self,
        ciphertexts: Sequence[Buffer],
        keystreams: Sequence[Buffer],
        padded: Sequence[bool],
        lookup: Lookup,
    ) -> Pieces:
        """The pieces of each `ciphertext XOR keystream`, which may end in padding if `padded`."""
        steps = steps_for(lookup)
        sizes = [len(ciphertext) for ciphertext in ciphertexts]
        if sizes != [len(keystream) for keystream in keystreams] or len(sizes) != len(padded):
            raise ValueError("Each ciphertext needs a keystream of its length and a padding flag.")
        limit = _PASS_BYTES if self.fold_keys.is_cpu else _GPU_PASS_BYTES
        parts = [
            self._read_group(ciphertexts[group], keystreams[group], padded[group], steps)
            for group in runs_within([size + 1 for size in sizes], limit)
        ]
        nothing = self.fold_values[:0]
        return Pieces(
            ids=torch.cat([nothing, *(part.ids for part in parts)]),
            slots=[slots for part in parts for slots in part.slots],
            counts=torch.cat([nothing, *(part.counts for part in parts)]),
            valid=[valid for part in parts for valid in part.valid],
            unknown=torch.cat([nothing, *(cast(Tensor, part.unknown) for part in parts)]),
        )

    def read_public(self, texts: Sequence[str]) -> Pieces:
        """The pieces of texts that are no secret. One with a lone surrogate is not valid."""
        encoded = [text.encode(errors="surrogatepass") for text in texts]
        keystreams = [bytes(len(text)) for text in encoded]
        return self.read(encoded, keystreams, [False] * len(encoded), "table")

    def _read_group(
        self,
        ciphertexts: Sequence[Buffer],
        keystreams: Sequence[Buffer],
        padded: Sequence[bool],
        steps: Steps,
    ) -> Pieces:
        """Texts lie end to end, each followed by a space, and never leave their own stretch."""
        device = self.fold_keys.device
        longest = max(map(len, ciphertexts)) + 1
        sizes = torch.tensor([len(ciphertext) + 1 for ciphertext in ciphertexts], device=device)
        is_padded = torch.tensor(padded, dtype=torch.bool, device=device)
        lasts = sizes.cumsum(0) - 1
        firsts = lasts + 1 - sizes
        owners = torch.repeat_interleave(sizes)
        origins = firsts[owners]

        octets = widen(ciphertexts, b" ", device) ^ widen(keystreams, b"\0", device)
        labels, formed = utf8.decode(octets)
        filler = (octets == _PAD_BYTE) & is_padded[owners]
        at_end = torch.arange(len(octets), device=device) + 1 == lasts[owners]
        formed = formed | (filler & (at_end | shifted(filler, -1)))
        valid = _totals(~formed, lasts) == 0

        symbols = steps.search(self.fold_keys, self.fold_values, labels[None]) * ~filler
        symbols = steps.compact(symbols, origins, longest)
        numbers = self._split(symbols, steps, longest) * valid[owners]
        counts = _totals(numbers > 0, lasts)
        unknown = _totals(numbers == self.layout.unknown_id + 1, lasts)
        numbers = steps.compact(numbers, origins, longest)

        slots, valid_list = _disclose(counts + (_bucket(counts) - counts) * is_padded, valid)
        places = _first_places(torch.tensor(slots, device=device), firsts, lasts)
        return Pieces((numbers - (numbers > 0).long())[places], slots, counts, valid_list, unknown)

    def _split(self, symbols: Tensor, steps: Steps, longest: int) -> Tensor:
        """`id + 1` wherever a piece begins in `symbols` [positions], and 0 elsewhere."""
        layout = self.layout
        in_word = symbols > SPACE
        letter = in_word & (symbols < layout.first_solo)
        continues = letter & shifted(letter, 1)
        matches = steps.search(self.match_keys, self.match_values, self._keys(symbols, continues))
        strides = matches & ((1 << LENGTH_BITS) - 1)
        reach = min(longest, layout.longest_word)
        reached = steps.walk(~continues, strides, reach)
        unknown = _spoil_words(reached & (strides == 0), continues, reach)
        whole_words = (~continues & unknown) * (layout.unknown_id + 1)
        return (whole_words + (matches >> LENGTH_BITS) * (reached & ~unknown)) * in_word

    def _keys(self, symbols: Tensor, continues: Tensor) -> Tensor:
        """The symbols from each position on, packed like the match table: [words, positions]."""
        layout = self.layout
        word = symbols
        for ahead in range(1, layout.symbols_per_word):
            word = (word << layout.symbol_bits) | shifted(symbols, -ahead)
        rest = [shifted(word, -n * layout.symbols_per_word) for n in range(1, len(self.match_keys))]
        return torch.stack([word | (continues.long() << layout.word_bits), *rest])


class PieceTable(nn.Module):
    """A frozen embedding table whose rows can be fetched without showing which."""

    weight: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous(), persistent=False)

    def forward(self, ids: Tensor, lookup: Lookup) -> Tensor:
        """`ids` [n] -> [n, width]"""
        return steps_for(lookup).fetch(self.weight, ids)


def widen(buffers: Sequence[Buffer], separator: bytes, device: torch.device) -> Tensor:
    """All the bytes as int64, with `separator` after each buffer.

    Widening comes before cancelling, so the text never lies in memory as a byte string.
    """
    joined = torch.frombuffer(bytearray(separator).join([*buffers, b""]), dtype=torch.uint8)
    wide = joined.to(device, torch.int64)
    joined.zero_()
    return wide


def _totals(flags: Tensor, lasts: Tensor) -> Tensor:
    running = flags.cumsum(0)[lasts]
    return running - shifted(running, 1)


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


def _bucket(counts: Tensor) -> Tensor:
    """Round up to a power of two, at least `_SMALLEST_BUCKET`. Zero stays zero."""
    below = (counts - 1) | (_SMALLEST_BUCKET - 1)
    for shift in 1, 2, 4, 8, 16:
        below = below | (below >> shift)
    return below + 1


def _disclose(slots: Tensor, valid: Tensor) -> tuple[list[int], list[bool]]:
    """The one place where anything derived from a text becomes a Python value."""
    return slots.tolist(), valid.tolist()


def _first_places(slots: Tensor, firsts: Tensor, lasts: Tensor) -> Tensor:
    """The first `slots` places of each text. Spare slots share its last, which holds no piece."""
    owners = torch.repeat_interleave(slots)
    ranks = torch.arange(len(owners), device=slots.device) - (slots.cumsum(0) - slots)[owners]
    return torch.minimum(firsts[owners] + ranks, lasts[owners])
