"""The trained head, which says of each piece whether it is part of a mention, and of what kind."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, TypeAdapter, ValidationError
from safetensors.torch import save
from torch import Tensor, nn

from stealth_model._io import StrPath, read_versioned, write_bytes, write_versioned
from stealth_model.encoder.network.linear import Linear
from stealth_model.encoder.spaces.hub import read_tensors
from stealth_model.errors import StealthError
from stealth_model.findings.layout import CUES, HEADING_CUES, Heading, NoteLayout

_FORMAT, _VERSION = "stealth-findings", 2
_SETTINGS, _WEIGHTS = "findings.json", "findings.safetensors"
REACH = 64
"""Pieces that one layer can see to each side. It is a power of two."""
PIECES_AT_ONCE = 1024
_FEW_PIECES = 32
_NEVER = -50.0


class Kind(IntEnum):
    """What a piece is part of. Up to `POSSIBLE`, these are the values of `Mentions.assertions`."""

    NOTHING = 0
    PRESENT = 1
    ABSENT = 2
    FAMILY = 3
    HISTORICAL = 4
    POSSIBLE = 5
    ASIDE = 6
    """A normal finding, or an illness that is warned of or is a stranger's. It gets no slot."""


REPORTED = slice(Kind.PRESENT, Kind.POSSIBLE + 1)


@dataclass(frozen=True)
class TaggerConfig:
    space: str
    """The fingerprint of the space whose states it reads."""
    encoder_width: PositiveInt
    width: PositiveInt = 128
    hidden: PositiveInt = 192
    layers: PositiveInt = 4


class Logits(NamedTuple):
    """For each piece."""

    kinds: Tensor
    """`[pieces, kinds]`"""
    begins: Tensor
    """That a mention begins at it."""
    addressed: Tensor
    """That it names a problem of the visit's assessment."""
    headings: Tensor
    """`[pieces, headings]`"""


class Tagger(nn.Module):
    """Gated recurrences in both directions, over the pieces of many notes laid end to end.

    A gate can carry "denies" along a list and drop it at "but". Gates are shut between notes and
    over padding, so a note's tags depend on nothing else, and the work is linear in its length.
    The first half of the layers finds headings, and the second is told which stand above a piece.
    """

    def __init__(self, config: TaggerConfig) -> None:
        super().__init__()
        self.config = config
        self.entry = _two_layers(2 * config.encoder_width, config.hidden, config.width)
        self.cues = nn.Linear(CUES, config.width, bias=False)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.headings = nn.Linear(config.width, len(Heading))
        self.heading_cues = nn.Linear(HEADING_CUES, config.width, bias=False)
        self.norm = nn.LayerNorm(config.width)
        self.exit = nn.Linear(config.width, len(Kind) + 2)

    def forward(
        self, inputs: Tensor, states: Tensor, layout: NoteLayout, headings: Tensor | None = None
    ) -> Logits:
        """`inputs` and `states` are `[pieces, encoder width]`. Training gives the `headings`."""
        pieces = len(inputs)
        spare = -pieces % _FEW_PIECES if pieces > _FEW_PIECES else 0

        def padded(rows: Tensor) -> Tensor:
            return F.pad(rows, (0, 0, 0, spare))

        both = torch.cat([F.layer_norm(rows, rows.shape[1:]) for rows in (inputs, states)], 1)
        hidden = self.entry(padded(both)) + self.cues(padded(layout.cues()))
        follows = F.pad(layout.follows.to(hidden.dtype), (0, spare + 1))
        links = torch.stack([follows[:-1], follows[1:]], 1).view(-1, 1)
        sources = _sources(len(hidden), min(layout.longest, REACH), hidden.device)
        half = len(self.layers) // 2
        for layer in self.layers[:half]:
            hidden = layer(hidden, links, sources)
        found = self.headings(F.layer_norm(hidden, hidden.shape[1:]))[:pieces].float()
        above = layout.heading_cues(likeliest(found) if headings is None else headings)
        hidden = hidden + self.heading_cues(padded(above))
        for layer in self.layers[half:]:
            hidden = layer(hidden, links, sources)
        logits = self.exit(self.norm(hidden))[:pieces].float()
        return Logits(logits[:, :-2], logits[:, -2], logits[:, -1], found)

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        settings = read_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION)
        weights = {name: w.float() for name, w in read_tensors(Path(folder, _WEIGHTS)).items()}
        try:
            config = TypeAdapter(TaggerConfig).validate_python(settings.get("tagger"))
            with torch.device("meta"):  # a damaged size then allocates nothing
                tagger = cls(config)
            if settings["version"] == 1:
                weights = _from_version_1(weights)
            tagger.load_state_dict(weights, assign=True)
        except (KeyError, RuntimeError, ValidationError):
            raise StealthError(
                f"The settings and weights in {folder} do not fit together. Restore or retrain it."
            ) from None
        return tagger.eval()

    def save(self, folder: StrPath) -> None:
        weights = {name: tensor.half().contiguous() for name, tensor in self.state_dict().items()}
        write_bytes(Path(folder, _WEIGHTS), save(weights))
        write_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION, {"tagger": asdict(self.config)})


def likeliest(scores: Tensor) -> Tensor:
    """`scores.argmax(-1)`, which on a CPU would branch on the scores."""
    best, *others = scores.unbind(-1)
    choice = torch.zeros_like(best, dtype=torch.int64)
    for number, score in enumerate(others, 1):
        better = score > best
        choice, best = choice * ~better + number * better, best * ~better + score * better
    return choice


def _from_version_1(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """It saw no layout, and had no outputs for the past, for doubt or for the assessment."""
    width = weights["exit.weight"].shape[1]
    added = {"cues.weight": (width, CUES), "heading_cues.weight": (width, HEADING_CUES)}
    added["headings.weight"] = (len(Heading), width)
    outputs = [0, 1, 2, 3, -1, -1, 4, 5, -1]
    return weights | {
        **{name: torch.zeros(shape) for name, shape in added.items()},
        "headings.bias": torch.zeros(len(Heading)),
        "exit.weight": F.pad(weights["exit.weight"], (0, 0, 0, 1))[outputs],
        "exit.bias": F.pad(weights["exit.bias"], (0, 1), value=_NEVER)[outputs],
    }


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
