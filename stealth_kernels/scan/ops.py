"""Tiles and launchers for the scan kernels. Nothing here has a gradient."""

from typing import Any

import torch
from torch import Tensor

from stealth_kernels import runtime
from stealth_kernels.scan.kernels import fetch_kernel, sum_steps_kernel, viterbi_kernel, walk_kernel
from stealth_kernels.scan.networks import power_of_two

# Timed on an H200 (scripts/measure/tune_kernels.py). None spills on sm_80 or sm_90.
_SEARCH_TILE: dict[str, Any] = {"QUERIES": 128, "KEYS": 16, "SHARE": 1024, "num_warps": 4}
_FETCH_TILE: dict[str, Any] = {"IDS": 256, "ROWS": 64, "BYTES": 128, "num_warps": 8}
_WALKERS = 128
_PATHS = 8  # not timed: with steps of up to 16 places, this is one cost for each thread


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


def viterbi(starts: Tensor, costs: Tensor, longest: int) -> Tensor:
    count, reach = costs.shape
    lengths = starts.new_empty(count, dtype=torch.int64)
    programs = runtime.ceil_div(count, _PATHS * longest)
    tensors = (starts.to(torch.int8), costs.double().contiguous(), lengths)
    sizes = (count, longest, reach, power_of_two(reach), _PATHS)
    runtime.launch(viterbi_kernel, programs, *tensors, *sizes)
    return lengths


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    octets = table.view(torch.int8)
    size, width = octets.shape
    out = octets.new_empty(len(ids), width)
    tiles = runtime.ceil_div(width, _FETCH_TILE["BYTES"])
    programs = tiles * runtime.ceil_div(len(ids), _FETCH_TILE["IDS"])
    tensors = (octets, ids.contiguous(), out)
    runtime.launch(fetch_kernel, programs, *tensors, size, width, len(ids), **_FETCH_TILE)
    return out.view(table.dtype)
