"""Muon for CPUs. torch's orthogonalises in bfloat16, which most CPUs run ten times slower."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _CpuMuon(torch.optim.Muon):
    """The same update, settings and state as its parent, in float32."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        rate, momentum = group["lr"], group["momentum"]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            average = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
            nesterov = weight.grad.lerp(average.lerp_(weight.grad, 1 - momentum), momentum)
            update = _orthogonalize(nesterov, group["ns_coefficients"], group["ns_steps"])
            weight.mul_(1 - rate * group["weight_decay"])
            weight.sub_(update, alpha=rate * 0.2 * max(weight.shape) ** 0.5)


def muon(matrices: list[nn.Parameter], rate: float, decay: float) -> torch.optim.Optimizer:
    """Updates are scaled to the size of AdamW's, so that one learning rate serves both."""
    kind = _CpuMuon if matrices[0].is_cpu else torch.optim.Muon
    return kind(matrices, rate, decay, adjust_lr_fn="match_rms_adamw")


def _orthogonalize(matrix: Tensor, coefficients: tuple[float, float, float], steps: int) -> Tensor:
    """Newton-Schulz changes only the singular values, so iterate on those, not on the matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T, coefficients, steps).T
    a, b, c = coefficients
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    # A dead unit's momentum decays into subnormal numbers, on which `eigh` gives NaN.
    squares, directions = torch.linalg.eigh(F.hardshrink(matrix @ matrix.T, 1e-12))
    gains = torch.ones_like(squares)
    for _ in range(steps):
        current = squares.clamp(min=0) * gains.square()
        gains *= a + b * current + c * current.square()
    return (directions * gains) @ directions.T @ matrix
