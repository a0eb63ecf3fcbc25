"""Triton kernels for Eq. 9 and Eq. 12. Distances exist only as tiles, in registers.

`z` and `g` are split unit rows (see `distances_kernels`). Each band of `ROWS` rows has `lanes`
programs, which take its column tiles in turn, so that a small batch still fills the GPU. Both
matrices are symmetric, so the forward kernels start at the diagonal.
"""

import triton
import triton.language as tl

from stealth_kernels import median
from stealth_kernels.distances_kernels import (
    PRODUCT_SCALE,
    distance_tile,
    load_split,
    split,
    split_dot,
)

_STEPS_PER_UNIT = tl.constexpr(float(median.STEPS_PER_UNIT))
_BINS = tl.constexpr(median.BINS)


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


@triton.jit(do_not_specialize=["shift", "batch", "lanes"])
def count_distances(
    g: tl.tensor,
    counts: tl.tensor,
    base: tl.tensor,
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
    lowest = tl.load(base).to(tl.int32)
    for start in range(first_row + lane * COLUMNS, batch, lanes * COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        reference = distance_tile(g, g, g_width, rows, columns, DEPTH)
        steps = (tl.where(reference > 0, reference, 0.0) * _STEPS_PER_UNIT).to(tl.int32)
        digits = (steps - lowest) >> shift
        counted = _above_diagonal(rows, columns, batch) & (digits >= 0) & (digits < _BINS)
        tl.atomic_add(histogram + digits, 1, counted, sem="relaxed")


@triton.jit(do_not_specialize=["batch", "lanes"])
def sie_forward(
    z: tl.tensor,
    g: tl.tensor,
    median_distance: tl.tensor,
    sums: tl.tensor,
    concentration: tl.tensor,
    z_width: tl.tensor,
    g_width: tl.tensor,
    batch: tl.tensor,
    lanes: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write this program's sums of squared errors, plain and weighted, to its row of `sums`."""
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
    tl.store(sums + 2 * tl.program_id(0), tl.sum(plain, 0))
    tl.store(sums + 2 * tl.program_id(0) + 1, tl.sum(weighted, 0))


@triton.jit(do_not_specialize=["batch", "lanes"])
def sie_backward(
    z: tl.tensor,
    g: tl.tensor,
    median_distance: tl.tensor,
    mix: tl.tensor,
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
    """Add `sum_j (mix[0] + mix[1] w_ij) error_ij z_j` to `totals`, `[rows, lanes, z_width]`."""
    first_row, lane = _locate(lanes, ROWS)
    rows = first_row + tl.arange(0, ROWS)
    owned = totals + (rows.to(tl.int64)[:, None] * lanes + lane) * z_width
    centre = tl.load(median_distance)
    plain = tl.load(mix)
    weighted = tl.load(mix + 1)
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
