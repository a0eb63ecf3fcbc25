"""The scan on a GPU, which has the arithmetic to compare everything with everything.

Every address and every mask of a load or a store comes from program ids and sizes alone.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from stealth_kernels import runtime

# Timed on an H200 (scripts/tune_kernels.py). None spills on sm_80 or sm_90.
_SEARCH_TILE: dict[str, Any] = {"QUERIES": 128, "KEYS": 16, "SHARE": 1024, "num_warps": 4}
_FETCH_TILE: dict[str, Any] = {"IDS": 256, "ROWS": 64, "BYTES": 128, "num_warps": 8}
_WALKERS = 128


@triton.jit(do_not_specialize=["size", "count"])
def sum_steps_kernel(
    keys: tl.tensor,
    steps: tl.tensor,
    queries: tl.tensor,
    sums: tl.tensor,
    size: tl.tensor,
    count: tl.tensor,
    WORDS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    SHARE: tl.constexpr,
) -> None:
    """Write `sums` [shares, count]. Sharing out the keys keeps the GPU busy on one short text."""
    shares = (size + SHARE - 1) // SHARE
    share = tl.program_id(0) % shares
    asked = (tl.program_id(0) // shares).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    total = tl.full([QUERIES, KEYS], 0, tl.int32)
    for start in range(0, SHARE, KEYS):
        held = share.to(tl.int64) * SHARE + start + tl.arange(0, KEYS)
        borrow = tl.full([QUERIES, KEYS], 0, tl.int64)
        for word in tl.static_range(WORDS - 1, -1, -1):
            query = tl.load(queries + word * count + asked, asked < count, 0)
            key = tl.load(keys + word * size + held, held < size, 0)
            borrow = (query[:, None] - key[None, :] + borrow) >> 63
        step = tl.load(steps + held, held < size, 0).to(tl.int32)
        total += step[None, :] & ~borrow.to(tl.int32)
    tl.store(sums + share.to(tl.int64) * count + asked, tl.sum(total, 1), asked < count)


@triton.jit(do_not_specialize=["count", "longest"])
def walk_kernel(
    starts: tl.tensor,
    strides: tl.tensor,
    landings: tl.tensor,
    count: tl.tensor,
    longest: tl.tensor,
    WALKERS: tl.constexpr,
) -> None:
    """Each thread marks `longest` places, after a run-up through as many before them."""
    first = (tl.program_id(0).to(tl.int64) * WALKERS + tl.arange(0, WALKERS)) * longest
    left = tl.full([WALKERS], 0, tl.int32)
    for step in range(-longest, longest):
        places = first + step
        inside = (places >= 0) & (places < count)
        left *= 1 - tl.load(starts + places, inside, 1).to(tl.int32)
        landed = (left == 0).to(tl.int32)
        tl.store(landings + places, landed.to(tl.int8), inside & (step >= 0))
        left += landed * tl.load(strides + places, inside, 0).to(tl.int32) - 1


@triton.jit(do_not_specialize=["count"])
def fetch_kernel(
    table: tl.tensor,
    ids: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    count: tl.tensor,
    IDS: tl.constexpr,
    ROWS: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    """A one-hot product over the table's bytes: exact for any dtype, and on tensor cores."""
    tiles = (width + BYTES - 1) // BYTES
    asked = (tl.program_id(0) // tiles).to(tl.int64) * IDS + tl.arange(0, IDS)
    columns = (tl.program_id(0) % tiles * BYTES + tl.arange(0, BYTES))[None, :]
    wanted = tl.load(ids + asked, asked < count, 0).to(tl.int32)
    total = tl.full([IDS, BYTES], 0, tl.int32)
    for start in range(0, size, ROWS):
        rows = start + tl.arange(0, ROWS)
        present = (rows[:, None] < size) & (columns < width)
        block = tl.load(table + rows.to(tl.int64)[:, None] * width + columns, present, 0)
        one_hot = (wanted[:, None] == rows[None, :]).to(tl.int8)
        total = tl.dot(one_hot, block, total, out_dtype=tl.int32)
    present = (asked[:, None] < count) & (columns < width)
    tl.store(out + asked[:, None] * width + columns, total.to(tl.int8), present)


def sum_steps(keys: Tensor, steps: Tensor, queries: Tensor) -> Tensor:
    (words, size), count = keys.shape, queries.shape[1]
    sums = steps.new_empty(runtime.ceil_div(size, _SEARCH_TILE["SHARE"]), count, dtype=torch.int32)
    programs = len(sums) * runtime.ceil_div(count, _SEARCH_TILE["QUERIES"])
    tensors = (keys.contiguous(), steps.contiguous(), queries.contiguous(), sums)
    runtime.launch(sum_steps_kernel, programs, *tensors, size, count, words, **_SEARCH_TILE)
    return sums.sum(0)


def walk(starts: Tensor, strides: Tensor, longest: int) -> Tensor:
    landings = starts.new_empty(len(starts), dtype=torch.int8)
    programs = runtime.ceil_div(len(starts), _WALKERS * longest)
    tensors = (starts.to(torch.int8), strides.contiguous(), landings)
    runtime.launch(walk_kernel, programs, *tensors, len(starts), longest, _WALKERS)
    return landings.view(torch.bool)


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    octets = table.contiguous().view(torch.int8)
    size, width = octets.shape
    out = octets.new_empty(len(ids), width)
    tiles = runtime.ceil_div(width, _FETCH_TILE["BYTES"])
    programs = tiles * runtime.ceil_div(len(ids), _FETCH_TILE["IDS"])
    tensors = (octets, ids.contiguous(), out)
    runtime.launch(fetch_kernel, programs, *tensors, size, width, len(ids), **_FETCH_TILE)
    return out.view(table.dtype)
