"""The compiled loops that run `networks`. `native` describes their arguments.

What lies at an address is secret, except for `stages`. A swap in memory is one byte, 0 or -1.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stealth_kernels.ir import Code, Value
from stealth_kernels.scan.loops import LANES

_VECTOR = 8 * LANES
_ROWS_AHEAD = 32  # a strip of a table is too sparse for the processor to read ahead in

_Network = tuple[Value, Value, Value]  # its size, the address of its stages, and their count


@functools.cache
def exchange_for(words: int) -> Callable[..., None]:
    """A loop for each length of key, so that the keys stay in registers."""

    def exchange(
        code: Code, items: Value, size: Value, stages: Value, count: Value, swaps: Value
    ) -> None:
        pairs, planes = size >> 1, [size * (8 * word) for word in reversed(range(words))]
        for stage in code.range(count):
            span, turn = (stages + stage * 16).load(), (stages + stage * 16 + 8).load()
            record, turns = swaps + stage * pairs, (turn >> 1).spread(LANES)
            for pair, first, pairing in _pairings(code, items, pairs, span):
                keys = [pairing.load(first + plane) for plane in planes]
                above = code.constant(0, lanes=LANES)
                for low, high in keys:
                    above = low.mask(">", high + above)
                numbers = pair.spread(LANES) + code.constant([*range(LANES)], lanes=LANES)
                swap = above ^ (numbers & turns).mask("!=", 0)
                for plane, (low, high) in zip(planes, keys, strict=True):
                    pairing.store(first + plane, *_swapped(low, high, swap))
                (record + pair).store(swap, bits=8)

    exchange.__name__ += str(words)
    return exchange


def steer(code: Code, items: Value, size: Value, stages: Value, count: Value, swaps: Value) -> None:
    pairs = size >> 1
    for stage in code.range(count):
        span = (stages + stage * 16).load()
        for pair, first, pairing in _pairings(code, items, pairs, span):
            (low, high), bit = pairing.load(first), span.spread(LANES)
            swap = (low & bit).mask("!=", 0) | (high.mask("!=", 0) & (high & bit).mask("==", 0))
            (swaps + stage * pairs + pair).store(swap, bits=8)
            pairing.store(first, *_swapped(low, high, swap))


def undo(
    code: Code, rows: Value, width: Value, size: Value, stages: Value, count: Value, swaps: Value
) -> None:
    pairs = size >> 1
    for narrow in code.cases(width, _VECTOR):
        if not narrow:
            _undo_rows(code, rows, width, (size, stages, count), swaps, pairs)
            continue
        for done in code.range(count):
            stage = count - done - 1
            span, record = (stages + stage * 16).load(), swaps + stage * pairs
            for pair, first, pairing in _pairings(code, rows, pairs, span):
                swap = (record + pair).load(LANES, bits=8)
                pairing.store(first, *_swapped(*pairing.load(first), swap))


def collect(
    code: Code,
    table: Value,
    length: Value,
    stride: Value,
    taken: Value,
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
                    for column in code.range(taken, _VECTOR):
                        offset = column.intrinsic("smin", taken - _VECTOR)
                        (source + offset + stride * _ROWS_AHEAD).prefetch()
                        (target + offset).store((source + offset).load(LANES))
        _undo_rows(code, block, width, network, swaps + (start >> 1), swaps_stride)
        blend(code, out, block, width, size, keep + start)


def blend(code: Code, out: Value, rows: Value, width: Value, size: Value, keep: Value) -> None:
    for row in code.range(size):
        mask = ((keep + row).load(bits=8) * -1).spread(LANES)
        source, target = rows + row * width, out + row * width
        for offset in code.range(width, _VECTOR):
            kept = (source + offset).load(LANES) & mask
            (target + offset).store((target + offset).load(LANES) | kept)


LOOPS = (steer, undo, collect, blend)


@dataclass(frozen=True)
class _Pairing:
    """Four pairs of words in two vectors. Pairs that are closer than a vector need shuffling."""

    apart: Value | int
    order: tuple[int, ...] = ()  # the lanes of the four lower words, and then of the higher

    def load(self, address: Value) -> tuple[Value, Value]:
        return _reordered(address.load(LANES), (address + self.apart).load(LANES), self.order)

    def store(self, address: Value, low: Value, high: Value) -> None:
        first, second = _reordered(low, high, tuple(map(self.order.index, sorted(self.order))))
        address.store(first)
        (address + self.apart).store(second)


def _swapped(low: Value, high: Value, mask: Value) -> tuple[Value, Value]:
    change = (low ^ high) & mask
    return low ^ change, high ^ change


def _reordered(first: Value, second: Value, order: tuple[int, ...]) -> tuple[Value, Value]:
    if not order:
        return first, second
    return first.shuffle(order[:LANES], second), first.shuffle(order[LANES:], second)


def _pairings(
    code: Code, items: Value, pairs: Value, span: Value
) -> Iterator[tuple[Value, Value, _Pairing]]:
    """For every four pairs of a stage: the first one's number and address, and how they lie."""
    for narrow in code.cases(span, LANES):
        if not narrow:
            for pair in code.range(pairs, LANES):
                yield pair, items + _lower_place(pair, span) * 8, _Pairing(span * 8)
            continue
        for adjacent in code.cases(span, 2):
            order = (0, 2, 4, 6, 1, 3, 5, 7) if adjacent else (0, 1, 4, 5, 2, 3, 6, 7)
            for pair in code.range(pairs, LANES):
                yield pair, items + pair * 16, _Pairing(_VECTOR, order)


def _lower_place(pair: Value, span: Value) -> Value:
    return pair + (pair & (span * -1))


def _undo_rows(
    code: Code, rows: Value, width: Value, network: _Network, swaps: Value, swaps_stride: Value
) -> None:
    """Two stages at a time, on four rows in registers. Neighbouring stages differ in span."""
    size, stages, count = network
    for done in code.range(count, 2):
        later = count - done - 1
        earlier, alone = (later - 1).intrinsic("smax", 0), (later - 1) >> 63
        first, second = (stages + later * 16).load(), (stages + earlier * 16).load()
        second ^= (second ^ ((first & 1) + 1)) & alone  # any other span, with no swaps
        spans = first.intrinsic("smin", second), first.intrinsic("smax", second)
        for quad in code.range(size >> 2):
            base = _lower_place(_lower_place(quad, spans[0]), spans[1])
            places = [base, base + first, base + second, base + first + second]
            masks = {}
            for low, high in (0, 1), (2, 3), (0, 2), (1, 3):
                stage, span = (later, first) if high == low + 1 else (earlier, second)
                pair = places[low] - ((places[low] >> 1) & (span * -1))
                mask = (swaps + stage * swaps_stride + pair).load(bits=8)
                masks[low, high] = (mask if span is first else mask & (alone ^ -1)).spread(LANES)
            starts = [rows + place * width for place in places]
            for offset in code.range(width, _VECTOR):
                words = [(start + offset).load(LANES) for start in starts]
                for (low, high), mask in masks.items():
                    words[low], words[high] = _swapped(words[low], words[high], mask)
                for start, word in zip(starts, words, strict=True):
                    (start + offset).store(word)
