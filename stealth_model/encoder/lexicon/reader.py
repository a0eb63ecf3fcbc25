"""Ciphertext and keystream in, word pieces out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from stealth_kernels.scan import shifted
from stealth_kernels.scan.fusion import fused
from stealth_model.crypto.ciphers import wipe
from stealth_model.encoder.lexicon import utf8
from stealth_model.encoder.lexicon.extents import Extents
from stealth_model.encoder.lexicon.lookups import Lookup, Steps, steps_for
from stealth_model.encoder.lexicon.splitter import Decoded, Splitter, Stretches, upload
from stealth_model.encoder.lexicon.tables import load_tables
from stealth_model.encoder.lexicon.unigram import Unigram
from stealth_model.encoder.lexicon.unigram_tables import UnigramLayout
from stealth_model.encoder.lexicon.wordpiece import WordPiece
from stealth_model.encoder.lexicon.wordpiece_tables import WordPieceLayout
from stealth_model.encoder.network.packing import runs_within

Buffer = bytes | bytearray | memoryview

_PAD_BYTE = 0xFF
_GPU_POSITIONS = 1 << 19  # on a GPU, a group of texts costs hundreds of launches whatever its size
_DEVICE_BYTES = 1 << 14  # so a CPU reads fewer bytes than this before those are all launched
_SMALLEST_BUCKET = 16
_ROUNDED_ROWS = 1024  # at a time, so that no second table of floats is made


@dataclass(frozen=True)
class Pieces:
    """The pieces of a batch of texts, end to end, without [CLS] or [SEP]."""

    ids: Tensor = field(repr=False)  # [sum(slots)]; spare slots hold 0
    slots: list[int]  # public: a text's piece count, or that count's bucket if it is padded
    counts: Tensor = field(repr=False)  # [batch] true counts, which padding keeps secret
    valid: list[bool]  # whether a text is well-formed UTF-8; if not, it has no slots
    unknown: Tensor | None = field(default=None, repr=False)  # [batch] counts of unknown pieces
    extents: Extents | None = field(default=None, repr=False)  # if they were asked for


class Lexicon(nn.Module):
    """A tokenizer as tables. Under `scan`, only `slots` and `valid` leave the tensors."""

    def __init__(self, layout: WordPieceLayout | UnigramLayout, tables: dict[str, Tensor]) -> None:
        super().__init__()
        self.layout = layout
        self.splitter = _splitter(layout, tables)
        # In a tuple, so that it stays behind when this module moves to a device.
        self._on_host = (_splitter(layout, {name: t.detach() for name, t in tables.items()}),)

    @classmethod
    def from_tokenizer(cls, tokenizer_json: Path) -> Self:
        return cls(*load_tables(Path(tokenizer_json)))

    def read(
        self,
        ciphertexts: Sequence[Buffer],
        keystreams: Sequence[Buffer],
        padded: Sequence[bool],
        lookup: Lookup,
        *,
        locate: bool = False,
    ) -> Pieces:
        """The pieces of each `ciphertext XOR keystream`, which may end in padding if `padded`.

        Only a large batch under `scan` that is not all padded is read on this module's device,
        which takes one wait. Any other is read on the host, and sent on without waiting.
        A WordPiece vocabulary can also `locate` its pieces.
        """
        steps = steps_for(lookup)
        sizes = [len(ciphertext) for ciphertext in ciphertexts]
        if sizes != [len(keystream) for keystream in keystreams] or len(sizes) != len(padded):
            raise ValueError("Each ciphertext needs a keystream of its length and a padding flag.")
        home = self.splitter.match_values.device
        if not sizes:
            nothing = torch.empty(0, dtype=torch.int64, device=home)
            return Pieces(nothing, [], nothing, [], nothing)
        on_device = lookup == "scan" and sum(sizes) >= _DEVICE_BYTES and not all(padded)
        splitter, device = (self.splitter, home) if on_device else (self._on_host[0], None)
        limit = _GPU_POSITIONS if on_device and home.type != "cpu" else splitter.cpu_positions
        rooms, is_padded = [splitter.room(size) for size in sizes], np.array(padded, bool)
        groups = [
            self._read_group(
                splitter, steps, ciphertexts[run], keystreams[run], is_padded[run], device, locate
            )
            for run in runs_within(rooms, limit)
        ]
        found, *tallies = (
            groups[0]
            if len(groups) == 1
            else (torch.cat(parts, -1) for parts in zip(*groups, strict=True))
        )
        public, counts, unknown = _settle_sizes(upload(is_padded, device), *tallies)
        slots, valid = _disclose(public)
        places = upload(_first_places(slots, rooms), device)
        found = found.index_select(1, places)
        found, counts, unknown = (t.to(home, non_blocking=True) for t in (found, counts, unknown))
        extents = Extents.of(found[1:]) if locate else None
        return Pieces((found[0] - 1).clamp_(min=0), slots, counts, valid, unknown, extents)

    def read_public(self, texts: Sequence[str], *, locate: bool = False) -> Pieces:
        """The pieces of texts that are no secret. One with a lone surrogate is not valid."""
        encoded = [text.encode(errors="surrogatepass") for text in texts]
        keystreams = [bytes(len(text)) for text in encoded]
        return self.read(encoded, keystreams, [False] * len(encoded), "table", locate=locate)

    def host_tables(self) -> list[Tensor]:
        """The tensors that stay on the host, wherever this module goes."""
        return list(self._on_host[0].buffers())

    def _read_group(
        self,
        splitter: Splitter,
        steps: Steps,
        ciphertexts: Sequence[Buffer],
        keystreams: Sequence[Buffer],
        padded: np.ndarray,
        device: torch.device | None,
        locate: bool,
    ) -> tuple[Tensor, ...]:
        """Each text's pieces at the front of its room, and three `[texts]` tallies.

        The pieces are a row of `id + 1`, and two rows of marks to `locate` them. The tallies count
        a text's malformed bytes, its pieces and its unknown pieces.
        """
        source = Stretches([len(ciphertext) + 1 for ciphertext in ciphertexts], device)
        with _joined(ciphertexts, b" ", device) as one, _joined(keystreams, b"\0", device) as other:
            *decoded, faults = _decode_texts(one, other, source.each(padded), source.left)
        texts = Decoded(source, *decoded)
        numbers, target = splitter(texts, steps)
        pieces, unknown = _count_pieces(numbers, self.layout.unknown_id)
        found = steps.compact(numbers, target.origins, target.longest)[None]
        if locate:
            found = torch.cat([found, splitter.locate(texts, numbers, steps)])
        return found, source.totals(faults), target.totals(pieces), target.totals(unknown)


class PieceTable(nn.Module):
    """A frozen embedding table whose rows can be fetched without showing which."""

    weight: Tensor
    narrow: Tensor | None  # [size, width] int8
    scales: Tensor | None  # [width]; a scale for each row would have to be fetched too

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous(), persistent=False)
        self.register_buffer("narrow", None, persistent=False)
        self.register_buffer("scales", None, persistent=False)

    def use_int8(self, enabled: bool = True) -> None:
        """Round the rows to int8, which leaves a quarter of the bytes for a scan to read."""
        self.narrow = self.scales = None
        if enabled:
            weight = self.weight.detach().float()
            self.scales = torch.maximum(weight.amax(0), -weight.amin(0)).clamp(min=1e-30) / 127
            parts = weight.split(_ROUNDED_ROWS)
            self.narrow = torch.cat([(part / self.scales).round_().char() for part in parts])

    def forward(self, ids: Tensor, lookup: Lookup) -> Tensor:
        """`ids` [n] -> [n, width]"""
        fetch, narrow, scales = steps_for(lookup).fetch, self.narrow, self.scales
        if narrow is None or scales is None:
            return fetch(self.weight, ids)
        return fetch(narrow, ids).float().mul_(scales)


def widen(buffers: Sequence[Buffer], separator: bytes, device: torch.device | None) -> Tensor:
    """All the bytes as int64, with `separator` after each buffer.

    Widening comes before cancelling, so the text never lies in memory as a byte string.
    """
    with _joined(buffers, separator, device) as octets:
        return octets.long()


@contextmanager
def _joined(
    buffers: Sequence[Buffer], separator: bytes, device: torch.device | None
) -> Iterator[Tensor]:
    """The same as uint8, wiped afterwards. CUDA has its copy of unpinned memory by then."""
    joined = bytearray(separator).join([*buffers, b""])
    octets = torch.frombuffer(joined, dtype=torch.uint8)
    yield octets if device is None else octets.to(device, non_blocking=True)
    wipe(joined)


def _splitter(layout: WordPieceLayout | UnigramLayout, tables: dict[str, Tensor]) -> Splitter:
    return (
        Unigram(layout, tables) if isinstance(layout, UnigramLayout) else WordPiece(layout, tables)
    )


@fused
def _decode_texts(
    ciphertext: Tensor, keystream: Tensor, padded: Tensor, left: Tensor
) -> tuple[Tensor, ...]:
    """The tensors of `Decoded`, and a running count of malformed bytes."""
    octets = ciphertext.long() ^ keystream.long()
    labels, formed = utf8.decode(octets)
    filler = (octets == _PAD_BYTE) & padded
    faults = ~(formed | (filler & ((left == 1) | shifted(filler, -1))))
    return octets, labels + filler * ord(" "), filler, faults.cumsum(0)


@fused
def _count_pieces(numbers: Tensor, unknown_id: int) -> tuple[Tensor, Tensor]:
    return (numbers > 0).cumsum(0), (numbers == unknown_id + 1).cumsum(0)


@fused
def _settle_sizes(
    padded: Tensor, faults: Tensor, pieces: Tensor, unknown: Tensor
) -> tuple[Tensor, ...]:
    """Each text's slots and validity `[2, texts]`, and its counts of pieces and unknown ones."""
    valid = faults == 0
    counts = pieces * valid
    slots = counts + (_bucket(counts) - counts) * padded
    return torch.stack([slots, valid.long()]), counts, unknown * valid


def _bucket(counts: Tensor) -> Tensor:
    """Round up to a power of two, at least `_SMALLEST_BUCKET`. Zero stays zero."""
    below = (counts - 1) | (_SMALLEST_BUCKET - 1)
    for shift in 1, 2, 4, 8, 16:
        below = below | (below >> shift)
    return below + 1


def _disclose(public: Tensor) -> tuple[list[int], list[bool]]:
    """The one place where anything derived from a text becomes a Python value."""
    slots, valid = public.cpu().unbind()
    return slots.tolist(), list(map(bool, valid.tolist()))


def _first_places(slots: list[int], rooms: list[int]) -> np.ndarray:
    """The first `slots` places of each room. Spare slots share its last, which holds no piece."""
    counts, sizes = np.array([slots, rooms], np.int64)
    ends = sizes.cumsum()
    places = np.arange(counts.sum()) + (ends - sizes - counts.cumsum() + counts).repeat(counts)
    return np.minimum(places, (ends - 1).repeat(counts))
