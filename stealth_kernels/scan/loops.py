"""The compiled scan's loops over positions. `native` describes their arguments.

Sizes and addresses are public, and what lies at an address is secret. Secrets only ever pass
through arithmetic and masks. A flag in memory is one byte, 0 or 1.
"""

from stealth_kernels.ir import Code, Value

LANES = 4
_VECTOR = 8 * LANES
_INFINITY = 0x7FF << 52  # the bits of that float64


def compare(
    code: Code,
    rows: Value,
    stride: Value,
    size: Value,
    words: Value,
    queries: Value,
    count: Value,
    out: Value,
) -> None:
    """Each query's sum of steps, in its own row `[words + 1, size]`. Rows are `stride` apart."""
    plane = size * 8
    for place in code.range(count):
        steps, query = rows + place * stride * 8 + words * plane, queries + place * 8
        total = [code.constant(0, lanes=LANES)]
        for offset in code.carry(plane, _VECTOR, total):
            borrow = [code.constant(0, lanes=LANES)]
            for back in code.carry(words, 1, borrow):
                word = (query + (words - back - 1) * count * 8).load().spread(LANES)
                key = (steps + offset - (back + 1) * plane).load(LANES)
                borrow[0] = key.mask(">", word + borrow[0])
            total[0] += (steps + offset).load(LANES) & (borrow[0] ^ -1)
        halves = total[0] + total[0].shuffle([2, 3, 0, 1])
        (out + place * 8).write((halves + halves.shuffle([1, 0, 3, 2])).shuffle([0]))


def compact(
    code: Code, values: Value, origins: Value, size: Value, bits: Value, room: Value, items: Value
) -> None:
    """`items` `[2, room]` is zero, and takes the values and how far each has to move."""
    gaps, zeros = items + room * 8, [code.constant(0)]
    for place in code.carry(size, 1, zeros):
        value = (values + place * 8).load()
        present = (value | value * -1).sign()
        before = zeros[0] & ((origins + place * 4).load(bits=32) - place).sign()
        (items + place * 8).store(value)
        (gaps + place * 8).store(before & present)
        zeros[0] = before + present + 1
    for bit in code.range(bits):
        step = code.constant(1) << bit
        for offset in code.range(size * 8, _VECTOR):
            own, other = offset, offset + step * 8
            stays = ((gaps + own).load(LANES) & step.spread(LANES)).mask("==", 0)
            comes = ((gaps + other).load(LANES) & step.spread(LANES)).mask("!=", 0)
            for row in items, gaps:
                kept, moved = (row + own).load(LANES) & stays, (row + other).load(LANES) & comes
                (row + own).store(kept | moved)


def walk(code: Code, starts: Value, strides: Value, size: Value, landings: Value) -> None:
    state = [code.constant(0)]  # places left until the next landing; negative once a walk has ended
    for place in code.carry(size, 1, state):
        left = state[0] & ((starts + place).load(bits=8) - 1)
        landed = ((left - 1) & (left ^ -1)).sign()
        (landings + place).store(landed & 1, bits=8)
        state[0] = left + ((strides + place * 8).load() & landed) - 1


def viterbi(
    code: Code, starts: Value, costs: Value, size: Value, reach: Value, totals: Value, out: Value
) -> None:
    # Floats that are not negative are ordered as their bits are.
    for place in code.range(size):
        latest, row = totals + (place + reach - 1) * 8, costs + place * reach * 8
        latest.store(latest.load() & ((starts + place).load(bits=8) - 1))
        best = [code.constant(_INFINITY), code.constant(0)]  # a cost, and its step less one
        for back in code.carry(reach, 1, best):
            path = (latest - back * 8).load().add_as_floats((row + back * 8).load())
            dearer = (best[0] - path).sign()
            best[:] = [path ^ ((path ^ best[0]) & dearer), back ^ ((back ^ best[1]) & dearer)]
        (latest + 8).store(best[0])
        (out + place * 8).store(best[1] + 1)


LOOPS = (compare, compact, walk, viterbi)
