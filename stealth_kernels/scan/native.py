"""The scan on a CPU, through compiled loops. They are built on first use, with no C compiler."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import compiled
from stealth_kernels.scan import networks
from stealth_kernels.scan.networks import Route, Stages, bitonic_sort, butterfly

LOOPS = "stealth_kernels.scan.loops"
SWITCHING = "stealth_kernels.scan.switching"
_VECTOR = 32  # bytes; routed rows are a multiple of this
_STRIP = 512  # bytes of each row that are routed at a time, so that a block stays in the cache


def obstacle(device: torch.device) -> str | None:
    return compiled.obstacle(LOOPS, device)


def sum_steps(keys: Tensor, steps: Tensor, queries: Tensor) -> Tensor:
    return networks.sum_steps(keys, steps, queries, _exchange, _undo)


def compact(values: Tensor, origins: Tensor, longest: int) -> Tensor:
    (count,), bits = checked(values := values.contiguous()).shape, (longest - 1).bit_length()
    if origins.shape != values.shape or not origins.is_cpu:
        raise ValueError("Each value needs an origin on the CPU.")
    origins = origins.int().contiguous()
    room = count + (1 << bits) // 2 + _VECTOR // 8  # for the longest move, and the last vector
    items = values.new_zeros(2 * room)
    compiled.call(LOOPS, "compact", values, origins, count, bits, room, items)
    return items[:count]


def walk(starts: Tensor, strides: Tensor, longest: int) -> Tensor:
    (count,) = checked(strides := strides.contiguous()).shape
    landings = strides.new_empty(count, dtype=torch.bool)
    compiled.call(LOOPS, "walk", _flags(starts, count), strides, count, landings)
    return landings


def viterbi(starts: Tensor, costs: Tensor, longest: int) -> Tensor:
    bits = checked(costs.double().contiguous().view(torch.long))
    size, reach = bits.shape
    totals, lengths = bits.new_zeros(size + reach), bits.new_empty(size)
    compiled.call(LOOPS, "viterbi", _flags(starts, size), bits, size, reach, totals, lengths)
    return lengths


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    width = table.shape[1]
    if width < _VECTOR:
        return fetch(pad(table, (0, _VECTOR - width)), ids)[:, :width].contiguous()
    return networks.fetch(table, ids, _exchange, _steer, _carry)


def _carry(table: Tensor, route: Route, rows: Tensor) -> None:
    size, (length, width) = route.size, table.shape
    stages = butterfly(size)
    fanning = (size, _packed(stages), len(stages), route.fanned, route.fanned.stride(0))
    keep, repeats = _flags(route.keep.flatten(), route.keep.numel()), _flags(route.repeats, size)
    for start in range(0, width, _STRIP):
        strip = slice(min(start, width - _VECTOR), min(start + _STRIP, width))
        taken = strip.stop - strip.start
        part = taken + -taken % _VECTOR
        block, out = table.new_zeros(2, size, part).view(torch.long)
        source = (table[:, strip], length, width, taken)
        compiled.call(SWITCHING, "collect", *source, part, *fanning, keep, block, out)
        _undo(out, stages[::-1], route.closed)
        compiled.call(SWITCHING, "blend", out[1:], out, part, size - 1, repeats[1:])  # top down
        _undo(out, bitonic_sort(size), route.sorting)
        rows[:, strip] = out.view(table.dtype)[: len(rows), :taken]


def _exchange(items: Tensor, stages: Stages) -> Tensor:
    """Run `items` [words, size] through a network in place; return swaps [stages, size / 2]."""
    from stealth_kernels.scan.switching import exchange_for

    words, size = checked(items).shape
    loop = exchange_for(words)
    swaps = items.new_empty(len(stages), size // 2, dtype=torch.int8)
    compiled.call((loop,), loop.__name__, items, size, _packed(stages), len(stages), swaps)
    return swaps


def _steer(requests: Tensor, stages: Stages) -> Tensor:
    (size,) = checked(requests).shape
    swaps = requests.new_empty(len(stages), size // 2, dtype=torch.int8)
    compiled.call(SWITCHING, "steer", requests, size, _packed(stages), len(stages), swaps)
    return swaps


def _undo(rows: Tensor, stages: Stages, swaps: Tensor) -> None:
    """Run `rows` [size, width] backwards through recorded swaps, in place."""
    size, width = checked(rows).shape
    compiled.call(SWITCHING, "undo", rows, width * 8, size, _packed(stages), len(stages), swaps)


def checked(words: Tensor) -> Tensor:
    if words.dtype != torch.int64 or not words.is_contiguous() or not words.is_cpu:
        raise ValueError("The compiled scan takes contiguous int64 tensors on the CPU.")
    return words


def _flags(flags: Tensor, count: int) -> Tensor:
    if flags.dtype != torch.bool or flags.shape != (count,) or not flags.is_cpu:
        raise ValueError(f"The compiled scan needs {count} booleans on the CPU.")
    return flags.contiguous()


@functools.cache
def _packed(stages: Stages) -> Tensor:
    return torch.from_numpy(np.array(stages, np.int64))
