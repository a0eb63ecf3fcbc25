"""The loop of `best_entries`. Each lane holds a query. Only sizes and labels are public."""

from stealth_kernels.ir import Code, Value
from stealth_kernels.rank.definition import AHEAD, FLOOR, LANES, SCALE

_VECTOR = 4 * LANES
_LABEL = 12  # bytes: a row's position, place and answer
_CELLS = 3 * _VECTOR  # an entry's score, place and answer
_AHEAD = AHEAD * _LABEL


def rank(
    code: Code,
    scores: Value,
    order: Value,
    stride: Value,
    rows: Value,
    ends: Value,
    entries: Value,
    crowd: Value,
    crowd_size: Value,
    depth: Value,
    tie: Value,
    out: Value,
) -> None:
    """`out` `[depth + 1, 3, LANES]` is zero. It takes the entries, and last the rival."""
    zero, slack = code.constant(0, "i32", LANES), tie.to("trunc", "i32").spread(LANES)

    def score(table: Value, label: Value) -> Value:
        floats = (table + label.load(bits=32) * stride).read("f32", LANES)
        return (floats * code.constant(SCALE, "f32", LANES)).to("fptosi", "i32") + FLOOR * SCALE

    # Beside the next row: the highest score, its answer, and the highest with another answer.
    state = [rows, zero, zero, zero]
    for entry in code.carry(entries, 1, state):
        first, end = state[0], rows + (ends + entry * 8).load() * _LABEL
        inner = [zero, zero, zero, *state[1:]]
        for at in code.carry(end - first, _LABEL, inner):
            label = first + at
            ((label + _AHEAD).load(bits=32) * stride + scores).prefetch()
            own = [score(order, label), _spread(label + 4), _spread(label + 8)]
            inner[:3], _ = _swapped(inner[:3], own, own[0].mask(">", inner[0] + slack))
            inner[3:] = _two_highest(inner[3:], score(scores, label), own[2])
        best = inner[:3]
        for turn in code.carry(depth * _CELLS, _CELLS, best):
            cells = [out + turn + n * _VECTOR for n in range(3)]
            held = [cell.read("i32", LANES) for cell in cells]
            bar = held[0] + (slack ^ held[1].mask(">", best[1]))  # a lower place wins a tie
            held, best[:] = _swapped(held, best, best[0].mask(">", bar))
            for cell, value in zip(cells, held, strict=True):
                cell.write(value)
        state[:] = [end, *inner[3:]]

    _, highest, answer, second = state
    is_own = answer.mask("==", (out + 2 * _VECTOR).read("i32", LANES))
    ([rival], _), ahead = _swapped([highest], [second], is_own), [zero]
    for at in code.carry(crowd_size * 4, 4, ahead):
        ahead[0] -= score(scores, crowd + at).mask(">", rival)
    (out + depth * _CELLS).write(rival)
    (out + depth * _CELLS + _VECTOR).write(ahead[0])


LOOPS = (rank,)


def _two_highest(state: list[Value], score: Value, answer: Value) -> list[Value]:
    highest, its_answer, second = state
    lower = highest.intrinsic("smin", score) & answer.mask("!=", its_answer)
    [its_answer], _ = _swapped([its_answer], [answer], score.mask(">", highest))
    return [highest.intrinsic("smax", score), its_answer, second.intrinsic("smax", lower)]


def _spread(address: Value) -> Value:
    return address.read("i32").spread(LANES)


def _swapped(one: list[Value], other: list[Value], mask: Value) -> tuple[list[Value], list[Value]]:
    changes = [(left ^ right) & mask for left, right in zip(one, other, strict=True)]
    left, right = ([v ^ c for v, c in zip(side, changes, strict=True)] for side in (one, other))
    return left, right
