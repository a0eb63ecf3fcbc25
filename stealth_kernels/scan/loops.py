"""The compiled scan's inner loops. `native` describes their arguments.

Sizes and addresses are public; what lies at an address is secret, except for `stages`. Secrets
only ever pass through arithmetic and masks. A mask in memory is one byte, 0 or -1.
"""

from collections.abc import Iterator

from stealth_kernels.ir import Code, Value

LANES = 4
_VECTOR = 8 * LANES
_UNROLL = 2  # vectors of a row that are handled in one round
_INFINITY = 0x7FF << 52  # the bits of that float64

_Network = tuple[Value, Value, Value]  # its size, the address of its stages, and their count


def exchange(
    code: Code, items: Value, words: Value, size: Value, stages: Value, count: Value, swaps: Value
) -> None:
    stride, pairs = size * 8, size >> 1
    for stage in code.range(count):
        span, turn = (stages + stage * 16).load(), (stages + stage * 16 + 8).load()
        record, apart = swaps + stage * pairs, span * 8
        for narrow in code.cases(span, LANES):
            lanes = 1 if narrow else LANES
            for pair in code.range(pairs, lanes):
                place = _lower_place(pair, span)
                first = items + place * 8
                last = first + (words - 1) * stride
                borrow = [code.constant(0).spread(lanes)]
                for back in code.carry(words * stride, stride, borrow):
                    low = last - back
                    borrow[0] = ((low + apart).load(lanes) - low.load(lanes) + borrow[0]).sign()
                swap = borrow[0] ^ (((place & turn) * -1) >> 63).spread(lanes)
                (record + pair).store(swap, bits=8)
                for offset in code.range(words * stride, stride):
                    _swap(first + offset, first + offset + apart, swap, lanes)


def undo(
    code: Code, rows: Value, width: Value, size: Value, stages: Value, count: Value, swaps: Value
) -> None:
    network = (size, stages, count)
    for narrow in code.cases(width, _VECTOR):
        for low, high, swap in _recorded(code, rows, width, network, swaps, size >> 1):
            if narrow:
                _swap(low, high, swap, 1)
            else:
                _swap_rows(code, low, high, width, swap)


def collect(
    code: Code,
    table: Value,
    length: Value,
    stride: Value,
    width: Value,
    size: Value,
    stages: Value,
    count: Value,
    swaps: Value,
    swaps_stride: Value,
    keep: Value,
    block: Value,
    out: Value,
) -> None:
    network = (size, stages, count)
    for start in code.range(length, size):
        for row in code.range(size):
            for in_table in code.cases(start + row, length):
                if in_table:
                    source, target = table + (start + row) * stride, block + row * width
                    for offset in _columns(code, width):
                        (target + offset).store((source + offset).load(LANES))
        own = swaps + (start >> 1)
        for low, high, swap in _recorded(code, block, width, network, own, swaps_stride):
            _swap_rows(code, low, high, width, swap)
        blend(code, out, block, width, size, keep + start)


def blend(code: Code, out: Value, rows: Value, width: Value, size: Value, keep: Value) -> None:
    for row in code.range(size):
        mask = (keep + row).load(bits=8).spread(LANES)
        source, target = rows + row * width, out + row * width
        for offset in _columns(code, width):
            kept = (source + offset).load(LANES) & mask
            (target + offset).store((target + offset).load(LANES) | kept)


def walk(code: Code, starts: Value, strides: Value, size: Value, landings: Value) -> None:
    state = [code.constant(0)]  # places left until the next landing; negative once a walk has ended
    for place in code.carry(size, 1, state):
        left = state[0] & ((starts + place).load(bits=8) ^ -1)
        landed = ((left - 1) & (left ^ -1)).sign()
        (landings + place).store(landed & 1, bits=8)
        state[0] = left + ((strides + place * 8).load() & landed) - 1


def viterbi(
    code: Code, starts: Value, costs: Value, size: Value, reach: Value, totals: Value, out: Value
) -> None:
    # Floats that are not negative are ordered as their bits are.
    for place in code.range(size):
        latest, row = totals + (place + reach - 1) * 8, costs + place * reach * 8
        latest.store(latest.load() & ((starts + place).load(bits=8) ^ -1))
        best = [code.constant(_INFINITY), code.constant(0)]  # a cost, and its step less one
        for back in code.carry(reach, 1, best):
            path = (latest - back * 8).load().add_as_floats((row + back * 8).load())
            dearer = (best[0] - path).sign()
            best[:] = [path ^ ((path ^ best[0]) & dearer), back ^ ((back ^ best[1]) & dearer)]
        (latest + 8).store(best[0])
        (out + place * 8).store(best[1] + 1)


LOOPS = (exchange, undo, collect, blend, walk, viterbi)


def _lower_place(pair: Value, span: Value) -> Value:
    return pair + (pair & (span * -1))


def _recorded(
    code: Code, rows: Value, width: Value, network: _Network, swaps: Value, swaps_stride: Value
) -> Iterator[tuple[Value, Value, Value]]:
    """Both rows of every pair, and whether they were swapped, last stage first."""
    size, stages, count = network
    for done in code.range(count):
        stage = count - done - 1
        span, record = (stages + stage * 16).load(), swaps + stage * swaps_stride
        for pair in code.range(size >> 1):
            low = rows + _lower_place(pair, span) * width
            yield low, low + span * width, (record + pair).load(bits=8)


def _columns(code: Code, width: Value) -> Iterator[Value]:
    for offset in code.range(width, _VECTOR * _UNROLL):
        yield from (offset + _VECTOR * vector for vector in range(_UNROLL))


def _swap_rows(code: Code, low: Value, high: Value, width: Value, swap: Value) -> None:
    mask = swap.spread(LANES)
    for offset in _columns(code, width):
        _swap(low + offset, high + offset, mask, LANES)


def _swap(low: Value, high: Value, mask: Value, lanes: int) -> None:
    first, second = low.load(lanes), high.load(lanes)
    change = (first ^ second) & mask
    low.store(first ^ change)
    high.store(second ^ change)
