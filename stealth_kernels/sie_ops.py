"""Launchers and torch custom ops for the SIE kernels."""

from typing import Any

import torch
from torch import Tensor

from stealth_kernels import runtime
from stealth_kernels import sie_kernels as kernels
from stealth_kernels.distances_ops import split_unit_rows, through_normalisation, tile_for
from stealth_kernels.median import BINS, median_by_counting

# Several waves over an A100's 108 processors. The backward pass gets fewer, because each of its
# programs has a band of partial gradients in memory.
_FORWARD_PROGRAMS = 1024
_BACKWARD_PROGRAMS = 256
# Distances crowd into few bins, and atomic additions to one address queue up.
_HISTOGRAM_COPIES = 32


@torch.library.custom_op("stealth::sie_pairwise", mutates_args=())
def forward(z: Tensor, g: Tensor, concentration: float) -> tuple[Tensor, Tensor]:
    """Eq. 9 and Eq. 12 as one `[2]` tensor, and the median, for at least two rows."""
    batch, tile = len(z), tile_for(z)
    bands, lanes = _grid(z, _FORWARD_PROGRAMS)
    z, g = split_unit_rows(z), split_unit_rows(g)

    def count(base: Tensor, shift: int) -> Tensor:
        counts = base.new_zeros(_HISTOGRAM_COPIES, BINS)
        args = (g, counts, base, shift, g.shape[2], batch, lanes)
        runtime.launch(kernels.count_distances, bands * lanes, *args, COPIES=len(counts), **tile)
        return counts.sum(0)

    median = median_by_counting(count, batch, z.device)
    sums = median.new_empty(bands * lanes, 2)
    args = (z, g, median, sums, concentration, z.shape[2], g.shape[2], batch, lanes)
    runtime.launch(kernels.sie_forward, bands * lanes, *args, **tile)
    return sums.sum(0) * (2 / (batch * (batch - 1))), median


@torch.library.custom_op("stealth::sie_pairwise_backward", mutates_args=())
def backward(
    z: Tensor, g: Tensor, median: Tensor, d_losses: Tensor, concentration: float
) -> Tensor:
    batch, true_width = z.shape
    bands, lanes = _grid(z, _BACKWARD_PROGRAMS)
    units, g = split_unit_rows(z), split_unit_rows(g)
    width = units.shape[2]
    # The kernel multiplies in float16, so a loss scale of any size is applied after it.
    size = d_losses.abs().amax().clamp(min=torch.finfo(torch.float32).tiny)
    totals = median.new_zeros(len(units), lanes, width)
    args = (
        units,
        g,
        median,
        d_losses / size,
        totals,
        concentration,
        width,
        g.shape[2],
        batch,
        lanes,
    )
    runtime.launch(kernels.sie_backward, bands * lanes, *args, **tile_for(z))
    d_units = totals[:batch, :, :true_width].sum(1) * (size * (-4 / (batch * (batch - 1))))
    return through_normalisation(d_units, z).contiguous()


def _grid(z: Tensor, programs: int) -> tuple[int, int]:
    """Bands of rows, and how many lanes share a band so that about `programs` run."""
    tile = tile_for(z)
    bands = runtime.ceil_div(len(z), tile["ROWS"])
    return bands, min(runtime.ceil_div(programs, bands), runtime.ceil_div(len(z), tile["COLUMNS"]))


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
