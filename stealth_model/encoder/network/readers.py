"""Readers turn variants into tokens, and tokens into the transformer's input rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_kernels import scan
from stealth_model.crypto import PAD_BYTE, Keyed
from stealth_model.encoder.lexicon import Lexicon, Lookup, Pieces, PieceTable, utf8
from stealth_model.encoder.lexicon.reader import widen
from stealth_model.encoder.network.config import EncoderConfig
from stealth_model.encoder.network.packing import Outline
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.errors import StealthError

BYTE_VALUES = 256


@dataclass(frozen=True)
class Tokens:
    """What the network is given: one sequence of pieces or bytes for each variant read."""

    pieces: Pieces
    per_message: list[int]
    """How many sequences each message has."""
    padded: bool = False
    key_bits: Tensor | None = field(default=None, repr=False)
    """`[sequences, key_bits]`"""
    outline: Outline | None = None
    """What `torch.compile` and padded training read in place of the lists of sizes."""


class LexiconReader(nn.Module):
    """The reference's word pieces, with its embeddings frozen."""

    markers = 2
    positions: Tensor
    marker_rows: Tensor

    def __init__(self, reference: Reference) -> None:
        super().__init__()
        weights = reference.weights
        marker_rows = weights["pieces"][list(reference.marker_ids)]
        self.lexicon = Lexicon.from_tokenizer(reference.tokenizer_file)
        self.table = PieceTable(weights["pieces"])
        # Every piece of a single sentence has the first token type.
        token_type = weights["token_types"][0] if "token_types" in weights else 0
        self.register_buffer("positions", weights["positions"] + token_type, persistent=False)
        self.register_buffer("marker_rows", marker_rows, persistent=False)

    def read(
        self, variants: Sequence[Keyed], padded: Sequence[bool], lookup: Lookup, locate: bool
    ) -> Pieces:
        ciphertexts = [variant.ciphertext for variant in variants]
        keystreams = [variant.keystream for variant in variants]
        return self.lexicon.read(ciphertexts, keystreams, padded, lookup, locate=locate)

    def fetch(self, ids: Tensor, lookup: Lookup) -> Tensor:
        if lookup == "scan" and torch.compiler.is_compiling():
            return _opaque_scan(self.table.weight, ids)
        return self.table(ids, lookup)


@torch.library.custom_op("stealth_model::scan_pieces", mutates_args=())
def _opaque_scan(table: Tensor, ids: Tensor) -> Tensor:
    """One operation to a compiler, which could otherwise turn the scan back into a look-up."""
    return scan.fetch(table, ids, fixed=True).contiguous()


_opaque_scan.register_fake(lambda table, ids: table.new_empty(ids.shape[0], table.shape[1]))


class ByteReader(nn.Module):
    """Bytes with the keystream cancelled, which is what lets the paper's network learn."""

    markers = 1

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        scale = config.width**-0.5
        self.bytes = nn.Parameter(torch.empty(BYTE_VALUES, config.width))
        nn.init.xavier_uniform_(self.bytes)  # Eq. 2
        self.positions = nn.Parameter(scale * torch.randn(config.window + 1, config.width))
        self.opening = nn.Parameter(scale * torch.randn(config.width))

    @property
    def marker_rows(self) -> Tensor:
        return self.opening[None]

    def read(
        self, variants: Sequence[Keyed], padded: Sequence[bool], lookup: Lookup, locate: bool
    ) -> Pieces:
        slots = [len(variant.ciphertext) for variant in variants]
        sizes = torch.tensor(slots)
        octets = widen([variant.ciphertext for variant in variants], b" ", None)
        octets = octets ^ widen([variant.keystream for variant in variants], b"\0", None)

        # A space follows each text, so that no character can span two of them.
        owners = torch.repeat_interleave(sizes + 1)
        is_space = owners != F.pad(owners[1:], (0, 1), value=-1)
        filler = (octets == PAD_BYTE) & torch.tensor(padded)[owners]
        trailing = filler & (filler | is_space).roll(-1)
        faults = ~(utf8.decode(octets)[1] | trailing)
        none = torch.zeros_like(sizes)
        counts = sizes - none.index_add(0, owners, filler.long())
        valid = none.index_add(0, owners, faults.long()) == 0
        return self._pieces(octets[~is_space], slots, counts, valid.tolist())

    def fetch(self, ids: Tensor, lookup: Lookup) -> Tensor:
        if lookup == "table":
            return F.embedding(ids, self.bytes)
        one_hot = ids[:, None] == torch.arange(BYTE_VALUES, device=ids.device)
        return one_hot.to(self.bytes.dtype) @ self.bytes

    def _pieces(
        self, octets: Tensor, slots: list[int], counts: Tensor, valid: list[bool]
    ) -> Pieces:
        """Bytes are read on the host, and sent on without waiting."""
        octets, counts = (t.to(self.bytes.device, non_blocking=True) for t in (octets, counts))
        return Pieces(octets, slots, counts, valid)


class WireReader(ByteReader):
    """Nonce, ciphertext and tag as they were sent: the paper's input. It uses no keystream."""

    def read(
        self, variants: Sequence[Keyed], padded: Sequence[bool], lookup: Lookup, locate: bool
    ) -> Pieces:
        wires = [variant.wire if variant.ciphertext else b"" for variant in variants]
        slots = [len(wire) for wire in wires]
        octets = torch.tensor(list(b"".join(wires)), dtype=torch.int64)
        return self._pieces(octets, slots, torch.tensor(slots), [True] * len(wires))


class KeyEncoder(nn.Module):
    """Eq. 3: a message key's bits -> one vector that every layer's key terms are made from."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.key_bytes = config.key_bits // 8
        self.hidden = nn.Linear(config.key_bits, config.width // 2)
        self.out = nn.Linear(config.width // 2, config.width)

    def read(self, variants: Sequence[Keyed]) -> Tensor:
        """-> `[variants, key_bits]`. A shorter key is followed by zeros."""
        longest = max(len(variant.key) for variant in variants)
        if longest > self.key_bytes:
            raise StealthError(
                f"This model reads keys of up to {8 * self.key_bytes} bits, not {8 * longest}. "
                "Use another scheme or model, or train with a larger model.key_bits."
            )
        keys = bytearray().join(variant.key.ljust(self.key_bytes, b"\0") for variant in variants)
        octets = torch.frombuffer(keys, dtype=torch.uint8).view(len(variants), -1, 1)
        bits = (octets >> torch.arange(7, -1, -1, dtype=torch.uint8)) & 1
        return bits.flatten(1).to(self.hidden.weight, non_blocking=True)

    def forward(self, bits: Tensor) -> Tensor:
        return F.relu(self.out(F.relu(self.hidden(bits))))
