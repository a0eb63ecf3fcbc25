"""One pass through post-norm layers on a CPU, with compiled loops between the matrix products."""

import math
import struct
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_kernels import compiled
from stealth_kernels.layer import threads
from stealth_kernels.layer.definition import BLOCK
from stealth_kernels.layer.products import INTEGERS, Int8Weights, multiply

FLOATS = "stealth_kernels.layer.floats"
_LANES = 8
_SHARE_ROWS = 32
_Product = tuple[Int8Weights, Tensor, Tensor]  # weights, their scales and the bias


def obstacle(width: int, heads: int, feedforward: int, *, int8: bool) -> str | None:
    """Why the loops cannot run a layer of this shape, or None if they can."""
    if width % 32 or width // heads % 16 or (int8 and (width % BLOCK or feedforward % BLOCK)):
        return "the layer's widths do not divide into whole vectors"
    if not int8 and torch.get_num_threads() > 2 and not threads.launcher():
        return "the loops would have one thread, where torch has many"
    return compiled.obstacle(INTEGERS if int8 else FLOATS, torch.device("cpu"))


class Windows:
    """Which rows attend to which, how threads share them, and the memory that attention uses."""

    def __init__(
        self,
        hidden: Tensor,
        heads: int,
        groups: Sequence[tuple[int, int]],
        parts: Tensor | None,
        reach: int | None = None,
    ) -> None:
        """Rows past the last window are allowed, and come to nothing of use.

        Args:
            hidden: `[rows, width]` float32, for its shape.
            groups: (windows, size) for each run of equal windows, which lie end to end.
            parts: `[rows in windows]` integers, secret. A row attends to those of its window that
                have the same number.
            reach: how far apart two rows of a part can lie, if that is less than a window.
        """
        count, width = self.shape = hidden.shape
        self._shared = threads.may_share(hidden)
        share, head = _SHARE_ROWS if self._shared else max(count, 1), width // heads
        self.rows = [(begin, min(begin + share, count)) for begin in range(0, count, share)]
        self.spans: list[tuple[int, int, int, int]] = []
        """First row, end row, window size, and where in the scratch memory to work."""
        end = scratch = 0
        for windows, size in groups:
            first, end, step = end, end + windows * size, size * -(-share // size)
            for begin in range(first, end, step):
                start = scratch if self._shared else 0
                self.spans.append((begin, min(begin + step, end), size, 4 * start))
                needed = (size + _LANES) * (2 * head + _LANES) + head * _LANES
                scratch = max(scratch, start + needed)
        if end > count or (parts is not None and parts.shape != (end,)):
            raise ValueError(f"The windows take {end} rows, which `hidden` or `parts` lacks.")
        self.mixed = hidden.new_zeros(self.shape, dtype=torch.float32)
        self.arguments = (
            4 * width,
            4 * head,
            _bits(math.log2(math.e) / math.sqrt(head)),
            hidden.new_zeros(end + _LANES, dtype=torch.int32)
            if parts is None
            else F.pad(parts.to(torch.int32), (0, _LANES)),
            count if reach is None else reach,
            self.mixed.new_zeros(scratch),
            self.mixed,
        )

    def run(
        self, loops: str, name: str, shares: Sequence[Sequence[int]], *arguments: Tensor | int
    ) -> None:
        threads.run(loops, name, arguments, shares, at_once=self._shared)


def attend(qkv: Tensor, windows: Windows) -> Tensor:
    """`[rows, 3 * width]` -> `[rows, width]`, which the next call overwrites."""
    count, width = windows.shape
    _check(qkv, count, 3 * width)
    windows.run(FLOATS, "attend_floats", windows.spans, qkv, *windows.arguments)
    return windows.mixed


def add_norm(hidden: Tensor, product: Tensor, norm: nn.LayerNorm, windows: Windows) -> None:
    """`hidden = norm(hidden + product)`, in place."""
    count, width = windows.shape
    rows = (_check(product, count, width), 4 * width, _check(hidden, count, width))
    windows.run(FLOATS, "add_norm_floats", windows.rows, *rows, *_affine(norm, width))


Int8Linear = tuple[Int8Weights, Tensor]
"""Weights and bias."""


class Int8Layer:
    """A layer's weights, checked once: for one message, checks cost as much as the loops."""

    def __init__(self, linears: Sequence[Int8Linear], norms: Sequence[nn.LayerNorm]) -> None:
        """`linears` are the projection to q, k and v, the one after attention, up and down."""
        self.width, self.feedforward = width, wide = linears[2][0].shape
        shapes = [(width, 3 * width), (width, width), (width, wide), (wide, width)]
        if [weights.shape for weights, _ in linears] != shapes or (width | wide) % BLOCK:
            raise ValueError("These are not the linear layers of one transformer layer.")
        self.qkv, self.attention_out, self.up, self.down = (
            (weights, _check(weights.scales, size), _check(bias, size).detach())
            for (weights, bias), (_, size) in zip(linears, shapes, strict=True)
        )
        self.attention_norm, self.feedforward_norm = (_affine(norm, width) for norm in norms)


def run_in_int8(hidden: Tensor, layers: Sequence[Int8Layer], windows: Windows) -> None:
    """Pass `hidden` `[rows, width]` through the layers, in place.

    Each loop reads one product, and leaves the rows for the next in int8.
    """
    (count, width), wide = windows.shape, layers[0].feedforward
    _check(hidden, count, width)
    if any((layer.width, layer.feedforward) != (width, wide) for layer in layers):
        raise ValueError(f"The layers are not all {width} wide.")
    narrow, widened = (hidden.new_empty(count, size, dtype=torch.int8) for size in (width, wide))
    scales = hidden.new_empty(count)

    def step(loop: str, rows: Tensor, linear: _Product, *rest: Tensor | int) -> None:
        shares = windows.spans if loop == "attend" else windows.rows
        sums = multiply(rows, linear[0])
        windows.run(INTEGERS, loop, shares, sums, scales, *linear[1:], *rest, scales)

    def into(linear: _Product) -> tuple[Tensor, Tensor]:
        return linear[0].factors, narrow

    residual = (4 * width, hidden)
    first = (hidden, 4 * width, windows.mixed, *into(layers[0].qkv), scales)
    windows.run(INTEGERS, "quantise", windows.rows, *first)
    for layer, after in zip(layers, [*layers[1:], layers[0]], strict=True):
        out, up, down = layer.attention_out, layer.up, layer.down
        step("attend", narrow, layer.qkv, *windows.arguments, *into(out))
        step("add_norm", narrow, out, *residual, *layer.attention_norm, *into(up))
        step("gelu", narrow, up, 4 * wide, down[0].factors, widened)
        step("add_norm", widened, down, *residual, *layer.feedforward_norm, *into(after.qkv))


def _affine(norm: nn.LayerNorm, width: int) -> tuple[Tensor, Tensor, int]:
    return _check(norm.weight, width).detach(), _check(norm.bias, width).detach(), _bits(norm.eps)


def _check(floats: Tensor, *shape: int) -> Tensor:
    if floats.dtype != torch.float32 or floats.shape != shape or not floats.is_contiguous():
        raise ValueError(f"The compiled layer takes contiguous float32 of shape {list(shape)}.")
    return floats


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little")
