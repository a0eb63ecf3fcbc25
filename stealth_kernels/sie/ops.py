"""Launchers and torch custom ops for the SIE kernels.

Up to a few thousand rows, launching costs more than computing, so the small steps are kernels too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stealth_kernels import autograd, runtime
from stealth_kernels.distances.definition import NORM_FLOOR
from stealth_kernels.distances.ops import split_unit_rows, tile_for
from stealth_kernels.sie import kernels
from stealth_kernels.sie.median import BINS, DIGIT_SHIFTS

# Several waves over an A100's 108 processors. The backward pass gets fewer, because each of its
# programs has a band of partial gradients in memory.
_FORWARD_PROGRAMS = 1024
_BACKWARD_PROGRAMS = 256
# Distances crowd into few bins, and atomic additions to one address queue up.
_HISTOGRAM_COPIES = 32


def losses(z: Tensor, g: Tensor, concentration: float) -> Tensor:
    """Eq. 9 and Eq. 12 as one `[2]` tensor, for at least two rows."""
    if autograd.is_traced(z):
        return forward(z, g, concentration)[0]
    return _eager(z, g, concentration)


@torch.library.custom_op("stealth::sie_pairwise", mutates_args=())
def forward(z: Tensor, g: Tensor, concentration: float) -> tuple[Tensor, Tensor]:
    return _forward(z, g, concentration)[:2]


@torch.library.custom_op("stealth::sie_pairwise_backward", mutates_args=())
def backward(
    z: Tensor, g: Tensor, median: Tensor, d_losses: Tensor, concentration: float
) -> Tensor:
    return _backward(z, split_unit_rows(z), split_unit_rows(g), median, d_losses, concentration)


def _forward(z: Tensor, g: Tensor, concentration: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The losses, the median, and the split unit rows of `z` and of `g`."""
    batch, tile = len(z), tile_for(z)
    z, g = split_unit_rows(z), split_unit_rows(g)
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
    return sums.sum(0), median, z, g


def _backward(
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


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, float], outputs: tuple[Tensor, ...]) -> None:
    """Eager calls keep the split rows. The op does not return them, so its backward splits anew."""
    z, g, ctx.concentration = inputs
    _, median, *split_rows = outputs
    ctx.save_for_backward(z, *(split_rows or [g]), median)


def _differentiate(backward: Callable[..., Tensor], ctx: Any, d_losses: Tensor) -> tuple:
    return backward(*ctx.saved_tensors, d_losses, ctx.concentration), None, None


_eager = autograd.wire((forward, backward), (_forward, _backward), _save, _differentiate)
