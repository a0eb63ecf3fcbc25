"""The eighteen losses that Table 17 sets against SIE.

The paper names them and gives no settings. Here each compares a batch's embeddings `z` with their
targets `g`, both `[batch, dim]` unit rows, using its authors' usual constants. Where a loss needs
classes, each text is a class and its target is the class's centre.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from pytorch_metric_learning import losses
from torch import Tensor, nn

from stealth_model.errors import UsageError
from stealth_model.training.sie import Comparison

Rival = Callable[[Tensor, Tensor], Tensor]

_TEMPERATURE = 0.07


def _classes(z: Tensor) -> Tensor:
    return torch.arange(len(z), device=z.device)


def _two_views(loss: nn.Module, z: Tensor, g: Tensor) -> Tensor:
    return loss(torch.cat([z, g]), _classes(z).repeat(2))


def _against_targets(loss: nn.Module, z: Tensor, g: Tensor) -> Tensor:
    # Two label tensors: given the same one twice, the library drops each text's own target.
    return loss(z, _classes(z), ref_emb=g, ref_labels=_classes(g))


def _angular_margin(kind: Callable[[int, int], nn.Module], z: Tensor, g: Tensor) -> Tensor:
    return torch.func.functional_call(kind(*g.shape), {"W": g.T}, (z, _classes(z)))


def _standardised(rows: Tensor) -> Tensor:
    return (rows - rows.mean(0)) / (rows.var(0, correction=0) + 1e-8).sqrt()


def _off_diagonal(matrix: Tensor) -> Tensor:
    return matrix[~torch.eye(len(matrix), dtype=torch.bool, device=matrix.device)]


def _nx_xent(z: Tensor, g: Tensor) -> Tensor:
    """The paper says only "a normalized variant of NT-Xent": each dimension is standardised."""
    return _two_views(losses.NTXentLoss(_TEMPERATURE), _standardised(z), _standardised(g))


def _coral(z: Tensor, g: Tensor) -> Tensor:
    """Without the factor 1 / 4d^2, which for unit rows would sink the gradient below Adam's eps."""
    return (z.T.cov() - g.T.cov()).square().sum()


def _spectral(z: Tensor, g: Tensor) -> Tensor:
    scores = z @ g.T
    return _off_diagonal(scores).square().mean() - 2 * scores.diagonal().mean()


def _vicreg(z: Tensor, g: Tensor) -> Tensor:
    scale = z.shape[1] ** 0.5  # unit rows could never reach its variance of 1 a dimension
    return losses.VICRegLoss()(scale * z, ref_emb=scale * g)


def _barlow_twins(z: Tensor, g: Tensor) -> Tensor:
    correlations = _standardised(z).T @ _standardised(g) / len(z)
    redundancy = _off_diagonal(correlations).square().sum()
    return (1 - correlations.diagonal()).square().sum() + 0.005 * redundancy


def _mmd(z: Tensor, g: Tensor) -> Tensor:
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return torch.exp(2 * (a @ b.T - 1)).mean()  # exp(-|a - b|^2) for unit rows

    return kernel(z, z) + kernel(g, g) - 2 * kernel(z, g)


def _center(z: Tensor, g: Tensor) -> Tensor:
    softmax = F.cross_entropy(z @ g.T / _TEMPERATURE, _classes(z))
    return softmax + (z - g).square().sum(1).mean() / 2


def _quadruplet(z: Tensor, g: Tensor) -> Tensor:
    """A text must be nearer its target than to another's, and than two other texts are."""
    distances = 2 - 2 * z @ g.T
    own, negatives = distances.diagonal(), distances.roll(1, 1).diagonal()
    triplets = _off_diagonal(F.relu(own[:, None] - distances + 1.0)).mean()
    return triplets + F.relu(own - negatives.roll(2) + 0.5).mean()


RIVALS: dict[str, Rival] = {
    "nt-xent": partial(_two_views, losses.NTXentLoss(_TEMPERATURE)),
    "triplet": partial(_against_targets, losses.TripletMarginLoss(margin=0.2)),
    "cosine": lambda z, g: 1 - (z * g).sum(1).mean(),
    "coral": _coral,
    "n-pair": partial(_two_views, losses.NPairsLoss()),
    "spectral": _spectral,
    "circle": partial(_against_targets, losses.CircleLoss()),
    "vicreg": _vicreg,
    "barlow-twins": _barlow_twins,
    "nx-xent": _nx_xent,
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "mse-cosine": lambda z, g: F.mse_loss(z @ z.T, g @ g.T),
    "mmd": _mmd,
    "arcface": partial(_angular_margin, losses.ArcFaceLoss),
    "center": _center,
    "cosface": partial(_angular_margin, losses.CosFaceLoss),
    "quadruplet": _quadruplet,
}


class RivalLoss(nn.Module):
    """Stands in for `SIELoss` in `train`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        if name not in RIVALS:
            raise UsageError(f"There is no loss {name!r}. Choose from {', '.join(RIVALS)}.")
        self.name = name

    def forward(self, batch: Comparison) -> dict[str, Tensor]:
        return {self.name: RIVALS[self.name](batch.messages, batch.targets)}
