"""The scan on a CPU, through compiled loops. They are built on first use, with no C compiler."""

import functools

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import compiled
from stealth_kernels.scan import networks
from stealth_kernels.scan.networks import Route, Stages, bitonic_sort, butterfly

LOOPS = "stealth_kernels.scan.loops"
PICKING = "stealth_kernels.scan.picking"
_LINE = 64  # bytes; routed rows are a multiple of this
_STRIP = 128  # bytes of each row that are routed at a time, so that a block stays in the cache
_PICKED_IDS = 1024  # more than these are quicker to route
_GROUP, _PANEL, _TILE = 16, 128, 32  # as in `picking`


def obstacle(device: torch.device) -> str | None:
    return compiled.obstacle(LOOPS, device)


def call(name: str, *arguments: Tensor | int) -> None:
    compiled.call(LOOPS, name, *arguments)


def sum_steps(keys: Tensor, steps: Tensor, queries: Tensor) -> Tensor:
    return networks.sum_steps(keys, steps, queries, _exchange, _undo)


def walk(starts: Tensor, strides: Tensor, longest: int) -> Tensor:
    landings = strides.new_empty(len(starts), dtype=torch.bool)
    strides = _checked(strides.expand(len(starts)).contiguous())
    call("walk", _masks(starts), strides, len(starts), landings)
    return landings


def viterbi(starts: Tensor, costs: Tensor, longest: int) -> Tensor:
    bits = _checked(costs.double().contiguous().view(torch.long))
    size, reach = bits.shape
    totals, lengths = bits.new_zeros(size + reach), bits.new_empty(size)
    call("viterbi", _masks(starts.expand(size)), bits, size, reach, totals, lengths)
    return lengths


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    size, width = table.shape
    if size < _PANEL or width < _LINE:
        large_enough = pad(table, (0, max(_LINE - width, 0), 0, max(_PANEL - size, 0)))
        return fetch(large_enough, ids)[:, :width].contiguous()
    if len(ids) <= _PICKED_IDS and not compiled.obstacle(PICKING, table.device):
        return _pick(table, _checked(ids.contiguous()))
    return networks.fetch(table, ids, _exchange, _carry)


def _pick(table: Tensor, ids: Tensor) -> Tensor:
    (size, width), count = table.shape, ids.shape[0]
    places = count + -count % _GROUP
    scratch = table.new_empty(_PANEL * _TILE + places * (16 + width + -width % _TILE))
    rows = table.new_empty(places, width)
    compiled.call(PICKING, "pick", table, size, width, ids, count, scratch, rows)
    return rows[:count]


def _carry(table: Tensor, route: Route) -> Tensor:
    size, (length, width) = route.size, table.shape
    stages, whole = butterfly(size), width - width % _LINE
    fanning = (size, _packed(stages), len(stages), route.fanned, route.fanned.stride(0))
    keep, repeats = _masks(route.keep), _masks(route.repeats[1:])
    strips = [(start, min(_STRIP, whole - start)) for start in range(0, whole, _STRIP)]
    rows = table.new_empty(size, width)
    for start, part in strips + [(width - _LINE, _LINE)] * (whole < width):
        block, out = table.new_zeros(2, size, part).view(torch.long)
        call("collect", table[:, start:], length, width, part, *fanning, keep, block, out)
        _undo(out, stages[::-1], route.closed)
        call("blend", out[1:], out, part, size - 1, repeats)  # from the top down
        _undo(out, bitonic_sort(size), route.sorting)
        rows[:, start : start + part] = out.view(table.dtype)
    return rows


def _exchange(items: Tensor, stages: Stages) -> Tensor:
    """Run `items` [words, size] through a network in place; return swaps [stages, size / 2]."""
    words, size = _checked(items).shape
    swaps = items.new_empty(len(stages), size // 2, dtype=torch.int8)
    call("exchange", items, words, size, _packed(stages), len(stages), swaps)
    return swaps


def _undo(rows: Tensor, stages: Stages, swaps: Tensor) -> None:
    """Run `rows` [size, width] backwards through recorded swaps, in place."""
    size, width = _checked(rows).shape
    call("undo", rows, width * 8, size, _packed(stages), len(stages), swaps)


def _checked(words: Tensor) -> Tensor:
    if words.dtype != torch.int64 or not words.is_contiguous() or not words.is_cpu:
        raise ValueError("The compiled scan takes contiguous int64 tensors on the CPU.")
    return words


def _masks(flags: Tensor) -> Tensor:
    return -flags.to("cpu", torch.int8).contiguous()


@functools.cache
def _packed(stages: Stages) -> Tensor:
    return torch.tensor(stages, device="cpu")
