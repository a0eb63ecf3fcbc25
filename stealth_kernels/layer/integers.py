"""The loops for a layer in int8. `native` describes their arguments.

A product arrives as its int32 `sums`, with the `scales` of its rows and of its `columns`, and a
`bias`. It becomes floats as it is read. A result is multiplied by the next product's
`factors`, and leaves as `integers` and their `new_scales`.
"""

from functools import reduce

from stealth_kernels.ir import Code, Value
from stealth_kernels.layer import steps, vectors
from stealth_kernels.layer.definition import BLOCK, CHUNK, LARGEST, LEAST_PEAK, ROW_NORM
from stealth_kernels.layer.steps import offsets, read
from stealth_kernels.layer.vectors import LANES, VECTOR, broadcast, floats, fma, larger

_PACKED = 32  # channels that make one vector of bytes


def quantise(
    code: Code,
    rows: Value,
    width: Value,
    scratch: Value,
    factors: Value,
    integers: Value,
    new_scales: Value,
    begin: Value,
    end: Value,
) -> None:
    for row in steps.rows_of(code, begin, end):
        _quantise(
            code,
            _at(rows + row * width),
            scratch + row * width,
            row,
            width,
            factors,
            integers,
            new_scales,
        )


def attend(
    code: Code,
    sums: Value,
    scales: Value,
    columns: Value,
    bias: Value,
    width: Value,
    head: Value,
    scale: Value,
    parts: Value,
    reach: Value,
    scratch: Value,
    out: Value,
    factors: Value,
    integers: Value,
    new_scales: Value,
    begin: Value,
    end: Value,
    size: Value,
    own: Value,
) -> None:
    product = _rescaled(sums, scales, columns, bias, width * 3)
    steps.attend(
        code, product, width, head, scale, parts, reach, scratch + own, out, begin, end, size
    )
    for row in steps.rows_of(code, begin, end):
        start = out + row * width
        _quantise(code, _at(start), start, row, width, factors, integers, new_scales)


def add_norm(
    code: Code,
    sums: Value,
    scales: Value,
    columns: Value,
    bias: Value,
    width: Value,
    hidden: Value,
    norm_weight: Value,
    norm_bias: Value,
    eps: Value,
    factors: Value,
    integers: Value,
    new_scales: Value,
    begin: Value,
    end: Value,
) -> None:
    for row in steps.rows_of(code, begin, end):
        added, start = _rescaled(sums, scales, columns, bias, width)(row), hidden + row * width
        steps.add_norm(code, added, start, width, norm_weight, norm_bias, eps)
        _quantise(code, _at(start), sums + row * width, row, width, factors, integers, new_scales)


def gelu(
    code: Code,
    sums: Value,
    scales: Value,
    columns: Value,
    bias: Value,
    width: Value,
    factors: Value,
    integers: Value,
    new_scales: Value,
    begin: Value,
    end: Value,
) -> None:
    for row in steps.rows_of(code, begin, end):
        source, start = _rescaled(sums, scales, columns, bias, width)(row), sums + row * width
        for block in code.range(width, 2 * VECTOR):
            for offset, value in [(at, source(at)) for at in offsets(block, 2)]:
                (start + offset).write(vectors.gelu(value))
        _quantise(code, _at(start), start, row, width, factors, integers, new_scales)


def rescale(
    code: Code,
    sums: Value,
    scales: Value,
    columns: Value,
    bias: Value,
    width: Value,
    begin: Value,
    end: Value,
) -> None:
    for row in steps.rows_of(code, begin, end):
        source = _rescaled(sums, scales, columns, bias, width)(row)
        for start in code.range(width, 2 * VECTOR):
            for offset in offsets(start, 2):
                (sums + row * width + offset).write(source(offset))


LOOPS = (quantise, attend, add_norm, gelu, rescale)


def _at(start: Value) -> steps.Row:
    return lambda offset: read(start + offset)


def _rescaled(
    sums: Value, scales: Value, columns: Value, bias: Value, width: Value
) -> steps.Product:
    def row(number: Value) -> steps.Row:
        start, scale = sums + number * width, broadcast(scales + number * 4)

        def vector(offset: Value) -> Value:
            total = (start + offset).read("i32", LANES).to("sitofp", "f32")
            return fma(total, read(columns + offset) * scale, read(bias + offset))

        return vector

    return row


def _squared_norms(block: list[Value]) -> Value:
    """Those of each half of a block's two chunks, each in two lanes."""
    one, other = (
        reduce(lambda total, vector: fma(vector, vector, total), rest, first * first)
        for first, *rest in (block[: CHUNK // LANES], block[CHUNK // LANES :])
    )
    pairs = one.shuffle([0, 2, 8, 10, 4, 6, 12, 14], other)
    pairs += one.shuffle([1, 3, 9, 11, 5, 7, 13, 15], other)
    return pairs + pairs.shuffle([lane ^ 4 for lane in range(LANES)])


def _quantise(
    code: Code,
    source: steps.Row,
    scratch: Value,
    row: Value,
    width: Value,
    factors: Value,
    integers: Value,
    scales: Value,
) -> None:
    """`definition.quantise` of one row."""
    peak = [code.constant(LEAST_PEAK, "f32", LANES), code.constant(0, "f32", LANES)]
    for start in code.carry(width, 4 * BLOCK, peak):
        places = offsets(start, BLOCK // LANES)
        mixed = vectors.hadamard([source(at) * read(factors + at) for at in places])
        for offset, vector in zip(places, mixed, strict=True):
            (scratch + offset).write(vector)
        peak[0] = larger(peak[0], vectors.fold(larger, [v.intrinsic("fabs") for v in mixed]))
        peak[1] = larger(peak[1], _squared_norms(mixed))
    peak[1] = peak[1].intrinsic("sqrt") * floats(peak[1], LARGEST / ROW_NORM)
    scale = vectors.across(larger, peak) * floats(peak[0], 1 / LARGEST)
    (scales + row * 4).write(vectors.first_lane(scale))
    factor = vectors.divide(floats(scale, 1), scale).shuffle([0] * _PACKED)
    channels = width >> 2
    for channel in code.range(channels, _PACKED):
        nearest = vectors.rounded((scratch + channel * 4).read("f32", _PACKED), factor)
        (integers + row * channels + channel).write(nearest.to("trunc", "i8"))
