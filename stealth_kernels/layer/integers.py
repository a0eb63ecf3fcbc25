"""The loops for a layer in int8. `native` describes their arguments.

A product arrives as its int32 `sums`, with the `scales` of its rows and of its `columns`, and a
`bias`. It becomes floats as it is read. A result leaves as `integers` and their `new_scales`.
"""

from stealth_kernels.ir import Code, Value
from stealth_kernels.layer import steps, vectors
from stealth_kernels.layer.definition import BLOCK, LARGEST, LEAST_PEAK
from stealth_kernels.layer.steps import offsets, read
from stealth_kernels.layer.vectors import LANES, VECTOR, broadcast, floats, fma, larger

_PACKED = 32  # channels that make one vector of bytes


def quantise(
    code: Code,
    rows: Value,
    width: Value,
    scratch: Value,
    integers: Value,
    new_scales: Value,
    begin: Value,
    end: Value,
) -> None:
    for row in steps.rows_of(code, begin, end):
        _quantise(
            code, _at(rows + row * width), scratch + row * width, row, width, integers, new_scales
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
    scratch: Value,
    out: Value,
    integers: Value,
    new_scales: Value,
    begin: Value,
    end: Value,
    size: Value,
    own: Value,
) -> None:
    product = _rescaled(sums, scales, columns, bias, width * 3)
    steps.attend(code, product, width, head, scale, parts, scratch + own, out, begin, end, size)
    for row in steps.rows_of(code, begin, end):
        start = out + row * width
        _quantise(code, _at(start), start, row, width, integers, new_scales)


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
    integers: Value,
    new_scales: Value,
    begin: Value,
    end: Value,
) -> None:
    for row in steps.rows_of(code, begin, end):
        added, start = _rescaled(sums, scales, columns, bias, width)(row), hidden + row * width
        steps.add_norm(code, added, start, width, norm_weight, norm_bias, eps)
        _quantise(code, _at(start), sums + row * width, row, width, integers, new_scales)


def gelu(
    code: Code,
    sums: Value,
    scales: Value,
    columns: Value,
    bias: Value,
    width: Value,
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
        _quantise(code, _at(start), start, row, width, integers, new_scales)


LOOPS = (quantise, attend, add_norm, gelu)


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


def _quantise(
    code: Code,
    source: steps.Row,
    scratch: Value,
    row: Value,
    width: Value,
    integers: Value,
    scales: Value,
) -> None:
    """`definition.quantise` of one row."""
    peak = [code.constant(LEAST_PEAK, "f32", LANES)]
    for start in code.carry(width, 4 * BLOCK, peak):
        places = offsets(start, BLOCK // LANES)
        mixed = vectors.hadamard([source(offset) for offset in places])
        for offset, vector in zip(places, mixed, strict=True):
            (scratch + offset).write(vector)
        peak[0] = larger(peak[0], vectors.fold(larger, [v.intrinsic("fabs") for v in mixed]))
    scale = vectors.across(larger, peak) * floats(peak[0], 1 / LARGEST)
    (scales + row * 4).write(vectors.first_lane(scale))
    factor = vectors.divide(floats(scale, 1), scale).shuffle([0] * _PACKED)
    channels = width >> 2
    for channel in code.range(channels, _PACKED):
        nearest = vectors.rounded((scratch + channel * 4).read("f32", _PACKED), factor)
        (integers + row * channels + channel).write(nearest.to("trunc", "i8"))
