"""The trained head, which says of each piece whether it is part of a mention, and of what kind."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, TypeAdapter, ValidationError
from safetensors.torch import save
from torch import Tensor, nn

from stealth_model._io import StrPath, read_versioned, write_bytes, write_versioned
from stealth_model.encoder.hub import read_tensors
from stealth_model.encoder.linear import Linear
from stealth_model.errors import StealthError

_FORMAT, _VERSION = "stealth-findings", 1
_SETTINGS, _WEIGHTS = "findings.json", "findings.safetensors"
REACH = 64
"""Pieces that one layer can see to each side. It is a power of two."""
PIECES_AT_ONCE = 1024
_FEW_PIECES = 32


class Kind(IntEnum):
    """What a piece is part of. The first four are also the values of `Mentions.assertions`."""

    NOTHING = 0
    PRESENT = 1
    ABSENT = 2
    FAMILY = 3
    ASIDE = 4
    """A normal finding, or a condition that is only warned of. It gets no slot."""


@dataclass(frozen=True)
class TaggerConfig:
    space: str
    """The fingerprint of the space whose states it reads."""
    encoder_width: PositiveInt
    width: PositiveInt = 128
    hidden: PositiveInt = 192
    layers: PositiveInt = 3


class Tagger(nn.Module):
    """Gated recurrences in both directions, over the pieces of many notes laid end to end.

    A gate can carry "denies" along a list and drop it at "but". Gates are shut between notes and
    over padding, so a note's tags depend on nothing else, and the work is linear in its length.
    """

    def __init__(self, config: TaggerConfig) -> None:
        super().__init__()
        self.config = config
        self.entry = _two_layers(2 * config.encoder_width, config.hidden, config.width)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.exit = nn.Linear(config.width, len(Kind) + 1)

    def forward(
        self, inputs: Tensor, states: Tensor, follows: Tensor, longest: int
    ) -> tuple[Tensor, Tensor]:
        """Logits of each piece's kind `[pieces, kinds]`, and that a mention begins at it.

        `inputs` and `states` are `[pieces, encoder width]`. `follows` `[pieces]` says whether a
        piece comes after another of its own note, and no note has more than `longest` pieces.
        """
        pieces = len(follows)
        spare = -pieces % _FEW_PIECES if pieces > _FEW_PIECES else 0
        both = F.pad(torch.stack([inputs, states], 1), (0, 0, 0, 0, 0, spare))
        hidden = self.entry(F.layer_norm(both, both.shape[2:]).flatten(1))
        follows = F.pad(follows.to(hidden.dtype), (0, spare + 1))
        links = torch.stack([follows[:-1], follows[1:]], 1).view(-1, 1)
        sources = _sources(len(hidden), min(longest, REACH), hidden.device)
        for layer in self.layers:
            hidden = layer(hidden, links, sources)
        logits = self.exit(self.norm(hidden))[:pieces].float()
        return logits[:, :-1], logits[:, -1]

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        settings = read_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION)
        weights = {name: w.float() for name, w in read_tensors(Path(folder, _WEIGHTS)).items()}
        try:
            config = TypeAdapter(TaggerConfig).validate_python(settings.get("tagger"))
            with torch.device("meta"):  # a damaged size then allocates nothing
                tagger = cls(config)
            tagger.load_state_dict(weights, assign=True)
        except (RuntimeError, ValidationError):
            raise StealthError(
                f"The settings and weights in {folder} do not fit together. Restore or retrain it."
            ) from None
        return tagger.eval()

    def save(self, folder: StrPath) -> None:
        weights = {name: tensor.half().contiguous() for name, tensor in self.state_dict().items()}
        write_bytes(Path(folder, _WEIGHTS), save(weights))
        write_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION, {"tagger": asdict(self.config)})


class Layer(nn.Module):
    def __init__(self, config: TaggerConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.signals = _Linear(config.width, 2 * config.width)
        self.mix = _two_layers(2 * config.width, config.hidden, config.width)
        # Some channels start out holding only the next piece, and others a long stretch.
        # On the meta device, `linspace` would first spend half a second on imports.
        gate_biases = self.signals.bias.data.view(2, 2, -1)[:, 0]
        gate_biases.copy_(torch.linspace(-2.5, 2.8, config.width // 2, device="cpu"))

    def forward(self, hidden: Tensor, links: Tensor, sources: Sequence[Tensor]) -> Tensor:
        """`[pieces, width]` -> the same. Inside, a piece has two rows, one for each direction.

        `links` `[2 * pieces, 1]` is 1 where a row's note has a piece for it to hear from.
        """
        own = self.norm(hidden)
        gates, values = self.signals(own).view(len(links), own.shape[1]).chunk(2, 1)
        gates = F.hardsigmoid(gates)  # unlike a sigmoid, this reads no table
        carried = _carry(gates * links, torch.addcmul(values, gates, values, value=-1), sources)
        heard = carried.index_select(0, sources[0]) * links
        return hidden + self.mix(torch.cat([own, heard.view_as(own)], 1))


class _Linear(Linear):
    """oneDNN is slow to start, and keeps code for each shape. So it gets a few large shapes."""

    def forward(self, rows: Tensor) -> Tensor:  # type: ignore[override]
        if len(rows) <= _FEW_PIECES:
            return F.linear(rows, self.weight, self.bias)
        if len(rows) <= PIECES_AT_ONCE:
            return super().forward(rows)
        return torch.cat([self(some) for some in rows.split(PIECES_AT_ONCE)])


def _sources(pieces: int, reach: int, device: torch.device) -> Sequence[Tensor]:
    """For each row, the row that lies 1, 2, 4 and so on pieces back in its direction.

    Where that wraps around, it lies past the end of the row's note, behind a gate that is shut.
    """
    steps = [[[-2 << n, 2 << n]] for n in range(max(reach - 1, 1).bit_length())]
    rows = torch.arange(2 * pieces, device=device).view(pieces, 2)
    return ((rows + torch.tensor(steps, device=device)) % (2 * pieces)).flatten(1).unbind()


def _carry(gates: Tensor, values: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """`h[t] = gates[t] * h[t - 1] + values[t]`, in steps that each double how far it reaches."""
    for earlier in sources[:-1]:
        values = torch.addcmul(values, gates, values.index_select(0, earlier))
        gates = gates * gates.index_select(0, earlier)
    return torch.addcmul(values, gates, values.index_select(0, sources[-1]))


def _two_layers(width_in: int, hidden: int, width_out: int) -> nn.Module:
    first, second = _Linear(width_in, hidden), _Linear(hidden, width_out)
    return nn.Sequential(first, nn.ReLU(inplace=True), second)
