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
    split_unit_rows,
)
from stealth_kernels.sie import median

STEPS_PER_UNIT = tl.constexpr(float(median.STEPS_PER_UNIT))
_BINS = tl.constexpr(median.BINS)
_DIGIT_BITS = tl.constexpr(median.DIGIT_BITS)
_AT_ONCE = tl.constexpr(1024)
_SMALLEST_NORMAL = tl.constexpr(2.0**-126)


@triton.jit
def _locate(lanes: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """The first row of this program's band, and its lane."""
    return tl.program_id(0) // lanes * ROWS, tl.program_id(0) % lanes


@triton.jit
def _above_diagonal(rows: tl.tensor, columns: tl.tensor, batch: tl.tensor) -> tl.tensor:
    return (rows[:, None] < columns[None, :]) & (columns[None, :] < batch)


@triton.jit
def pair_weights(reference: tl.tensor, centre: tl.tensor, concentration: tl.tensor) -> tl.tensor:
    """Eq. 12's `w_ij`."""
    return tl.exp(-concentration * tl.abs(reference - centre))


@triton.jit
def in_steps(distances: tl.tensor) -> tl.tensor:
    """Distances as integers (see `median`). NaN becomes zero."""
    return (tl.where(distances > 0, distances, 0.0) * STEPS_PER_UNIT).to(tl.int32)


@triton.jit
def median_rank(batch: tl.tensor) -> tl.tensor:
    """How many pairs come before the lower median."""
    return (batch.to(tl.int64) * (batch - 1) // 2 - 1) // 2


@triton.jit
def _loss_scale(d_plain: tl.tensor, d_weighted: tl.tensor) -> tl.tensor:
    """The backward pass multiplies in float16, so a scale of any size is taken out until after."""
    largest = tl.maximum(tl.abs(tl.load(d_plain)), tl.abs(tl.load(d_weighted)))
    return tl.maximum(largest, _SMALLEST_NORMAL)


@triton.jit(do_not_specialize=["batch", "count_size"])
def split_and_clear(
    z: tl.tensor,
    z_units: tl.tensor,
    z_strides: tl.tuple,
    z_true_width: tl.tensor,
    z_width: tl.tensor,
    g: tl.tensor,
    g_units: tl.tensor,
    g_strides: tl.tuple,
    g_true_width: tl.tensor,
    g_width: tl.tensor,
    counts: tl.tensor,
    count_size: tl.tensor,
    batch: tl.tensor,
    norm_floor: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Split the unit rows of both inputs, and set the first `count_size` of `counts` to zero."""
    split_unit_rows(z, z_units, z_strides, z_true_width, z_width, batch, norm_floor, ROWS, DEPTH)
    split_unit_rows(g, g_units, g_strides, g_true_width, g_width, batch, norm_floor, ROWS, DEPTH)
    for start in range(tl.program_id(0) * _AT_ONCE, count_size, tl.num_programs(0) * _AT_ONCE):
        places = start + tl.arange(0, _AT_ONCE)
        tl.store(counts + places, 0, places < count_size)


@triton.jit(do_not_specialize=["shift", "copies", "batch", "lanes"])
def count_distances(
    g: tl.tensor,
    counts: tl.tensor,
    found: tl.tensor,
    shift: tl.tensor,
    copies: tl.tensor,
    g_width: tl.tensor,
    batch: tl.tensor,
    lanes: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Add to one of `copies` histograms of one digit of the distances (see `median`)."""
    first_row, lane = _locate(lanes, ROWS)
    rows = first_row + tl.arange(0, ROWS)
    histogram = counts + tl.program_id(0) % copies * _BINS
    lowest = tl.load(found).to(tl.int32)
    for start in range(first_row + lane * COLUMNS, batch, lanes * COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        digits = (in_steps(distance_tile(g, g, g_width, rows, columns, DEPTH)) - lowest) >> shift
        counted = _above_diagonal(rows, columns, batch) & (digits >= 0) & (digits < _BINS)
        tl.atomic_add(histogram + digits, 1, counted, sem="relaxed")


@triton.jit(do_not_specialize=["copies", "batch"])
def pick_high_digit(
    counts: tl.tensor, found: tl.tensor, copies: tl.tensor, batch: tl.tensor
) -> None:
    """Write to `found` the median without its low digit, and the number of pairs below that."""
    histogram = tl.full([_BINS], 0, tl.int64)
    for copy in range(copies):
        histogram += tl.load(counts + copy * _BINS + tl.arange(0, _BINS))
    below = (tl.cumsum(histogram, 0) <= median_rank(batch)).to(tl.int64)
    tl.store(found, tl.sum(below, 0) << _DIGIT_BITS)
    tl.store(found + 1, tl.sum(histogram * below, 0))


@triton.jit
def _median(low_counts: tl.tensor, found: tl.tensor, batch: tl.tensor) -> tl.tensor:
    """The low digit has a single histogram, so each program can afford to read it for itself."""
    steps, passed = tl.load(found), tl.load(found + 1)
    for start in range(0, _BINS, _AT_ONCE):
        histogram = tl.load(low_counts + start + tl.arange(0, _AT_ONCE))
        steps += tl.sum((passed + tl.cumsum(histogram, 0) <= median_rank(batch)).to(tl.int64), 0)
        passed += tl.sum(histogram, 0)
    return steps.to(tl.float32) * (1 / STEPS_PER_UNIT)


@triton.jit(do_not_specialize=["batch", "lanes"])
def sie_forward(
    z: tl.tensor,
    g: tl.tensor,
    low_counts: tl.tensor,
    found: tl.tensor,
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
    """Write the median, and this program's share of both losses to its row of `sums`."""
    first_row, lane = _locate(lanes, ROWS)
    rows = first_row + tl.arange(0, ROWS)
    centre = _median(low_counts, found, batch)
    tl.store(median_distance, centre, tl.program_id(0) == 0)
    plain = tl.full([ROWS], 0, tl.float32)
    weighted = tl.full([ROWS], 0, tl.float32)
    for start in range(first_row + lane * COLUMNS, batch, lanes * COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        reference = distance_tile(g, g, g_width, rows, columns, DEPTH)
        errors = distance_tile(z, z, z_width, rows, columns, DEPTH) - reference
        squares = tl.where(_above_diagonal(rows, columns, batch), errors * errors, 0.0)
        plain += tl.sum(squares, 1)
        weighted += tl.sum(squares * pair_weights(reference, centre, concentration), 1)
    tl.store(sums + 2 * tl.program_id(0), tl.sum(plain, 0))
    tl.store(sums + 2 * tl.program_id(0) + 1, tl.sum(weighted, 0))


@triton.jit(do_not_specialize=["count"])
def add_up_losses(
    sums: tl.tensor,
    topological: tl.tensor,
    alignment: tl.tensor,
    count: tl.tensor,
    scale: tl.tensor,
) -> None:
    """One program adds the `[count, 2]` shares, so their order is the same on every run."""
    plain = tl.full([_AT_ONCE], 0, tl.float32)
    weighted = tl.full([_AT_ONCE], 0, tl.float32)
    for start in range(0, count, _AT_ONCE):
        rows = start + tl.arange(0, _AT_ONCE)
        plain += tl.load(sums + 2 * rows, rows < count, 0.0)
        weighted += tl.load(sums + 2 * rows + 1, rows < count, 0.0)
    tl.store(topological, scale * tl.sum(plain, 0))
    tl.store(alignment, scale * tl.sum(weighted, 0))


@triton.jit(do_not_specialize=["batch", "lanes"])
def sie_backward(
    z: tl.tensor,
    g: tl.tensor,
    median_distance: tl.tensor,
    d_plain: tl.tensor,
    d_weighted: tl.tensor,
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
    """Write `sum_j (plain + weighted w_ij) error_ij z_j` to `totals`, `[rows, lanes, z_width]`."""
    first_row, lane = _locate(lanes, ROWS)
    rows = first_row + tl.arange(0, ROWS)
    owned = totals + (rows.to(tl.int64)[:, None] * lanes + lane) * z_width
    centre = tl.load(median_distance)
    plain = tl.load(d_plain) / _loss_scale(d_plain, d_weighted)
    weighted = tl.load(d_weighted) / _loss_scale(d_plain, d_weighted)
    for first_dim in range(0, z_width, DEPTH):
        tl.store(owned + first_dim + tl.arange(0, DEPTH)[None, :], 0.0)
    tl.debug_barrier()  # The thread that adds to a place need not be the one that cleared it.
    for start in range(lane * COLUMNS, batch, lanes * COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        reference = distance_tile(g, g, g_width, rows, columns, DEPTH)
        errors = distance_tile(z, z, z_width, rows, columns, DEPTH) - reference
        pulls = errors * (plain + weighted * pair_weights(reference, centre, concentration))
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
    d_plain: tl.tensor,
    d_weighted: tl.tensor,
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
    d_unit *= scale * _loss_scale(d_plain, d_weighted)
    values = tl.load(z + row * z_strides[0] + dims * z_strides[1], present, 0.0).to(tl.float32)
    norm = tl.maximum(tl.sqrt_rn(tl.sum(values * values, 0)), norm_floor)
    unit = values / norm
    d_values = (d_unit - tl.sum(d_unit * unit, 0) * unit) / norm
    tl.store(d_z + row * true_width + dims, d_values, present)
