"""The scan on a CPU, through compiled loops. They are built on first use, with no C compiler."""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.weak import WeakIdKeyDictionary

from stealth_kernels import compiled
from stealth_kernels.scan import networks
from stealth_kernels.scan.networks import Route, Stages, bitonic_sort, butterfly

LOOPS = "stealth_kernels.scan.loops"
SWITCHING = "stealth_kernels.scan.switching"
PICKING = "stealth_kernels.scan.picking"
_STRIP = 512  # bytes of each row that are routed at a time, so that a block stays in the cache
_PICKED_IDS = 384  # more than these are quicker to route
_GROUP, _PANEL, _TILE = 16, 128, 32  # as in `picking`
_COPIED_BYTES = 1 << 26  # a larger table is not worth a second copy, even if it is fixed
_BLOCKED_QUERIES = 768  # more than these are quicker to sort

_panels, _blocks = WeakIdKeyDictionary(), WeakIdKeyDictionary()  # of fixed tables and keys


def obstacle(device: torch.device) -> str | None:
    return compiled.obstacle(LOOPS, device)


def sum_steps(keys: Tensor, steps: Tensor, queries: Tensor) -> Tensor:
    return networks.sum_steps(keys, steps, queries, _exchange, _undo)


def suits_blocks(keys: Tensor, queries: Tensor) -> bool:
    return queries.shape[1] <= _BLOCKED_QUERIES and not compiled.obstacle(PICKING, keys.device)


def search_blocks(keys: Tensor, values: Tensor, queries: Tensor) -> Tensor:
    """Find each query's block among the blocks' first keys, pick it, and search within it."""
    words, count = _checked(queries := queries.contiguous()).shape
    if words != keys.shape[0]:
        raise ValueError("Keys and queries must have the same number of words.")
    if (levels := _blocks.get(keys)) is None:
        levels = _blocks[keys] = _levels(_checked(torch.cat([keys, values[None]])))
    top, blocks = levels
    found = queries.new_empty(count)
    compiled.call(
        LOOPS, "compare", top, 0, top.shape[1] // (words + 1), words, queries, count, found
    )
    if blocks is not None:
        own, width = pick(blocks, found, fixed=True), blocks.shape[1]
        compiled.call(
            LOOPS, "compare", own, width, width // (words + 1), words, queries, count, found
        )
    return found


def _levels(entries: Tensor) -> tuple[Tensor, Tensor | None]:
    """Keys and values `[words + 1, size]` -> one row that finds a block, and a row for each block.

    A query below every key finds block 0, which is all zeros.
    """
    size = entries.shape[1]
    if size <= 4 * _PANEL:
        return _in_rows(entries, 1).flatten(1), None
    blocks = _in_rows(entries, _PANEL * -(-math.isqrt(4 * size) // _PANEL) - 1)
    firsts = blocks[:, :, 0].T.clone()
    firsts[-1] = torch.arange(1, len(blocks) + 1)
    return _in_rows(firsts, 1).flatten(1), pad(blocks.flatten(1), (0, 0, 1, 0))


def _in_rows(entries: Tensor, rows: int) -> Tensor:
    """`[rows, words + 1, keys]`: the last entry fills them up, and values become steps."""
    size = entries.shape[1]
    spare = entries[:, -1:].expand(-1, -size % (4 * rows))
    blocks = torch.cat([entries, spare], 1).unflatten(1, (rows, -1)).transpose(0, 1).contiguous()
    blocks[:, -1] -= pad(blocks[:, -1], (1, -1))
    return blocks


def compact(values: Tensor, origins: Tensor, longest: int) -> Tensor:
    (count,), bits = values.shape, (longest - 1).bit_length()
    origins = origins.to(torch.int32).expand(count).contiguous()
    room = count + (1 << bits >> 1) + 4
    items = _checked(values := values.contiguous()).new_zeros(2 * room)
    compiled.call(LOOPS, "compact", values, origins, count, bits, room, items)
    return items[:count]


def walk(starts: Tensor, strides: Tensor, longest: int) -> Tensor:
    (count,) = _checked(strides := strides.contiguous()).shape
    landings = strides.new_empty(count, dtype=torch.bool)
    compiled.call(LOOPS, "walk", _flags(starts, count), strides, count, landings)
    return landings


def viterbi(starts: Tensor, costs: Tensor, longest: int) -> Tensor:
    bits = _checked(costs.double().contiguous().view(torch.long))
    size, reach = bits.shape
    totals, lengths = bits.new_zeros(size + reach), bits.new_empty(size)
    compiled.call(LOOPS, "viterbi", _flags(starts, size), bits, size, reach, totals, lengths)
    return lengths


def suits_picking(ids: Tensor) -> bool:
    return ids.shape[0] <= _PICKED_IDS and not compiled.obstacle(PICKING, ids.device)


def pick(table: Tensor, ids: Tensor, fixed: bool) -> Tensor:
    """`table[ids]` in one pass, from the transposed panels of a fixed table if it has them yet."""
    (size, columns), (count,) = table.shape, _checked(ids := ids.contiguous()).shape
    width = columns * table.itemsize
    if size < _PANEL or width < _TILE or not table.is_contiguous():
        spare = (0, max(_TILE - width, 0) // table.itemsize, 0, max(_PANEL - size, 0))
        return pick(pad(table, spare).contiguous(), ids, False)[:, :columns].contiguous()
    places, tiled = count + -count % _GROUP, width + -width % _TILE
    kept = fixed and not table.requires_grad and size * width <= _COPIED_BYTES
    source = table if (panels := _panels.get(table) if kept else None) is None else 0
    if panels is None:
        needed = (size + -size % _PANEL) * tiled if kept else _PANEL * _TILE
        panels = ids.new_empty(needed, dtype=torch.uint8)
    scratch = ids.new_empty(places * (16 + tiled), dtype=torch.uint8)
    rows = ids.new_empty(places, columns, dtype=table.dtype)
    sizes = (size, width, -kept, count)
    compiled.call(PICKING, "pick", source, panels, ids, *sizes, scratch, rows)
    if kept and source is table:
        _panels[table] = panels
    return rows[:count]


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    width = table.shape[1]
    if width < _TILE:
        return fetch(pad(table, (0, _TILE - width)), ids)[:, :width].contiguous()
    return networks.fetch(table, ids, _exchange, _steer, _carry)


def _carry(table: Tensor, route: Route, rows: Tensor) -> None:
    size, (length, width) = route.size, table.shape
    stages = butterfly(size)
    fanning = (size, _packed(stages), len(stages), route.fanned, route.fanned.stride(0))
    keep, repeats = _flags(route.keep.flatten(), route.keep.numel()), _flags(route.repeats, size)
    for start in range(0, width, _STRIP):
        strip = slice(min(start, width - _TILE), min(start + _STRIP, width))
        taken = strip.stop - strip.start
        part = taken + -taken % _TILE
        block, out = table.new_zeros(2, size, part).view(torch.long)
        source = (table[:, strip], length, width, taken)
        compiled.call(SWITCHING, "collect", *source, part, *fanning, keep, block, out)
        _undo(out, stages[::-1], route.closed)
        compiled.call(
            SWITCHING, "blend", out[1:], out, part, size - 1, repeats[1:]
        )  # from the top down
        _undo(out, bitonic_sort(size), route.sorting)
        rows[:, strip] = out.view(table.dtype)[: len(rows), :taken]


def _exchange(items: Tensor, stages: Stages) -> Tensor:
    """Run `items` [words, size] through a network in place; return swaps [stages, size / 2]."""
    from stealth_kernels.scan.switching import exchange_for

    words, size = _checked(items).shape
    loop = exchange_for(words)
    swaps = items.new_empty(len(stages), size // 2, dtype=torch.int8)
    compiled.call((loop,), loop.__name__, items, size, _packed(stages), len(stages), swaps)
    return swaps


def _steer(requests: Tensor, stages: Stages) -> Tensor:
    (size,) = _checked(requests).shape
    swaps = requests.new_empty(len(stages), size // 2, dtype=torch.int8)
    compiled.call(SWITCHING, "steer", requests, size, _packed(stages), len(stages), swaps)
    return swaps


def _undo(rows: Tensor, stages: Stages, swaps: Tensor) -> None:
    """Run `rows` [size, width] backwards through recorded swaps, in place."""
    size, width = _checked(rows).shape
    compiled.call(SWITCHING, "undo", rows, width * 8, size, _packed(stages), len(stages), swaps)


def _checked(words: Tensor) -> Tensor:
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
