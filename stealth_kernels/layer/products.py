"""Matrix products in int8, by the quickest exact means that this CPU has."""

import functools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_kernels import compiled
from stealth_kernels.layer import definition, threads
from stealth_kernels.layer.definition import BLOCK, CHUNK, LARGEST

INTEGERS, TILES = "stealth_kernels.layer.integers", "stealth_kernels.layer.tiles"
PANEL = 16
"""Columns of a product that are made together."""
BAND = 96
"""Rows that stay in the cache while all the weights pass by."""
_TOTALS = 384  # bytes of a tile's sums
_CPU = torch.device("cpu")


@dataclass(frozen=True, repr=False)
class Int8Rows:
    integers: Tensor
    """`[rows, in]`, with `in` rounded up to `BLOCK`."""
    scales: Tensor

    @classmethod
    def of(cls, rows: Tensor, factors: Tensor | None = None) -> "Int8Rows":
        """`factors` are those of the weights that they will meet."""
        own = F.pad(rows.float(), (0, -rows.shape[1] % BLOCK)).contiguous()
        factors = torch.ones(own.shape[1]) if factors is None else factors
        if factors.shape != own.shape[1:]:
            raise ValueError(f"These weights take rows of {len(factors)}.")
        if compiled.obstacle(INTEGERS, rows.device):
            return cls(*definition.quantise(own * factors))
        (count, width), integers = own.shape, torch.empty_like(own, dtype=torch.int8)
        scales = own.new_empty(count)
        results = torch.empty_like(own), factors, integers, scales
        compiled.call(INTEGERS, "quantise", own, 4 * width, *results, 0, count)
        return cls(integers, scales)


@dataclass(frozen=True, repr=False)
class Int8Weights:
    integers: Tensor
    """Laid out for `multiply`."""
    scales: Tensor
    """`[out]`, rounded up to a `PANEL`."""
    factors: Tensor
    """`[in]` what the rows are multiplied by, and these weights were divided by."""
    shape: tuple[int, int]
    """In, rounded up to `BLOCK`, and out."""

    @classmethod
    def of(cls, weight: Tensor, factors: Tensor | None = None) -> "Int8Weights":
        """From `nn.Linear`'s `[out, in]`."""
        factors = torch.ones(weight.shape[1]) if factors is None else factors
        padded = F.pad(weight.detach().float() / factors, (0, 0, 0, -len(weight) % PANEL))
        integers, scales = definition.quantise_weights(padded)
        shape = integers.shape[1], len(weight)
        factors = F.pad(factors, (0, shape[0] - len(factors)))
        if has_vnni():
            integers = integers.T.contiguous()
        else:
            integers = _in_panels(integers) if has_int8_products() else integers.T.float()
        return cls(integers, scales, factors, shape)


def multiply(integers: Tensor, weights: Int8Weights) -> Tensor:
    """int8 `[rows, in]` -> int32 `[rows, out]`, with `out` rounded up to a `PANEL`."""
    (count, width), columns = integers.shape, len(weights.scales)
    if integers.dtype != torch.int8 or width != weights.shape[0] or not integers.is_contiguous():
        raise ValueError(f"These weights take contiguous int8 rows of {weights.shape[0]}.")
    if weights.integers.is_floating_point():  # float32 too adds integers exactly, up to 2**24
        return (integers.float() @ weights.integers).int()
    if weights.integers.ndim == 2:
        return torch._int_mm(integers, weights.integers)
    sums, room = integers.new_empty(count, columns, dtype=torch.int32), _TOTALS + BAND * width
    shares = [(*rows, n * room) for n, rows in enumerate(threads.even_shares(integers))]
    arguments = (integers, width, weights.integers, columns, sums)
    threads.run(TILES, "multiply", (*arguments, integers.new_empty(len(shares) * room)), shares)
    return sums


def linear(rows: Int8Rows, weights: Int8Weights, bias: Tensor | None = None) -> Tensor:
    """-> float32 `[rows, out]`"""
    sums, out = multiply(rows.integers, weights), weights.shape[1]
    if compiled.obstacle(INTEGERS, sums.device):
        product = sums * (weights.scales * rows.scales[:, None])
    else:
        factors = (rows.scales, weights.scales, torch.zeros_like(weights.scales))
        arguments = (sums, *factors, 4 * sums.shape[1])
        threads.run(INTEGERS, "rescale", arguments, threads.even_shares(sums))
        product = sums.view(torch.float32)
    return product[:, :out] if bias is None else product[:, :out] + bias


def has_int8_products() -> bool:
    """Whether int8 is multiplied quickly here."""
    return has_vnni() or not compiled.obstacle(TILES, _CPU)


@functools.cache
def has_vnni() -> bool:
    """Whether torch multiplies int8 quickly and exactly here.

    Without AVX-512 VNNI it falls back on a plain loop. If oneDNN has been told to leave VNNI
    unused, it adds pairs of products in 16 bits, which overflow; extreme values show that.
    """
    if not (torch.cpu.get_capabilities().get("avx512_vnni") and torch.backends.mkldnn.enabled):
        return False
    extreme = torch.full((BLOCK, BLOCK), LARGEST, dtype=torch.int8, device=_CPU)
    return bool((torch._int_mm(extreme, extreme) == BLOCK * LARGEST**2).all())


def _in_panels(integers: Tensor) -> Tensor:
    """`[out, in]` -> `[panels, chunks, 1 + steps, PANEL, 4 channels]`.

    Each chunk begins with the 16-bit sums that cancel the 128 which is added to every row.
    """
    steps = integers.view(-1, PANEL, integers.shape[1] // CHUNK, CHUNK // 4, 4).permute(
        0, 2, 3, 1, 4
    )
    totals = steps.sum(2, keepdim=True, dtype=torch.int16)
    starts = (totals[..., ::2] + totals[..., 1::2]) * -128
    return torch.cat([starts.contiguous().view(torch.int8), steps], 2).contiguous()
