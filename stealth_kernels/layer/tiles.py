"""The int8 matrix product for AVX2. `products` describes its arguments.

AVX2 multiplies unsigned bytes by signed ones, and adds each pair into 16 bits. Widening those
costs as much as making them, so it is done only once for each chunk of channels. The bounds in
`definition` are what makes the sums exact all the same.
"""

from collections.abc import Sequence

from stealth_kernels.ir import Code, Value, features
from stealth_kernels.layer.definition import CHUNK
from stealth_kernels.layer.products import BAND
from stealth_kernels.layer.steps import rows_of
from stealth_kernels.layer.vectors import LANES, VECTOR

TILE_ROWS, TILE_VECTORS = 6, 2  # with their operands, these fill the 16 registers
_STEP = TILE_VECTORS * VECTOR  # bytes of the weights of four channels, and of a tile's row
_CHUNK = _STEP * (1 + CHUNK // 4)
_LINE = 64
_TILE = [(row, vector) for row in range(TILE_ROWS) for vector in range(TILE_VECTORS)]


def multiply(
    code: Code,
    integers: Value,
    width: Value,
    panels: Value,
    columns: Value,
    sums: Value,
    scratch: Value,
    begin: Value,
    end: Value,
    own: Value,
) -> None:
    if "avx2" not in features():
        raise RuntimeError("this loop needs AVX2")
    totals = scratch + own
    unsigned = totals + len(_TILE) * VECTOR
    for first in rows_of(code, begin, end, BAND):
        count = (end - first).intrinsic("smin", BAND)
        _interleave(code, integers + first * width, width, count, unsigned)
        panel, size = [panels], (width >> CHUNK.bit_length() - 1) * _CHUNK
        for column in code.carry(columns * 4, _STEP, panel):
            for top in code.range(count, TILE_ROWS):
                # While this tile is worked on, the next band and the next panel come from memory.
                later_rows = integers + (first + BAND + top) * width
                later_weights = panel[0] + size + (top * width).intrinsic("smin", size)
                later = later_rows, later_weights
                _tile(code, unsigned + top * width, width, panel[0], totals, later)
                for place, (row, vector) in enumerate(_TILE):
                    own_row = first + (top + row).intrinsic("smin", count - 1)
                    target = sums + own_row * columns * 4 + column + vector * VECTOR
                    target.write((totals + place * VECTOR).read("i32", LANES))
            panel[0] += size


LOOPS = (multiply,)


def _interleave(code: Code, rows: Value, width: Value, count: Value, out: Value) -> None:
    """Add 128, and lay out `[tiles, chunks, TILE_ROWS, CHUNK]`. Spare rows repeat the last."""
    for top in code.range(count, TILE_ROWS):
        sources = [rows + (top + n).intrinsic("smin", count - 1) * width for n in range(TILE_ROWS)]
        for channel in code.range(width, CHUNK):
            for row, source in enumerate(sources):
                octets = (source + channel).read("i8", CHUNK) ^ -128
                (out + top * width + channel * TILE_ROWS + row * CHUNK).write(octets)


def _tile(
    code: Code, rows: Value, width: Value, panel: Value, totals: Value, later: Sequence[Value]
) -> None:
    for place in range(len(_TILE)):
        (totals + place * VECTOR).write(code.constant(0, "i32", LANES))
    chunk, ones = [panel], code.constant(1, "i16", 2 * LANES)
    for channel in code.carry(width * TILE_ROWS, CHUNK * TILE_ROWS, chunk):
        for start in later:
            for line in range(0, CHUNK * TILE_ROWS, _LINE):
                (start + channel + line).prefetch()
        # These sums may wrap around on the way. They start from what the added 128 will cancel.
        halves = [(chunk[0] + vector * VECTOR).read("i16", 2 * LANES) for _, vector in _TILE]
        for step in code.carry(code.constant(CHUNK), 8, halves):  # unrolled further, it spills
            weights = chunk[0] + step * (_STEP // 4)
            for n in range(2):
                _four_channels(rows + channel + step + 4 * n, weights + (1 + n) * _STEP, halves)
        for place, half in enumerate(halves):
            total = totals + place * VECTOR
            total.write(total.read("i32", LANES) + half.pair_products("pmadd.wd", ones))
        chunk[0] += _CHUNK


def _four_channels(rows: Value, weights: Value, halves: list[Value]) -> None:
    columns = [(weights + n * VECTOR).read("i8", VECTOR) for n in range(TILE_VECTORS)]
    for row in range(TILE_ROWS):
        four = (rows + row * CHUNK).read("i32").spread(LANES).view("i8")
        for vector, column in enumerate(columns):
            halves[row * TILE_VECTORS + vector] += four.pair_products("pmadd.ub.sw", column)
