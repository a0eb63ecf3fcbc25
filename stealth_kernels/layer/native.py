"""One pass through post-norm layers on a CPU, with compiled loops between the matrix products."""

import math
import struct
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_kernels import compiled
from stealth_kernels.layer.definition import BLOCK, Int8Weights, multiply

FLOATS, INTEGERS = "stealth_kernels.layer.floats", "stealth_kernels.layer.integers"
_LANES = 8


def obstacle(width: int, heads: int, feedforward: int, *, int8: bool) -> str | None:
    """Why the loops cannot run a layer of this shape, or None if they can."""
    if width % 32 or width // heads % 16 or (int8 and (width % BLOCK or feedforward % BLOCK)):
        return "the layer's widths do not divide into whole vectors"
    return compiled.obstacle(INTEGERS if int8 else FLOATS, torch.device("cpu"))


class FloatPass:
    """Holds the rows that flow through the layers, and changes them in place."""

    def __init__(
        self, hidden: Tensor, heads: int, groups: Sequence[tuple[int, int]], parts: Tensor | None
    ) -> None:
        """Rows past the last window are allowed, and come to nothing of use.

        Args:
            hidden: `[rows, width]` float32, secret.
            groups: (windows, size) for each run of equal windows, which lie end to end.
            parts: `[rows in windows]` integers, secret. A row attends to those of its window that
                have the same number.
        """
        spans, end = [], 0
        for windows, size in groups:
            spans.append((end, end := end + windows * size, size))
        count, width = _checked(hidden, hidden.shape).shape
        if end > count or (parts is not None and parts.shape != (end,)):
            raise ValueError(f"The windows take {end} rows, which `hidden` or `parts` lacks.")
        self.hidden, self._spans = hidden, spans
        self._count, self._width = count, width
        self._mixed = torch.zeros_like(hidden)
        head, longest = width // heads, max(size for _, size in groups) + _LANES
        self._attention = (
            4 * width,
            4 * head,
            _bits(math.log2(math.e) / math.sqrt(head)),
            torch.zeros(end + _LANES, dtype=torch.int32)
            if parts is None
            else F.pad(parts.to(torch.int32), (0, _LANES)),
            hidden.new_zeros(longest * (2 * head + _LANES) + head * _LANES),
            self._mixed,
        )

    def attend(self, qkv: Tensor) -> Tensor:
        """`[rows, 3 * width]` -> `[rows, width]`, which the next call overwrites."""
        qkv = _checked(qkv, (self._count, 3 * self._width))
        for span in self._spans:
            compiled.call(FLOATS, "attend_floats", qkv, *self._attention, *span)
        return self._mixed

    def add_norm(self, product: Tensor, norm: nn.LayerNorm) -> None:
        """`hidden = norm(hidden + product)`"""
        product = _checked(product, self.hidden.shape)
        compiled.call(FLOATS, "add_norm_floats", product, *self._norm(norm))

    def _norm(self, norm: nn.LayerNorm) -> tuple[Tensor | int, ...]:
        affine = (_checked(part, (self._width,)) for part in (norm.weight, norm.bias))
        return self._count, 4 * self._width, self.hidden, *affine, _bits(norm.eps)


Int8Linear = tuple[Int8Weights, Tensor]
"""Weights and bias."""


class Int8Pass(FloatPass):
    """Each step multiplies the rows that the step before it left quantised."""

    def __init__(
        self, hidden: Tensor, heads: int, groups: Sequence[tuple[int, int]], parts: Tensor | None
    ) -> None:
        super().__init__(hidden, heads, groups, parts)
        self._narrow = self._integers = torch.empty_like(hidden, dtype=torch.int8)
        self._scales = hidden.new_empty(len(hidden))
        self._quantise(hidden.clone())

    def linear_attend(self, qkv: Int8Linear) -> None:
        product = self._product(qkv, 3 * self._width)
        for span in self._spans:
            compiled.call(INTEGERS, "attend", *product, *self._attention, *span)
        self._quantise(self._mixed)

    def linear_add_norm(self, linear: Int8Linear, norm: nn.LayerNorm) -> None:
        product = self._product(linear, self._width)
        compiled.call(INTEGERS, "add_norm", *product, *self._norm(norm), self._narrow, self._scales)
        self._integers = self._narrow

    def linear_gelu(self, linear: Int8Linear) -> None:
        width = len(linear[1])
        if width % BLOCK:
            raise ValueError(f"A width of {width} is not a multiple of {BLOCK}.")
        product = self._product(linear, width)
        self._integers = wide = self._narrow.new_empty(self._count, width)
        compiled.call(INTEGERS, "gelu", *product, self._count, 4 * width, wide, self._scales)

    def _product(self, linear: Int8Linear, width: int) -> tuple[Tensor, ...]:
        weights, bias = linear
        columns = _checked(weights.scales, (width,))
        return multiply(self._integers, weights), self._scales, columns, _checked(bias, (width,))

    def _quantise(self, rows: Tensor) -> None:
        size = (self._count, 4 * self._width)
        compiled.call(INTEGERS, "quantise", rows, *size, self._narrow, self._scales)
        self._integers = self._narrow


def _checked(floats: Tensor, shape: Sequence[int]) -> Tensor:
    if floats.dtype != torch.float32 or floats.shape != shape or not floats.is_contiguous():
        raise ValueError(f"The compiled layer takes contiguous float32 of shape {list(shape)}.")
    return floats


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little")
