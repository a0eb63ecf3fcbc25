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
from stealth_model.encoder.lexicon.splitter import Decoded, Splitter, Stretches
from stealth_model.encoder.lexicon.tables import load_tables
from stealth_model.encoder.lexicon.unigram import Unigram
from stealth_model.encoder.lexicon.unigram_tables import UnigramLayout
from stealth_model.encoder.lexicon.wordpiece import WordPiece
from stealth_model.encoder.lexicon.wordpiece_tables import WordPieceLayout
from stealth_model.encoder.packing import runs_within

Buffer = bytes | bytearray | memoryview

_PAD_BYTE = 0xFF
_GPU_POSITIONS = 1 << 19  # on a GPU, a group of texts costs hundreds of launches whatever its size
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
    """A tokenizer as tables. Under `scan`, only `slots` and `valid` leave the tensors."""

    def __init__(self, layout: WordPieceLayout | UnigramLayout, tables: dict[str, Tensor]) -> None:
        super().__init__()
        self.layout = layout
        self.splitter: Splitter
        if isinstance(layout, UnigramLayout):
            self.splitter = Unigram(layout, tables)
        else:
            self.splitter = WordPiece(layout, tables)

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
        nothing = self.splitter.match_values[:0]
        limit = self.splitter.cpu_positions if nothing.is_cpu else _GPU_POSITIONS
        parts = [
            self._read_group(ciphertexts[group], keystreams[group], padded[group], steps)
            for group in runs_within([self.splitter.room(size) for size in sizes], limit)
        ]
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
        device = self.splitter.match_keys.device
        stretches = Stretches([len(ciphertext) + 1 for ciphertext in ciphertexts], device)
        is_padded = torch.tensor(padded, dtype=torch.bool, device=device)

        octets = widen(ciphertexts, b" ", device) ^ widen(keystreams, b"\0", device)
        labels, formed = utf8.decode(octets)
        filler = (octets == _PAD_BYTE) & is_padded[stretches.owners]
        at_end = stretches.places + 1 == stretches.lasts[stretches.owners]
        formed = formed | (filler & (at_end | shifted(filler, -1)))
        valid = stretches.totals(~formed) == 0

        numbers, stretches = self.splitter(Decoded(stretches, octets, labels, filler), steps)
        numbers = numbers * valid[stretches.owners]
        counts = stretches.totals(numbers > 0)
        unknown = stretches.totals(numbers == self.layout.unknown_id + 1)
        numbers = steps.compact(numbers, stretches.origins, stretches.longest)

        slots, valid_list = _disclose(counts + (_bucket(counts) - counts) * is_padded, valid)
        places = _first_places(torch.tensor(slots, device=device), stretches)
        return Pieces((numbers - (numbers > 0).long())[places], slots, counts, valid_list, unknown)


class PieceTable(nn.Module):
    """A frozen embedding table whose rows can be fetched without showing which."""

    weight: Tensor
    narrow: Tensor | None  # [size, width + 4] int8: each row, and then its float32 scale

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous(), persistent=False)
        self.register_buffer("narrow", None, persistent=False)

    def use_int8(self, enabled: bool = True) -> None:
        """Round the rows to int8, which leaves a quarter of the bytes for a scan to read."""
        self.narrow = None
        if enabled:
            weight = self.weight.detach().float()
            scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
            rows = (weight / scales).round_().to(torch.int8)
            self.narrow = torch.cat([rows, scales.view(torch.int8)], 1)

    def forward(self, ids: Tensor, lookup: Lookup) -> Tensor:
        """`ids` [n] -> [n, width]"""
        fetch = steps_for(lookup).fetch
        if self.narrow is None:
            return fetch(self.weight, ids)
        rows, scales = fetch(self.narrow, ids).split_with_sizes([self.weight.shape[1], 4], 1)
        return rows * scales.clone(memory_format=torch.contiguous_format).view(torch.float32)


def widen(buffers: Sequence[Buffer], separator: bytes, device: torch.device) -> Tensor:
    """All the bytes as int64, with `separator` after each buffer.

    Widening comes before cancelling, so the text never lies in memory as a byte string.
    """
    joined = torch.frombuffer(bytearray(separator).join([*buffers, b""]), dtype=torch.uint8)
    wide = joined.to(device, torch.int64)
    joined.zero_()
    return wide


def _bucket(counts: Tensor) -> Tensor:
    """Round up to a power of two, at least `_SMALLEST_BUCKET`. Zero stays zero."""
    below = (counts - 1) | (_SMALLEST_BUCKET - 1)
    for shift in 1, 2, 4, 8, 16:
        below = below | (below >> shift)
    return below + 1


def _disclose(slots: Tensor, valid: Tensor) -> tuple[list[int], list[bool]]:
    """The one place where anything derived from a text becomes a Python value."""
    return slots.tolist(), valid.tolist()


def _first_places(slots: Tensor, stretches: Stretches) -> Tensor:
    """The first `slots` places of each text. Spare slots share its last, which holds no piece."""
    owners = torch.repeat_interleave(slots)
    ranks = torch.arange(len(owners), device=slots.device) - (slots.cumsum(0) - slots)[owners]
    return torch.minimum(stretches.firsts[owners] + ranks, stretches.lasts[owners])
