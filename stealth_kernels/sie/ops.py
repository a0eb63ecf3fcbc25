"""Launchers and torch custom ops for the SIE kernels.

Up to a few thousand rows, launching costs more than computing. So torch launches nothing here: the
kernels clear their own memory and add up their own sums. A small batch takes three launches, and a
larger one eight.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stealth_kernels import autograd, runtime
from stealth_kernels.distances.definition import NORM_FLOOR
from stealth_kernels.distances.ops import SPLIT_TILE, empty_units, split_arguments, tile_for
from stealth_kernels.sie import kernels, small_kernels
from stealth_kernels.sie.median import BINS, DIGIT_BITS

# One program searches a small batch's distances, which then take 128 KB and stay in its cache.
_LARGEST_SMALL_BATCH = 256
_PAIR_TILE = {"ROWS": 32, "DEPTH": 32, "num_stages": 2}
_PAIRS_AT_ONCE = 4096
# Several waves over an A100's 108 processors. The backward pass gets fewer, because each of its
# programs has a band of partial gradients in memory.
_FORWARD_PROGRAMS = 1024
_BACKWARD_PROGRAMS = 256
# High digits crowd into few bins, and atomic additions to one address queue up.
_HISTOGRAM_COPIES = 32


def losses(z: Tensor, g: Tensor, concentration: float) -> tuple[Tensor, Tensor]:
    """Eq. 9 and Eq. 12, for at least two rows."""
    outputs = (forward if autograd.is_traced(z) else _eager)(z, g, float(concentration))
    return outputs[0], outputs[1]


@torch.library.custom_op("stealth::sie_pairwise", mutates_args=())
def forward(z: Tensor, g: Tensor, concentration: float) -> tuple[Tensor, Tensor, Tensor]:
    topological, alignment, median, *_ = _forward(z, g, concentration)
    return topological, alignment, median


@torch.library.custom_op("stealth::sie_pairwise_backward", mutates_args=())
def backward(
    concentration: float, d_plain: Tensor, d_weighted: Tensor, median: Tensor, z: Tensor, g: Tensor
) -> Tensor:
    small = len(z) <= _LARGEST_SMALL_BATCH
    kept = [_store_pairs(z, g)] if small else _split(z, g, z.new_empty(1, dtype=torch.int64))
    return _backward(concentration, d_plain, d_weighted, median, z, *kept)


def _forward(z: Tensor, g: Tensor, concentration: float) -> tuple[Tensor, ...]:
    """Both losses, the median, and what the backward pass can use again."""
    outputs = _forward_outputs(z)
    launch = _forward_small if len(z) <= _LARGEST_SMALL_BATCH else _forward_tiled
    return *outputs, *launch(z, g, concentration, *outputs)


def _backward(
    concentration: float,
    d_plain: Tensor,
    d_weighted: Tensor,
    median: Tensor,
    z: Tensor,
    *kept: Tensor,
) -> Tensor:
    d_z = z.new_empty(z.shape)
    launch: Any = _backward_small if len(z) <= _LARGEST_SMALL_BATCH else _backward_tiled
    launch(z, *kept, median, (d_plain, d_weighted), d_z, concentration)
    return d_z


def _store_pairs(z: Tensor, g: Tensor) -> Tensor:
    batch = len(z)
    pairs = z.new_empty(batch * batch, dtype=torch.float32)
    args = (z, g, pairs, z.stride(), g.stride(), z.shape[1], g.shape[1], batch, NORM_FLOOR)
    tiles = runtime.ceil_div(batch, _PAIR_TILE["ROWS"])
    runtime.launch(small_kernels.store_pairs, tiles * tiles, *args, **_PAIR_TILE)
    return pairs


def _forward_small(z: Tensor, g: Tensor, concentration: float, *outputs: Tensor) -> list[Tensor]:
    pairs = _store_pairs(z, g)
    args = (pairs, *outputs, concentration, len(z), _PAIRS_AT_ONCE)
    runtime.launch(small_kernels.losses_from_pairs, 1, *args, num_warps=16)
    return [pairs]


def _backward_small(
    z: Tensor, pairs: Tensor, median: Tensor, d_losses: tuple, d_z: Tensor, concentration: float
) -> None:
    batch, width = z.shape
    args = (z, pairs, median, *d_losses, d_z, z.stride(), width, concentration, batch)
    bands = runtime.ceil_div(batch, _PAIR_TILE["ROWS"])
    programs = bands * runtime.ceil_div(width, _PAIR_TILE["DEPTH"])
    runtime.launch(small_kernels.gradient_from_pairs, programs, *args, **_PAIR_TILE)


def _split(z: Tensor, g: Tensor, cleared: Tensor) -> list[Tensor]:
    """The split unit rows of `z` and of `g`. The same launch fills `cleared` with zeros."""
    units = [empty_units(z), empty_units(g)]
    args = (*split_arguments(z, units[0]), *split_arguments(g, units[1]))
    args += (cleared, len(cleared), len(z), NORM_FLOOR)
    programs = len(units[0]) // SPLIT_TILE["ROWS"]
    runtime.launch(kernels.split_and_clear, programs, *args, **SPLIT_TILE)
    return units


def _forward_tiled(z: Tensor, g: Tensor, concentration: float, *outputs: Tensor) -> list[Tensor]:
    batch, tile, (*both_losses, median) = len(z), tile_for(z), outputs
    bands, lanes = _grid(batch, tile, _FORWARD_PROGRAMS)
    programs, sizes = bands * lanes, [_HISTOGRAM_COPIES * BINS, BINS, 2]
    counts = z.new_empty(sum(sizes), dtype=torch.int64)
    high, low, found = counts.split(sizes)
    z, g = units = _split(z, g, counts)

    def count(histograms: Tensor, shift: int) -> None:
        args = (g, histograms, found, shift, len(histograms) // BINS, g.shape[2], batch, lanes)
        runtime.launch(kernels.count_distances, programs, *args, **tile)

    count(high, DIGIT_BITS)
    runtime.launch(kernels.pick_high_digit, 1, high, found, _HISTOGRAM_COPIES, batch, num_warps=16)
    count(low, 0)
    sums = median.new_empty(programs, 2)
    args = (z, g, low, found, median, sums, concentration, z.shape[2], g.shape[2], batch, lanes)
    runtime.launch(kernels.sie_forward, programs, *args, **tile)
    runtime.launch(
        kernels.add_up_losses, 1, sums, *both_losses, programs, 2 / (batch * (batch - 1))
    )
    return units


def _backward_tiled(
    z: Tensor,
    units: Tensor,
    g: Tensor,
    median: Tensor,
    d_losses: tuple,
    d_z: Tensor,
    concentration: float,
) -> None:
    """`units` and `g` are split unit rows."""
    (batch, true_width), (rows, _, width), tile = z.shape, units.shape, tile_for(z)
    bands, lanes = _grid(batch, tile, _BACKWARD_PROGRAMS)
    totals = median.new_empty(rows, lanes, width)
    args = (units, g, median, *d_losses, totals, concentration, width, g.shape[2], batch, lanes)
    runtime.launch(kernels.sie_backward, bands * lanes, *args, **tile)
    runtime.launch(
        kernels.finish_gradient,
        batch,
        *(z, totals, *d_losses, d_z, z.stride(), true_width, width, lanes),
        *(-4 / (batch * (batch - 1)), NORM_FLOOR),
        DIMS=1 << (width - 1).bit_length(),
    )


def _grid(batch: int, tile: dict[str, int], programs: int) -> tuple[int, int]:
    """Bands of rows, and how many lanes share a band so that about `programs` run."""
    bands = runtime.ceil_div(batch, tile["ROWS"])
    return bands, min(runtime.ceil_div(programs, bands), runtime.ceil_div(batch, tile["COLUMNS"]))


@forward.register_fake
def _forward_outputs(z: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(z.new_empty((), dtype=torch.float32) for _ in range(3))


@backward.register_fake
def _backward_output(
    concentration: float, d_plain: Tensor, d_weighted: Tensor, median: Tensor, z: Tensor, g: Tensor
) -> Tensor:
    return z.new_empty(z.shape)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, float], outputs: tuple[Tensor, ...]) -> None:
    """Eager calls keep the first launch's work. The op's outputs have one shape for every batch,
    so its backward pass repeats that launch."""
    z, g, ctx.concentration = inputs
    _, _, median, *kept = outputs
    ctx.save_for_backward(median, z, *(kept or [g]))


def _differentiate(backward: Callable[..., Tensor], ctx: Any, *d_losses: Tensor) -> tuple:
    return backward(ctx.concentration, *d_losses, *ctx.saved_tensors), None, None


_eager = autograd.wire((forward, backward), (_forward, _backward), _save, _differentiate, results=2)
