"""The compiled loops of `PackedRows` and `best_entries`. Only sizes and labels are public."""

import operator
from collections.abc import Callable

from stealth_kernels.ir import Code, Value
from stealth_kernels.rank.definition import FLOOR, LANES, LAST_PLACE, SCALE

_VECTOR = 4 * LANES

_Combine = Callable[[Value, Value], Value]


def dots(code: Code, query: Value, words: Value, blocks: Value, dim: Value, out: Value) -> None:
    # One core reads memory faster from two places at once.
    half, size = blocks >> 1, dim * (2 * _VECTOR)
    for step in code.range(half):
        sums = [code.constant(0, "f32", LANES)] * 6
        for column in code.carry(dim, 1, sums):
            factor = (query + column * 4).read("f32").spread(LANES)
            for stream, block in enumerate((step, step + half)):
                at = words + block * size + column * (2 * _VECTOR)
                first, second = _ints(at), _ints(at + _VECTOR)
                third = ((first << 21) >> 11) | (second & 0x3FF)
                for n, number in enumerate((first >> 11, second >> 11, third), 3 * stream):
                    sums[n] = number.to("sitofp", "f32").intrinsic("fmuladd", factor, sums[n])
        for n, total in enumerate(sums):
            (out + ((step + half * (n // 3)) * 3 + n % 3) * _VECTOR).write(total)


def rank(
    code: Code,
    scores: Value,
    order: Value,
    count: Value,
    size: Value,
    labels: Value,
    depth: Value,
    tie: Value,
    work: Value,
    chosen: Value,
    rivals: Value,
) -> None:
    length = ((size + (LANES - 1)) & -LANES) * 4
    places, entries, answers = (labels + length * n for n in range(3))
    zero, nobody = (code.constant(number, "i32", LANES) for number in (0, -1))
    slack = tie.to("trunc", "i32").spread(LANES)

    for query in code.range(count):
        _fix(code, order + query * size * 4, size, work)
        taken, first = [nobody], chosen + query * depth * 12
        for turn in code.carry(depth, 1, taken):
            best = [zero]
            for at in code.carry(length, _VECTOR, best):
                live = _ints(work + at) & _ints(entries + at).mask("!=", taken[0])
                (work + at).write(live)
                best[0] = _most(best[0], live)
            level, lowest = _across(best[0], _most) - slack, [zero | LAST_PLACE]
            for at in code.carry(length, _VECTOR, lowest):
                barred = _ints(work + at).mask("<", level) & LAST_PLACE
                lowest[0] = _least(lowest[0], _ints(places + at) | barred)
            place, cells = _across(lowest[0], _least), [zero, zero, zero]
            for at in code.carry(length, _VECTOR, cells):
                wins = _ints(places + at).mask("==", place)
                for n, table in enumerate((work, entries, answers)):
                    cells[n] = cells[n] | (_ints(table + at) & wins)
            score, taken[0], answer = (_across(cell, operator.or_) for cell in cells)
            for n, value in enumerate((score, place, answer)):
                _write_first(first + turn * 12 + 4 * n, value)

        _fix(code, scores + query * size * 4, size, work)
        answer, best = (first + 8).read("i32").spread(LANES), [zero]
        for at in code.carry(length, _VECTOR, best):
            live = _ints(work + at) & _ints(entries + at).mask("!=", nobody)
            (work + at).write(live)
            best[0] = _most(best[0], live & _ints(answers + at).mask("!=", answer))
        rival, ahead = _across(best[0], _most), [zero]
        for at in code.carry(length, _VECTOR, ahead):
            ahead[0] = ahead[0] - _ints(work + at).mask(">", rival)
        _write_first(rivals + query * 8, rival)
        _write_first(rivals + query * 8 + 4, _across(ahead[0], operator.add))


LOOPS = (dots, rank)


def _fix(code: Code, scores: Value, size: Value, work: Value) -> None:
    whole = (size & -LANES) * 4
    for lanes, start, stop in (LANES, code.constant(0), whole), (1, whole, size * 4):
        for at in code.range(stop - start, 4 * lanes):
            scaled = (scores + start + at).read("f32", lanes) * code.constant(SCALE, "f32", lanes)
            (work + start + at).write(scaled.to("fptosi", "i32") + FLOOR * SCALE)


def _across(vector: Value, combine: _Combine) -> Value:
    """The combination of all lanes, in every lane."""
    for span in 4, 2, 1:
        vector = combine(vector, vector.shuffle([lane ^ span for lane in range(LANES)]))
    return vector


def _ints(address: Value) -> Value:
    return address.read("i32", LANES)


def _most(left: Value, right: Value) -> Value:
    return left.intrinsic("smax", right)


def _least(left: Value, right: Value) -> Value:
    return left.intrinsic("smin", right)


def _write_first(address: Value, vector: Value) -> None:
    address.write(vector.shuffle([0]))
