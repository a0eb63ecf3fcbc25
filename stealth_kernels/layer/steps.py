"""The steps between a layer's matrix products, as pieces of the loops in `floats` and `integers`.

Sizes and addresses are public. What lies at an address is secret. Rows are float32, and widths are
in bytes. A row is worked out in the same order wherever it lies.
"""

import operator
from collections.abc import Callable, Iterator

from stealth_kernels.ir import Code, Value
from stealth_kernels.layer import vectors
from stealth_kernels.layer.vectors import LANES, VECTOR, broadcast, fma, larger

Row = Callable[[Value], Value]
"""From an offset in a row of a product to the vector there."""
Product = Callable[[Value], Row]
"""From a row's number to that row."""

_UNROLL = 4  # so widths are multiples of 32 channels
_MIXED_ROWS, _MIXED_VECTORS = 4, 2  # the tile of attention's output, so heads are multiples of 16
_UNSEEN = -(2.0**100)


def add_norm(
    code: Code, product: Row, row: Value, width: Value, weight: Value, bias: Value, eps: Value
) -> None:
    """`row = layer_norm(row + product)`. `eps` is the bits of a float32."""
    zero = code.constant(0, "f32", LANES)
    channels = (width >> 2).to("sitofp", "f32").spread(LANES)
    sums = [zero] * _UNROLL
    for start in code.carry(width, _UNROLL * VECTOR, sums):
        for place, offset in enumerate(offsets(start, _UNROLL)):
            total = read(row + offset) + product(offset)
            (row + offset).write(total)
            sums[place] += total
    mean = vectors.divide(vectors.across(operator.add, sums), channels)
    sums = [zero] * _UNROLL
    for start in code.carry(width, _UNROLL * VECTOR, sums):
        for place, offset in enumerate(offsets(start, _UNROLL)):
            centred = read(row + offset) - mean
            sums[place] = fma(centred, centred, sums[place])
    variance = vectors.divide(vectors.across(operator.add, sums), channels)
    spread = (variance + _as_float(eps)).intrinsic("sqrt")
    factor = vectors.divide(vectors.floats(spread, 1), spread)
    for start in code.range(width, _UNROLL * VECTOR):
        for offset in offsets(start, _UNROLL):
            normal = (read(row + offset) - mean) * factor
            (row + offset).write(fma(normal, read(weight + offset), read(bias + offset)))


def attend(
    code: Code,
    qkv: Product,
    width: Value,
    head: Value,
    scale: Value,
    parts: Value,
    reach: Value,
    scratch: Value,
    out: Value,
    begin: Value,
    end: Value,
    size: Value,
) -> None:
    """Attention among rows of the same part, in each window of `size` rows from `begin` to `end`.

    A vector holds one number for each of 8 queries, so the softmax never looks across lanes.
    `scale` is the bits of a float32. No two rows of a part lie more than `reach` apart.
    """
    room = ((size + (LANES - 1)) & -LANES) * head
    keys, values, queries = scratch, scratch + room, scratch + room * 2
    scores = queries + head * LANES
    for first in rows_of(code, begin, end, size):
        for column in code.range(width, head):
            _copy_head(code, qkv, first, size, column + width, width, head, keys, values)
            for query in code.range(size, LANES):
                # Spare lanes repeat the window's last row.
                rows = [first + (query + n).intrinsic("smin", size - 1) for n in range(LANES)]
                _copy_queries(code, [qkv(row) for row in rows], column, head, scale, queries)
                low = (query - reach).intrinsic("smax", 0) & -LANES
                seen = (query + reach + LANES).intrinsic("smin", size) - low
                _score(code, queries, keys + low * head, seen, head, scores)
                shares = queries  # which are no longer needed
                shares.write(_softmax(code, scores, seen, parts + (first + low) * 4, query - low))
                for tile in code.range((size - query).intrinsic("smin", LANES), _MIXED_ROWS):
                    weighted = _mix(code, scores + tile * 4, values + low * head, seen, head)
                    for offset, row, mixed in weighted:
                        place = first + (query + tile + row).intrinsic("smin", size - 1)
                        share = broadcast(shares + (tile + row) * 4)
                        (out + place * width + column + offset).write(mixed * share)


def rows_of(code: Code, begin: Value, end: Value, step: Value | int = 1) -> Iterator[Value]:
    return (begin + passed for passed in code.range(end - begin, step))


def read(address: Value) -> Value:
    return address.read("f32", LANES)


def offsets(start: Value, count: int) -> list[Value]:
    return [start + VECTOR * place for place in range(count)]


def _copy_head(
    code: Code,
    qkv: Product,
    first: Value,
    size: Value,
    column: Value,
    width: Value,
    head: Value,
    keys: Value,
    values: Value,
) -> None:
    """Values go `[size, head]`, and keys `[size / 8, head / 8, 8 rows, 8 channels]`."""
    for row in code.range(size):
        source = qkv(first + row)
        key = keys + (row & -LANES) * head + (row & (LANES - 1)) * VECTOR
        for start in code.range(head, _MIXED_VECTORS * VECTOR):
            for offset in offsets(start, _MIXED_VECTORS):
                (key + offset * LANES).write(source(column + offset))
                (values + row * head + offset).write(source(column + width + offset))


def _copy_queries(
    code: Code, rows: list[Row], column: Value, head: Value, scale: Value, queries: Value
) -> None:
    """Queries go `[head, 8 rows]`."""
    factor = _as_float(scale)
    for offset in code.range(head, VECTOR):
        channels = vectors.transposed([row(column + offset) * factor for row in rows])
        for target, channel in zip(offsets(queries + offset * LANES, LANES), channels, strict=True):
            target.write(channel)


def _score(code: Code, queries: Value, keys: Value, size: Value, head: Value, out: Value) -> None:
    """Scores go `[size, 8 queries]`, in whole blocks of 8 keys."""
    for key in code.range(size, LANES):
        block = keys + key * head
        sums = [code.constant(0, "f32", LANES)] * LANES
        for offset in code.carry(head * LANES, LANES * VECTOR, sums):
            for channel in range(LANES):
                asked = read(queries + offset + channel * VECTOR)
                for row in range(LANES):
                    held = broadcast(block + offset + (row * VECTOR + channel * 4))
                    sums[row] = fma(asked, held, sums[row])
        for target, total in zip(offsets(out + key * VECTOR, LANES), sums, strict=True):
            target.write(total)


def _softmax(code: Code, scores: Value, size: Value, parts: Value, query: Value) -> Value:
    """Turn scores into weights, and return what each query's must be multiplied by."""
    own, unseen = (parts + query * 4).read("i32", LANES), code.constant(_UNSEEN, "f32", LANES)
    peak = [unseen]
    for key in code.carry(size, 1, peak):
        seen = own.mask("==", (parts + key * 4).read("i32").spread(LANES))
        bits = (scores + key * VECTOR).read("i32", LANES)
        kept = (bits & seen) | (unseen.to("bitcast", "i32") & (seen ^ -1))
        (scores + key * VECTOR).write(kept)
        peak[0] = larger(peak[0], kept.to("bitcast", "f32"))
    total = [code.constant(0, "f32", LANES)]
    for offset in code.carry(size * VECTOR, VECTOR, total):
        weight = vectors.exp2(read(scores + offset) - peak[0])
        (scores + offset).write(weight)
        total[0] += weight
    return vectors.divide(vectors.floats(unseen, 1), total[0])


def _mix(
    code: Code, weights: Value, values: Value, size: Value, head: Value
) -> Iterator[tuple[Value, int, Value]]:
    """(offset, row, weighted sum). The last row comes first, so a real one overwrites a spare."""
    tile = [(row, vector) for row in range(_MIXED_ROWS) for vector in range(_MIXED_VECTORS)][::-1]
    for start in code.range(head, _MIXED_VECTORS * VECTOR):
        sums = [code.constant(0, "f32", LANES)] * len(tile)
        for key in code.carry(size, 1, sums):
            held = [read(at) for at in offsets(values + start + key * head, _MIXED_VECTORS)]
            weight = [broadcast(weights + key * VECTOR + row * 4) for row in range(_MIXED_ROWS)]
            for place, (row, vector) in enumerate(tile):
                sums[place] = fma(weight[row], held[vector], sums[place])
        for (row, vector), total in zip(tile, sums, strict=True):
            yield start + vector * VECTOR, row, total


def _as_float(bits: Value) -> Value:
    return bits.to("trunc", "i32").to("bitcast", "f32").spread(LANES)
