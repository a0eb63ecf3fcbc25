"""Launchers and torch custom ops for the SIE kernels.

Up to a few thousand rows, launching costs more than computing, so the small steps are kernels too.
"""

from typing import Any

import torch
from torch import Tensor

from stealth_kernels import runtime
from stealth_kernels import sie_kernels as kernels
from stealth_kernels.distances import NORM_FLOOR
from stealth_kernels.distances_ops import split_unit_rows, tile_for
from stealth_kernels.median import BINS, DIGIT_SHIFTS

# Several waves over an A100's 108 processors. The backward pass gets fewer, because each of its
# programs has a band of partial gradients in memory.
_FORWARD_PROGRAMS = 1024
_BACKWARD_PROGRAMS = 256
# Distances crowd into few bins, and atomic additions to one address queue up.
_HISTOGRAM_COPIES = 32


def losses(z: Tensor, g: Tensor, concentration: float) -> Tensor:
    """Eq. 9 and Eq. 12 as one `[2]` tensor, for at least two rows."""
    if runtime.is_traced(z):
        return forward(z, g, concentration)[0]
    return _Eager.apply(z, g, concentration)


class _Eager(torch.autograd.Function):
    """The custom op's work without its dispatch, and with the rows split only once."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, g: Tensor, concentration: float) -> Tensor:
        units = split_unit_rows(z), split_unit_rows(g)
        both, median = _losses_and_median(len(z), *units, concentration)
        ctx.save_for_backward(z, *units, median)
        ctx.concentration = concentration
        return both

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor, None, None]:
        z, units, g, median = ctx.saved_tensors
        return _gradient(z, units, g, median, d_losses, ctx.concentration), None, None


@torch.library.custom_op("stealth::sie_pairwise", mutates_args=())
def forward(z: Tensor, g: Tensor, concentration: float) -> tuple[Tensor, Tensor]:
    return _losses_and_median(len(z), split_unit_rows(z), split_unit_rows(g), concentration)


@torch.library.custom_op("stealth::sie_pairwise_backward", mutates_args=())
def backward(
    z: Tensor, g: Tensor, median: Tensor, d_losses: Tensor, concentration: float
) -> Tensor:
    return _gradient(z, split_unit_rows(z), split_unit_rows(g), median, d_losses, concentration)


def _losses_and_median(
    batch: int, z: Tensor, g: Tensor, concentration: float
) -> tuple[Tensor, Tensor]:
    """`z` and `g` are split unit rows."""
    tile = tile_for(z)
    bands, lanes = _grid(batch, tile, _FORWARD_PROGRAMS)
    found = z.new_zeros(2, dtype=torch.int64)
    median = z.new_empty((), dtype=torch.float32)
    for shift in DIGIT_SHIFTS:
        counts = found.new_zeros(_HISTOGRAM_COPIES, BINS)
        args = (g, counts, found, shift, g.shape[2], batch, lanes, _HISTOGRAM_COPIES)
        runtime.launch(kernels.count_distances, bands * lanes, *args, **tile)
        tensors = (counts, found, median)
        runtime.launch(kernels.pick_digit, 1, *tensors, shift, batch, len(counts), num_warps=16)

    sums = median.new_empty(bands * lanes, 2)
    sizes = (z.shape[2], g.shape[2], batch, lanes)
    inputs = (z, g, median, sums, 2 / (batch * (batch - 1)), concentration)
    runtime.launch(kernels.sie_forward, bands * lanes, *inputs, *sizes, **tile)
    return sums.sum(0), median


def _gradient(
    z: Tensor, units: Tensor, g: Tensor, median: Tensor, d_losses: Tensor, concentration: float
) -> Tensor:
    """`units` and `g` are split unit rows."""
    (batch, true_width), (rows, _, width), tile = z.shape, units.shape, tile_for(z)
    bands, lanes = _grid(batch, tile, _BACKWARD_PROGRAMS)
    totals, d_losses = median.new_zeros(rows, lanes, width), d_losses.contiguous()
    args = (units, g, median, d_losses, totals, concentration, width, g.shape[2], batch, lanes)
    runtime.launch(kernels.sie_backward, bands * lanes, *args, **tile)

    d_z = z.new_empty(z.shape)
    runtime.launch(
        kernels.finish_gradient,
        batch,
        *(z, totals, d_losses, d_z, z.stride(), true_width, width, lanes),
        *(-4 / (batch * (batch - 1)), NORM_FLOOR),
        DIMS=1 << (width - 1).bit_length(),
    )
    return d_z


def _grid(batch: int, tile: dict[str, int], programs: int) -> tuple[int, int]:
    """Bands of rows, and how many lanes share a band so that about `programs` run."""
    bands = runtime.ceil_div(batch, tile["ROWS"])
    return bands, min(runtime.ceil_div(programs, bands), runtime.ceil_div(batch, tile["COLUMNS"]))


@forward.register_fake
def _forward_outputs(z: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return z.new_empty(2, dtype=torch.float32), z.new_empty((), dtype=torch.float32)


@backward.register_fake
def _backward_output(z: Tensor, *_: Any) -> Tensor:
    return z.new_empty(z.shape)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, float], output: tuple[Tensor, Tensor]) -> None:
    z, g, ctx.concentration = inputs
    ctx.save_for_backward(z, g, output[1])
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, d_losses: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
    return backward(*ctx.saved_tensors, d_losses, ctx.concentration), None, None


forward.register_autograd(_differentiate, setup_context=_save)
