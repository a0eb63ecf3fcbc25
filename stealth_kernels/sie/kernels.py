"""Triton kernels for Eq. 9 and Eq. 12. Distances exist only as tiles, in registers.

`z` and `g` are split unit rows (see `distances.kernels`). Each band of `ROWS` rows has `lanes`
programs, which take its column tiles in turn, so that a small batch still fills the GPU. Both
matrices are symmetric, so the forward kernels start at the diagonal.
"""

import triton
import triton.language as tl

from stealth_kernels.distances.kernels import (
    PRODUCT_SCALE,
    distance_tile,
    load_split,
    split,
    split_dot,
)
from stealth_kernels.sie import median

_STEPS_PER_UNIT = tl.constexpr(float(median.STEPS_PER_UNIT))
_BINS = tl.constexpr(median.BINS)
_SMALLEST_NORMAL = tl.constexpr(2.0**-126)


@triton.jit
def _locate(lanes: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """The first row of this program's band, and its lane."""
    return tl.program_id(0) // lanes * ROWS, tl.program_id(0) % lanes


@triton.jit
def _above_diagonal(rows: tl.tensor, columns: tl.tensor, batch: tl.tensor) -> tl.tensor:
    return (rows[:, None] < columns[None, :]) & (columns[None, :] < batch)


@triton.jit
def _weights(reference: tl.tensor, centre: tl.tensor, concentration: tl.tensor) -> tl.tensor:
    """Eq. 12's `w_ij`."""
    return tl.exp(-concentration * tl.abs(reference - centre))


@triton.jit
def _loss_scale(d_losses: tl.tensor) -> tl.tensor:
    """The backward pass multiplies in float16, so a scale of any size is taken out until after."""
    largest = tl.maximum(tl.abs(tl.load(d_losses)), tl.abs(tl.load(d_losses + 1)))
    return tl.maximum(largest, _SMALLEST_NORMAL)


@triton.jit(do_not_specialize=["shift", "batch", "lanes"])
def count_distances(
    g: tl.tensor,
    counts: tl.tensor,
    found: tl.tensor,
    shift: tl.tensor,
    g_width: tl.tensor,
    batch: tl.tensor,
    lanes: tl.tensor,
    COPIES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Add to one of `COPIES` histograms of one digit of the distances (see `median`)."""
    first_row, lane = _locate(lanes, ROWS)
    rows = first_row + tl.arange(0, ROWS)
    histogram = counts + tl.program_id(0) % COPIES * _BINS
    lowest = tl.load(found).to(tl.int32)
    for start in range(first_row + lane * COLUMNS, batch, lanes * COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        reference = distance_tile(g, g, g_width, rows, columns, DEPTH)
        steps = (tl.where(reference > 0, reference, 0.0) * _STEPS_PER_UNIT).to(tl.int32)
        digits = (steps - lowest) >> shift
        counted = _above_diagonal(rows, columns, batch) & (digits >= 0) & (digits < _BINS)
        tl.atomic_add(histogram + digits, 1, counted, sem="relaxed")


@triton.jit(do_not_specialize=["shift", "batch"])
def pick_digit(
    counts: tl.tensor,
    found: tl.tensor,
    median_distance: tl.tensor,
    shift: tl.tensor,
    batch: tl.tensor,
    COPIES: tl.constexpr,
) -> None:
    """One round of `median_by_counting`. `found` is the median so far, and the pairs below it."""
    base, passed = tl.load(found), tl.load(found + 1)
    histogram = tl.full([_BINS], 0, tl.int64)
    for copy in range(COPIES):
        histogram += tl.load(counts + copy * _BINS + tl.arange(0, _BINS))
    pairs = batch.to(tl.int64) * (batch - 1) // 2
    below = (tl.cumsum(histogram, 0) <= (pairs - 1) // 2 - passed).to(tl.int64)
    base += tl.sum(below, 0) << shift
    tl.store(found, base)
    tl.store(found + 1, passed + tl.sum(histogram * below, 0))
    tl.store(median_distance, base.to(tl.float32) * (1 / _STEPS_PER_UNIT))


@triton.jit(do_not_specialize=["batch", "lanes"])
def sie_forward(
    z: tl.tensor,
    g: tl.tensor,
    median_distance: tl.tensor,
    sums: tl.tensor,
    scale: tl.tensor,
    concentration: tl.tensor,
    z_width: tl.tensor,
    g_width: tl.tensor,
    batch: tl.tensor,
    lanes: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write this program's share of both losses to its row of `sums`."""
    first_row, lane = _locate(lanes, ROWS)
    rows = first_row + tl.arange(0, ROWS)
    centre = tl.load(median_distance)
    plain = tl.full([ROWS], 0, tl.float32)
    weighted = tl.full([ROWS], 0, tl.float32)
    for start in range(first_row + lane * COLUMNS, batch, lanes * COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        reference = distance_tile(g, g, g_width, rows, columns, DEPTH)
        errors = distance_tile(z, z, z_width, rows, columns, DEPTH) - reference
        squares = tl.where(_above_diagonal(rows, columns, batch), errors * errors, 0.0)
        plain += tl.sum(squares, 1)
        weighted += tl.sum(squares * _weights(reference, centre, concentration), 1)
    tl.store(sums + 2 * tl.program_id(0), scale * tl.sum(plain, 0))
    tl.store(sums + 2 * tl.program_id(0) + 1, scale * tl.sum(weighted, 0))


@triton.jit(do_not_specialize=["batch", "lanes"])
def sie_backward(
    z: tl.tensor,
    g: tl.tensor,
    median_distance: tl.tensor,
    d_losses: tl.tensor,
    totals: tl.tensor,
    concentration: tl.tensor,
    z_width: tl.tensor,
    g_width: tl.tensor,
    batch: tl.tensor,
    lanes: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Add `sum_j (plain + weighted w_ij) error_ij z_j` to `totals`, `[rows, lanes, z_width]`."""
    first_row, lane = _locate(lanes, ROWS)
    rows = first_row + tl.arange(0, ROWS)
    owned = totals + (rows.to(tl.int64)[:, None] * lanes + lane) * z_width
    centre = tl.load(median_distance)
    plain = tl.load(d_losses) / _loss_scale(d_losses)
    weighted = tl.load(d_losses + 1) / _loss_scale(d_losses)
    for start in range(lane * COLUMNS, batch, lanes * COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        reference = distance_tile(g, g, g_width, rows, columns, DEPTH)
        errors = distance_tile(z, z, z_width, rows, columns, DEPTH) - reference
        pulls = errors * (plain + weighted * _weights(reference, centre, concentration))
        # Padding columns need no mask: they pull towards rows of zeros.
        halves = split(tl.where(rows[:, None] != columns[None, :], pulls, 0.0))
        for first_dim in range(0, z_width, DEPTH):
            dims = first_dim + tl.arange(0, DEPTH)
            part = split_dot(halves, load_split(z, z_width, columns, dims)) * PRODUCT_SCALE
            # Only this program adds here, so the order is fixed. Adding in memory suits any
            # width, and avoids the drift of tensor cores, which round long sums towards zero.
            tl.atomic_add(owned + dims[None, :], part, sem="relaxed")


@triton.jit(do_not_specialize=["lanes"])
def finish_gradient(
    z: tl.tensor,
    totals: tl.tensor,
    d_losses: tl.tensor,
    d_z: tl.tensor,
    z_strides: tl.tuple,
    true_width: tl.tensor,
    width: tl.tensor,
    lanes: tl.tensor,
    scale: tl.tensor,
    norm_floor: tl.tensor,
    DIMS: tl.constexpr,
) -> None:
    """Add up one row's lanes, and take that through the normalisation of the unsplit `z`."""
    row, dims = tl.program_id(0).to(tl.int64), tl.arange(0, DIMS).to(tl.int64)
    present = dims < true_width
    d_unit = tl.full([DIMS], 0, tl.float32)
    for lane in range(lanes):
        d_unit += tl.load(totals + (row * lanes + lane) * width + dims, present, 0.0)
    d_unit *= scale * _loss_scale(d_losses)
    values = tl.load(z + row * z_strides[0] + dims * z_strides[1], present, 0.0).to(tl.float32)
    norm = tl.maximum(tl.sqrt_rn(tl.sum(values * values, 0)), norm_floor)
    unit = values / norm
    d_values = (d_unit - tl.sum(d_unit * unit, 0) * unit) / norm
    tl.store(d_z + row * true_width + dims, d_values, present)
