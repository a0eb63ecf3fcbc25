"""Eq. 9 and Eq. 12 in three launches, for a batch whose pairs are few enough to store.

`pairs` has the reference's distance for each pair `i < j`, at `j (j - 1) / 2 + i`. Then come the
errors of the encoder's distances in the same order, and then the norms of the rows of `z`.
"""

import triton
import triton.language as tl

from stealth_kernels.sie import median
from stealth_kernels.sie.kernels import STEPS_PER_UNIT, in_steps, median_rank, pair_weights

_MEDIAN_BITS = tl.constexpr(2 * median.DIGIT_BITS)
_HIGHEST_BIT = tl.constexpr(median.BINS**2 // 2)


@triton.jit
def _pairs_among(rows: tl.tensor) -> tl.tensor:
    return rows * (rows - 1) // 2


@triton.jit
def _load_rows(
    matrix: tl.tensor,
    strides: tl.tuple,
    count: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    dims: tl.tensor,
) -> tl.tensor:
    """A `[rows, dims]` tile in float32, with zeros outside the `[count, width]` matrix."""
    offsets = rows.to(tl.int64)[:, None] * strides[0] + dims.to(tl.int64)[None, :] * strides[1]
    present = (rows[:, None] < count) & (dims[None, :] < width)
    return tl.load(matrix + offsets, present, 0.0).to(tl.float32)


@triton.jit
def _distances(
    matrix: tl.tensor,
    strides: tl.tuple,
    batch: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    norm_floor: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    """Cosine distances from `rows` of the matrix to its `columns`, and the norms of `rows`."""
    products = tl.full([rows.shape[0], columns.shape[0]], 0, tl.float32)
    row_squares = tl.full([rows.shape[0]], 0, tl.float32)
    column_squares = tl.full([columns.shape[0]], 0, tl.float32)
    for start in range(0, width, DEPTH):
        dims = start + tl.arange(0, DEPTH)
        a = _load_rows(matrix, strides, batch, width, rows, dims)
        b = _load_rows(matrix, strides, batch, width, columns, dims)
        products = tl.dot(a, tl.trans(b), products, input_precision="tf32x3")
        row_squares += tl.sum(a * a, 1)
        column_squares += tl.sum(b * b, 1)
    row_norms = tl.maximum(tl.sqrt_rn(row_squares), norm_floor)
    column_norms = tl.maximum(tl.sqrt_rn(column_squares), norm_floor)
    return 1.0 - products / row_norms[:, None] / column_norms[None, :], row_norms


@triton.jit(do_not_specialize=["batch"])
def store_pairs(
    z: tl.tensor,
    g: tl.tensor,
    pairs: tl.tensor,
    z_strides: tl.tuple,
    g_strides: tl.tuple,
    z_width: tl.tensor,
    g_width: tl.tensor,
    batch: tl.tensor,
    norm_floor: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write one square tile of `pairs`. A tile above the diagonal has nothing to do."""
    tiles = (batch + ROWS - 1) // ROWS
    row_tile, column_tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    if column_tile <= row_tile:
        rows = row_tile * ROWS + tl.arange(0, ROWS)
        columns = column_tile * ROWS + tl.arange(0, ROWS)
        reference, _ = _distances(g, g_strides, batch, g_width, rows, columns, norm_floor, DEPTH)
        ours, norms = _distances(z, z_strides, batch, z_width, rows, columns, norm_floor, DEPTH)
        count = _pairs_among(batch)
        places = _pairs_among(rows)[:, None] + columns[None, :]
        present = (columns[None, :] < rows[:, None]) & (rows[:, None] < batch)
        tl.store(pairs + places, reference, present)
        tl.store(pairs + count + places, ours - reference, present)
        tl.store(pairs + 2 * count + rows, norms, (rows < batch) & (rows == columns))


@triton.jit(do_not_specialize=["batch"])
def losses_from_pairs(
    pairs: tl.tensor,
    topological: tl.tensor,
    alignment: tl.tensor,
    median_distance: tl.tensor,
    concentration: tl.tensor,
    batch: tl.tensor,
    PAIRS: tl.constexpr,
) -> None:
    """One program finds the median, a bit at a time from the highest, and adds up both losses."""
    count, rank = _pairs_among(batch), median_rank(batch)
    steps, bit = tl.full([], 0, tl.int32), tl.full([], _HIGHEST_BIT, tl.int32)
    for _ in range(_MEDIAN_BITS):
        below = tl.full([PAIRS], 0, tl.int32)
        for start in range(0, count, PAIRS):
            places = start + tl.arange(0, PAIRS)
            smaller = in_steps(tl.load(pairs + places, places < count, 0.0)) < steps + bit
            below += (smaller & (places < count)).to(tl.int32)
        steps = tl.where(tl.sum(below, 0) <= rank, steps + bit, steps)
        bit = bit // 2
    centre = steps.to(tl.float32) * (1 / STEPS_PER_UNIT)

    plain = tl.full([PAIRS], 0, tl.float32)
    weighted = tl.full([PAIRS], 0, tl.float32)
    for start in range(0, count, PAIRS):
        places = start + tl.arange(0, PAIRS)
        reference = tl.load(pairs + places, places < count, 0.0)
        errors = tl.load(pairs + count + places, places < count, 0.0)
        plain += errors * errors
        weighted += errors * errors * pair_weights(reference, centre, concentration)
    tl.store(median_distance, centre)
    tl.store(topological, tl.sum(plain, 0) / count)
    tl.store(alignment, tl.sum(weighted, 0) / count)


@triton.jit(do_not_specialize=["batch"])
def gradient_from_pairs(
    z: tl.tensor,
    pairs: tl.tensor,
    median_distance: tl.tensor,
    d_plain: tl.tensor,
    d_weighted: tl.tensor,
    d_z: tl.tensor,
    z_strides: tl.tuple,
    width: tl.tensor,
    concentration: tl.tensor,
    batch: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write one `[ROWS, DEPTH]` tile of `d_z`.

    With unit rows `u`, row `i` is `sum_j pull_ij (u_j - cos_ij u_i) / |z_i|`. The cosines are known
    from `pairs`, so no program needs a whole row.
    """
    tiles, count = (batch + ROWS - 1) // ROWS, _pairs_among(batch)
    rows = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    dims = tl.program_id(0) // tiles * DEPTH + tl.arange(0, DEPTH)
    centre, plain, weighted = tl.load(median_distance), tl.load(d_plain), tl.load(d_weighted)
    total = tl.full([ROWS, DEPTH], 0, tl.float32)
    radial = tl.full([ROWS], 0, tl.float32)
    for start in range(0, batch, ROWS):
        others = start + tl.arange(0, ROWS)
        later = tl.maximum(rows[:, None], others[None, :])
        earlier = tl.minimum(rows[:, None], others[None, :])
        places, paired = _pairs_among(later) + earlier, (earlier < later) & (later < batch)
        reference = tl.load(pairs + places, paired, 0.0)
        errors = tl.load(pairs + count + places, paired, 0.0)
        pulls = errors * (plain + weighted * pair_weights(reference, centre, concentration))
        other_norms = tl.load(pairs + 2 * count + others, others < batch, 1.0)[:, None]
        units = _load_rows(z, z_strides, batch, width, others, dims) / other_norms
        total = tl.dot(pulls, units, total, input_precision="tf32x3")
        radial += tl.sum(pulls * (1.0 - reference - errors), 1)

    norms = tl.load(pairs + 2 * count + rows, rows < batch, 1.0)[:, None]
    own = _load_rows(z, z_strides, batch, width, rows, dims) / norms
    gradient = (total - radial[:, None] * own) * (-2.0 / count) / norms
    present = (rows[:, None] < batch) & (dims[None, :] < width)
    tl.store(d_z + rows.to(tl.int64)[:, None] * width + dims[None, :], gradient, present)
