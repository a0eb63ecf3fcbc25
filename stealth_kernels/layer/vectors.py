"""Arithmetic on vectors of floats, for `loops`. None of it branches, or reads a table."""

from collections.abc import Callable, Sequence

from stealth_kernels.ir import Value

LANES = 8
VECTOR = 4 * LANES  # in bytes

_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float's low bits
# Minimax fits, highest power first: 2**x on [-1/2, 1/2] to 8e-8 of its value, and the fourth root
# of the normal distribution's tail on [0, `_GELU_REACH`], which gives GELU to 2e-4.
_EXP2 = (0.0013276474, 0.00967554838, 0.0555071333, 0.240221196, 0.693146967, 1.00000007)
_TAIL_ROOT = (-0.0011300211, 0.019837484, -0.068535755, -0.15873001, 0.83954735)
_GELU_REACH = 4.25
_LEAST_EXPONENT = -60  # smaller powers are zero, so that no product with one is a slow subnormal


def floats(like: Value, number: float) -> Value:
    return like.code.constant(number, "f32", like.lanes)


def broadcast(address: Value) -> Value:
    return address.read("f32").spread(LANES)


def first_lane(vector: Value) -> Value:
    builder = vector.code.builder
    return Value(vector.code, builder.extract_element(vector.raw, vector.code.constant(0).raw))


def fma(left: Value, right: Value, addend: Value) -> Value:
    return left.intrinsic("fmuladd", right, addend)


def divide(left: Value, right: Value) -> Value:
    return Value(left.code, left.code.builder.fdiv(left.raw, right.raw))


def larger(left: Value, right: Value) -> Value:
    return _where(left, ">", right, left, right)


def smaller(left: Value, right: Value) -> Value:
    return _where(left, "<", right, left, right)


def across(combine: Callable[[Value, Value], Value], vectors: Sequence[Value]) -> Value:
    """All lanes of all the vectors combined, in every lane."""
    total = fold(combine, vectors)
    for span in 4, 2, 1:
        total = combine(total, total.shuffle([lane ^ span for lane in range(LANES)]))
    return total


def fold(combine: Callable[[Value, Value], Value], vectors: Sequence[Value]) -> Value:
    """As a tree, whose branches run at the same time."""
    half = len(vectors) // 2
    if not half:
        return vectors[0]
    return combine(fold(combine, vectors[:half]), fold(combine, vectors[half:]))


def rounded(values: Value, factor: Value) -> Value:
    """int32 lanes whose low bits are the integers nearest to `values * factor`."""
    return fma(values, factor, floats(values, _ROUNDER)).to("bitcast", "i32")


def exp2(power: Value) -> Value:
    """For powers that are not positive."""
    shifted = power + floats(power, _ROUNDER)
    fraction = _polynomial(_EXP2, power - (shifted - floats(power, _ROUNDER)))
    bits = fraction.to("bitcast", "i32") + (shifted.to("bitcast", "i32") << 23)
    least, zero = floats(power, _LEAST_EXPONENT), floats(power, 0)
    return _where(power, "<", least, zero, bits.to("bitcast", "f32"))


def gelu(values: Value) -> Value:
    """`max(x, 0) - |x| P(Z > |x|)`"""
    size = smaller(values.intrinsic("fabs"), floats(values, _GELU_REACH))
    root = _polynomial(_TAIL_ROOT, size)
    square = root * root
    negated = Value(values.code, values.code.builder.fneg(size.raw))
    return fma(negated, square * square, larger(values, floats(values, 0)))


def hadamard(vectors: Sequence[Value]) -> list[Value]:
    """`definition.mix` of one block."""
    mixed = list(vectors)
    for span in 1, 2, 4:
        mixed = [
            mixed[place ^ span] - mixed[place]
            if place & span
            else mixed[place] + mixed[place ^ span]
            for place in range(LANES)
        ]
    signs = vectors[0].code.constant([-1 if lane & 2 else 1 for lane in range(LANES)], "f32", LANES)
    return [fma(own, signs, own.shuffle([lane ^ 2 for lane in range(LANES)])) for own in mixed]


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """An 8 by 8 matrix, by swapping the off-diagonal blocks of each size."""
    rows = list(vectors)
    for span in 1, 2, 4:
        for low in (place for place in range(LANES) if not place & span):
            upper = [LANES + lane - span if lane & span else lane for lane in range(LANES)]
            pair = rows[low], rows[low + span]
            rows[low] = pair[0].shuffle(upper, pair[1])
            rows[low + span] = pair[0].shuffle([lane + span for lane in upper], pair[1])
    return rows


def _polynomial(coefficients: Sequence[float], at: Value) -> Value:
    total = floats(at, coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, at, floats(at, coefficient))
    return total


def _where(left: Value, comparison: str, right: Value, holds: Value, fails: Value) -> Value:
    assert left.lanes > 1, "a compiler may branch on a scalar comparison"
    builder = left.code.builder
    condition = builder.fcmp_ordered(comparison, left.raw, right.raw)
    return Value(left.code, builder.select(condition, holds.raw, fails.raw))
