"""Eq. 9 and Eq. 12 in plain torch: from whole matrices, or in blocks if those are too large."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from stealth_kernels.distances.definition import unit_rows
from stealth_kernels.sie.median import BINS, STEPS_PER_UNIT, median_by_counting

_LARGEST_WHOLE_BATCH = 512
# A float32 block is 1 MB, so a CPU works on it in cache. A GPU needs more work for each launch.
_CPU_BLOCK = 512
_GPU_BLOCK = 4096


def losses(z: Tensor, g: Tensor, concentration: float) -> Tensor:
    """Both losses as one `[2]` tensor."""
    evaluate = _from_matrices if z.shape[0] <= _LARGEST_WHOLE_BATCH else _FromBlocks.apply
    with torch.autocast(z.device.type, enabled=False):
        return evaluate(*unit_rows(z, g), concentration)


def _from_matrices(z: Tensor, g: Tensor, concentration: float) -> Tensor:
    batch = z.shape[0]
    if batch < 2:
        return z[:0].sum().expand(2)
    reference = 1 - g @ g.T
    # Diagonal entries lie `batch + 1` apart, so this view of the others needs no index.
    off_diagonal = reference.flatten()[1:].view(batch - 1, batch + 1)[:, :-1]
    weights = torch.exp(-concentration * (reference - off_diagonal.median()).abs())
    squares = (1 - z @ z.T - reference).triu(1).square()
    return torch.stack([squares.sum(), (weights * squares).sum()]) * 2 / (batch * (batch - 1))


class _FromBlocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, g: Tensor, concentration: float) -> Tensor:
        batch = len(z)
        median = median_by_counting(lambda base, shift: _count(g, base, shift), batch, g.device)
        ctx.save_for_backward(z, g, median)
        ctx.concentration = concentration
        sums = []
        for rows, columns in _blocks(z):
            errors, weights = _errors_and_weights(z, g, rows, columns, median, concentration)
            squares = errors.square_()
            sums.append(torch.stack([squares.sum(), weights.mul_(squares).sum()]))
        return torch.stack(sums).sum(0) * (2 / (batch * (batch - 1)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor, None, None]:
        z, g, median = ctx.saved_tensors
        plain, weighted = d_losses * (-4 / (len(z) * (len(z) - 1)))
        d_z = torch.zeros_like(z)
        with torch.autocast(z.device.type, enabled=False):
            for rows, columns in _blocks(z):
                errors, weights = _errors_and_weights(
                    z, g, rows, columns, median, ctx.concentration
                )
                pulls = errors.mul_(weights.mul_(weighted).add_(plain))
                d_z[rows] += pulls @ z[columns]
                d_z[columns] += pulls.T @ z[rows]
        return d_z, None, None


def _blocks(matrix: Tensor) -> Iterator[tuple[slice, slice]]:
    """The blocks on and above the diagonal."""
    size = _GPU_BLOCK if matrix.is_cuda else _CPU_BLOCK
    for row in range(0, len(matrix), size):
        for column in range(row, len(matrix), size):
            yield slice(row, row + size), slice(column, column + size)


def _errors_and_weights(
    z: Tensor, g: Tensor, rows: slice, columns: slice, median: Tensor, concentration: float
) -> tuple[Tensor, Tensor]:
    """One block of `D_enc - D_plain`, zero on and below the diagonal, and of Eq. 12's weights."""
    cosines = g[rows] @ g[columns].T
    errors = torch.addmm(cosines, z[rows], z[columns].T, alpha=-1)
    weights = cosines.sub_(1 - median).abs_().mul_(-concentration).exp_()
    return errors.triu_(1) if rows == columns else errors, weights


def _count(g: Tensor, base: Tensor, shift: int) -> Tensor:
    """The histogram that `median_by_counting` asks for. Two outer bins take what it leaves out."""
    counts = base.new_zeros(BINS + 2)
    for rows, columns in _blocks(g):
        steps = (1 - g[rows] @ g[columns].T).mul_(STEPS_PER_UNIT).int().clamp_(min=0)
        bins = steps.sub_(base).bitwise_right_shift_(shift).clamp_(-1, BINS).add_(1)
        if rows == columns:
            bins.triu_(1)
        counts.scatter_add_(0, bins.flatten().long(), counts.new_ones(1).expand(bins.numel()))
    return counts[1:-1]
