"""A linear layer in int8, in plain torch.

Each row of inputs and each row of weights has a scale of its own, and integer sums are exact, so
no row of the result depends on another. Nothing is calibrated.
"""

import functools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 64
"""Channels that are mixed together, as 8 vectors of 8."""
LARGEST = 127
LEAST_PEAK = 1e-20  # stands in for the peak of a row of zeros


@dataclass(frozen=True)
class Int8Weights:
    integers: Tensor
    """`[in, out]`, with `in` rounded up to `BLOCK`. In float32 where that is multiplied faster."""
    scales: Tensor
    """`[out]`"""

    @classmethod
    def of(cls, weight: Tensor) -> "Int8Weights":
        """From `nn.Linear`'s `[out, in]`."""
        integers, scales = quantise(weight.detach().float())
        integers = integers if has_int8_products() else integers.float()
        return cls(integers.T.contiguous(), scales / 8)  # mixing both sides multiplies by 8


def mix(rows: Tensor) -> Tensor:
    """`[rows, width]` through a Hadamard matrix of order 8, which keeps products up to a factor.

    A transformer's rows have a few channels far larger than the rest, which would set the scale.
    Spreading each over eight cuts the error of `clinical`'s embeddings to about a quarter.
    """
    blocks = F.pad(rows, (0, -rows.shape[1] % BLOCK))
    for span in 8, 16, 32:
        low, high = blocks.unflatten(1, (-1, 2, span)).unbind(2)
        blocks = torch.stack([low + high, low - high], 2).flatten(1)
    return blocks


def quantise(rows: Tensor) -> tuple[Tensor, Tensor]:
    """`[rows, width]` -> the mixed rows in int8, and `[rows]` the value of one step in each."""
    mixed = mix(rows)
    scales = mixed.abs().amax(1).clamp(min=LEAST_PEAK) * (1 / LARGEST)
    return (mixed / scales[:, None]).round().to(torch.int8), scales


def multiply(integers: Tensor, weights: Int8Weights) -> Tensor:
    """int8 `[rows, in]` -> int32 `[rows, out]`. float32 too adds integers exactly, up to 2**24."""
    if weights.integers.dtype == torch.int8:
        return torch._int_mm(integers, weights.integers)
    return (integers.float() @ weights.integers).int()


def linear(rows: Tensor, weights: Int8Weights, bias: Tensor | None) -> Tensor:
    integers, scales = quantise(rows)
    product = multiply(integers, weights) * (weights.scales * scales[:, None])
    return product if bias is None else product + bias


@functools.cache
def has_int8_products() -> bool:
    """Whether torch multiplies int8 quickly and exactly here.

    Without AVX-512 VNNI it falls back on a plain loop. If oneDNN has been told to leave VNNI
    unused, it adds pairs of products in 16 bits, which overflow; extreme values show that.
    """
    if not (torch.cpu.get_capabilities().get("avx512_vnni") and torch.backends.mkldnn.enabled):
        return False
    extreme = torch.full((BLOCK, BLOCK), LARGEST, dtype=torch.int8, device="cpu")
    return bool((multiply(extreme, Int8Weights(extreme, extreme)) == BLOCK * LARGEST**2).all())
