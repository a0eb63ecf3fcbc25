"""Triton kernels and tile functions for cosine distances at float32 accuracy.

Rows are normalised once, and each value is stored as two float16 halves whose sum holds 22 bits.
Three float16 products then do the work of a float32 one, at twice the tensor-core rate of the
three TF32 products that this otherwise takes, and one compiled kernel serves every input dtype.

Split rows are `[rows, 2, width]`, zero-padded to whole tiles, so loading them needs no mask.
"""

import triton
import triton.language as tl

# Lifts the low halves clear of float16's subnormals. A power of two, so it costs no accuracy.
SPLIT_SCALE = tl.constexpr(1024.0)
PRODUCT_SCALE = tl.constexpr(1024.0**-2)


@triton.jit
def split(values: tl.tensor) -> tl.tuple:
    """Two float16 tiles that sum to `values * SPLIT_SCALE`. Values must be under 64 in size."""
    scaled = values * SPLIT_SCALE
    high = scaled.to(tl.float16)
    return high, (scaled - high.to(tl.float32)).to(tl.float16)


@triton.jit
def load_split(units: tl.tensor, width: tl.tensor, rows: tl.tensor, dims: tl.tensor) -> tl.tuple:
    """Both halves of a `[rows, dims]` tile."""
    high = units + rows.to(tl.int64)[:, None] * (2 * width) + dims[None, :]
    return tl.load(high), tl.load(high + width)


@triton.jit
def split_dot(a: tl.tuple, b: tl.tuple, total: tl.tensor = None) -> tl.tensor:
    """`total + a @ b` for split tiles. The product of the two low halves is below rounding."""
    return tl.dot(a[0], b[0], tl.dot(a[0], b[1], tl.dot(a[1], b[0], total)))


@triton.jit
def distance_tile(
    a: tl.tensor,
    b: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Cosine distances from `rows` of the split `a` to `columns` of the split `b`."""
    total = tl.full([rows.shape[0], columns.shape[0]], 0, tl.float32)
    for start in range(0, width, DEPTH):
        dims = start + tl.arange(0, DEPTH)
        high, low = load_split(b, width, columns, dims)
        total = split_dot(load_split(a, width, rows, dims), (tl.trans(high), tl.trans(low)), total)
    return 1.0 - total * PRODUCT_SCALE


@triton.jit(do_not_specialize=["count"])
def split_unit_rows(
    matrix: tl.tensor,
    units: tl.tensor,
    strides: tl.tuple,
    true_width: tl.tensor,
    width: tl.tensor,
    count: tl.tensor,
    norm_floor: tl.tensor,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Normalise the rows of `matrix`, and write them to `units` split and padded."""
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    squares = tl.full([ROWS, DEPTH], 0, tl.float32)
    for start in range(0, width, DEPTH):
        dims = (start + tl.arange(0, DEPTH)).to(tl.int64)[None, :]
        present = (rows < count) & (dims < true_width)
        values = tl.load(matrix + rows * strides[0] + dims * strides[1], present, 0.0)
        squares += values.to(tl.float32) * values.to(tl.float32)
    norms = tl.maximum(tl.sqrt_rn(tl.sum(squares, 1)), norm_floor)[:, None]

    for start in range(0, width, DEPTH):
        dims = (start + tl.arange(0, DEPTH)).to(tl.int64)[None, :]
        present = (rows < count) & (dims < true_width)
        values = tl.load(matrix + rows * strides[0] + dims * strides[1], present, 0.0)
        high, low = split(values.to(tl.float32) / norms)
        tl.store(units + rows * (2 * width) + dims, high)
        tl.store(units + rows * (2 * width) + width + dims, low)


@triton.jit(do_not_specialize=["row_count"])
def distance_matrix(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write one tile of the `[row_count, column_count]` distances."""
    column_tiles = (column_count + COLUMNS - 1) // COLUMNS
    rows = tl.program_id(0) // column_tiles * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % column_tiles * COLUMNS + tl.arange(0, COLUMNS)
    distances = distance_tile(a, b, width, rows, columns, DEPTH)
    offsets = rows.to(tl.int64)[:, None] * column_count + columns[None, :]
    tl.store(
        out + offsets, distances, (rows[:, None] < row_count) & (columns[None, :] < column_count)
    )
