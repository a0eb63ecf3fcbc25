"""torch's Muon, which orthogonalises in bfloat16, and a stand-in for CPUs that are slow at that."""

import torch
from torch import Tensor, nn

from stealth_model.encoder.network.runtime import has_quick_bfloat16


class _Float32Muon(torch.optim.Muon):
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
    kind = torch.optim.Muon if has_quick_bfloat16(matrices[0].device) else _Float32Muon
    return kind(matrices, rate, decay, adjust_lr_fn="match_rms_adamw")


def _orthogonalize(matrix: Tensor, coefficients: tuple[float, float, float], steps: int) -> Tensor:
    """Newton-Schulz, iterated on the small Gram matrix and applied to the wide one only once.

    `eigh` would be quicker still, but gives NaN on some gradients with dead units.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T, coefficients, steps).T
    a, b, c = coefficients
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    gram, product = matrix @ matrix.T, None
    for remaining in reversed(range(steps)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return matrix if product is None else product @ matrix
