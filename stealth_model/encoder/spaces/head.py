"""The modules that some sentence encoders apply after pooling."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model._io import read_json, unreadable
from stealth_model.encoder.spaces.hub import WEIGHTS, read_tensors

ACTIVATIONS = {"Tanh": nn.Tanh, "Identity": nn.Identity}


class Residual(nn.Module):
    def __init__(self, layers: list[nn.Module], shortcut: nn.Module) -> None:
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), shortcut

    def forward(self, rows: Tensor) -> Tensor:
        return self.layers(rows) + self.shortcut(rows)


class Normalize(nn.Module):
    def forward(self, rows: Tensor) -> Tensor:
        return F.normalize(rows, dim=1)


class Truncate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, rows: Tensor) -> Tensor:
        return rows[:, : self.width]


def activation_of(folder: Path) -> str:
    return read_json(folder / "config.json").get("activation_function", "Tanh").rpartition(".")[2]


def dense(folder: Path, *, plain: bool) -> list[nn.Module]:
    """A Dense module's layers. A `plain` one has no residual, whatever its settings say."""
    config, state = read_json(folder / "config.json"), read_tensors(folder / WEIGHTS)

    def linear(name: str, bias: bool) -> nn.Linear:
        layer = nn.Linear(config["in_features"], config["out_features"], bias)
        try:
            layer.load_state_dict({part: state[f"{name}.{part}"] for part in layer.state_dict()})
        except (KeyError, RuntimeError):
            raise unreadable(folder / WEIGHTS) from None
        return layer

    layers = [linear("linear", config.get("bias", True)), ACTIVATIONS[activation_of(folder)]()]
    if plain or not config.get("use_residual"):
        return layers
    same_width = config["in_features"] == config["out_features"]
    return [Residual(layers, nn.Identity() if same_width else linear("residual", bias=False))]
