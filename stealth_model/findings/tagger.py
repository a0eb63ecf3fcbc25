"""The trained head, which says of each piece whether it is part of a mention, and of what kind."""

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
from stealth_model.errors import StealthError

_FORMAT, _VERSION = "stealth-findings", 1
_SETTINGS, _WEIGHTS = "findings.json", "findings.safetensors"
REACH = 64
"""Pieces that one layer can see to each side. It is a power of two."""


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
        both = torch.stack([inputs, states], 1)
        hidden = self.entry(F.layer_norm(both, both.shape[2:]).flatten(1))
        # The second direction reads the pieces in reverse, where each follows its successor.
        links = torch.stack([follows, follows.roll(-1).flip(0)])[..., None].to(hidden.dtype)
        for layer in self.layers:
            hidden = layer(hidden, links, min(longest, REACH))
        logits = self.exit(self.norm(hidden)).float()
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
        self.signals = nn.Linear(config.width, 2 * config.width)
        self.mix = _two_layers(2 * config.width, config.hidden, config.width)
        # Some channels start out holding only the next piece, and others a long stretch.
        gate_biases = self.signals.bias.data.view(2, 2, -1)[:, 0]
        gate_biases.copy_(torch.linspace(-2.5, 2.8, config.width // 2))

    def forward(self, hidden: Tensor, links: Tensor, reach: int) -> Tensor:
        """hidden `[pieces, width]`, links `[2, pieces, 1]` -> `[pieces, width]`."""
        own = self.norm(hidden)
        ahead, back = self.signals(own).chunk(2, 1)
        gates, values = torch.stack([ahead, back.flip(0)]).chunk(2, 2)
        gates = (gates / 6 + 0.5).clamp(0, 1)  # unlike a sigmoid, this reads no table
        carried = _carry(gates * links, (1 - gates) * values, reach)
        before, after = _earlier(carried, 1) * links
        return hidden + self.mix(torch.cat([own, before, after.flip(0)], 1))


def _carry(gates: Tensor, values: Tensor, reach: int) -> Tensor:
    """`h[t] = gates[t] * h[t - 1] + values[t]` over the last `reach` pieces, by doubling steps."""
    step = 1
    while step < reach:
        values = torch.addcmul(values, gates, _earlier(values, step))
        if 2 * step < reach:
            gates = gates * _earlier(gates, step)
        step *= 2
    return values


def _earlier(rows: Tensor, step: int) -> Tensor:
    """What wraps around to the start meets the first piece's gate, which is shut."""
    return rows.roll(step, 1)


def _two_layers(width_in: int, hidden: int, width_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width_in, hidden), nn.ReLU(), nn.Linear(hidden, width_out))
