"""The loops for a layer in float32. `native` describes their arguments."""

from stealth_kernels.ir import Code, Value
from stealth_kernels.layer import steps


def attend_floats(
    code: Code,
    qkv: Value,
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
    own: Value,
) -> None:
    product = _plain(qkv, width * 3)
    steps.attend(
        code, product, width, head, scale, parts, reach, scratch + own, out, begin, end, size
    )


def add_norm_floats(
    code: Code,
    product: Value,
    width: Value,
    hidden: Value,
    weight: Value,
    bias: Value,
    eps: Value,
    begin: Value,
    end: Value,
) -> None:
    for row in steps.rows_of(code, begin, end):
        added = _plain(product, width)(row)
        steps.add_norm(code, added, hidden + row * width, width, weight, bias, eps)


LOOPS = (attend_floats, add_norm_floats)


def _plain(product: Value, width: Value) -> steps.Product:
    def row(number: Value) -> steps.Row:
        start = product + number * width
        return lambda offset: steps.read(start + offset)

    return row
