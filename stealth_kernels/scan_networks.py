"""Joins by switching networks, which cost O((n + size) log) where comparing all costs n * size.

A network is a fixed list of stages. A stage `(span, turn)` pairs each place `i` whose `span` bit
is clear with `i + span`, and orders the pair: ascending, or descending if `i` has the `turn` bit.
Whether a pair was swapped is secret, and is only used as a mask. Undoing the swaps, last stage
first, carries an answer back to the place that its question came from.
"""

import functools

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import scan_native
from stealth_kernels.scan_native import ROW_BYTES, Stages

_BEYOND = 3 << 61  # pads a sequence; above every key
_FETCH_IDS = 4096  # fewer read the table more often, and more make the sort too deep
_ACTIVE = 1 << 55  # a request is `_ACTIVE | cargo << _PLACE_BITS | destination`, or 0
_PLACE_BITS = 16


def sum_steps(keys: Tensor, steps: Tensor, queries: Tensor, native: bool) -> Tensor:
    """For each of `queries` [words, count], the sum of the `steps` of the `keys` not above it.

    Sorts the queries, merges them with the keys (Batcher's bitonic networks), takes a running sum
    and sends it back.
    """
    exchange, undo = (scan_native.exchange, scan_native.undo) if native else (_exchange, _undo)
    count = queries.shape[1]
    asked = _power_of_two(count)
    total = _power_of_two(asked + len(steps))
    items = pad(queries, (0, asked - count)).contiguous()
    sorting = exchange(items, _sorting(asked))

    merged = queries.new_full((len(keys) + 1, total), _BEYOND)
    merged[:-1, : len(steps)], merged[:-1, -asked:] = keys, items.flip(1)
    merged[-1] = pad(steps, (0, total - len(steps)))
    merged[-2, : len(steps)] *= 2  # one more bit puts a key before a query that equals it
    merged[-2, -asked:] = merged[-2, -asked:] * 2 + 1
    merging = exchange(merged, _butterfly(total))

    sums = merged[-1].cumsum(0)[:, None]
    undo(sums, _butterfly(total), merging)
    sums = sums[-asked:].flip(0)
    undo(sums, _sorting(asked), sorting)
    return sums[:count, 0]


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`, bit for bit. Compiled only: eager torch would copy the table at each stage."""
    octets = table.contiguous().view(torch.uint8)
    width = octets.shape[1]
    words = (pad(octets, (0, -width % ROW_BYTES)) if width % ROW_BYTES else octets).view(torch.long)
    rows = words.new_empty(len(ids), words.shape[1])
    for start in range(0, len(ids), _FETCH_IDS):
        rows[start : start + _FETCH_IDS] = _fetch_some(words, ids[start : start + _FETCH_IDS])
    return rows.view(torch.uint8)[:, :width].view(table.dtype)


def _fetch_some(table: Tensor, ids: Tensor) -> Tensor:
    """Send each distinct id to its row, then bring the rows back along the same paths.

    Requests that keep their order never collide in a butterfly network, whether they close ranks
    (short spans first) or fan out from adjacent places (long spans first). So the ids are sorted,
    the distinct ones close ranks, and they fan out over each block of the table in turn.
    """
    size = _power_of_two(len(ids))
    ordered = pad(ids, (0, size - len(ids)))[None].contiguous()
    sorting = scan_native.exchange(ordered, _sorting(size))
    distinct = ordered[0] != pad(ordered[0], (1, -1), value=-1)
    requests = (_ACTIVE | (ordered[0] << _PLACE_BITS) | (distinct.cumsum(0) - 1)) * distinct
    closing = _butterfly(size)[::-1]
    requests, closed = _route(requests, closing)

    wanted = (requests & (_ACTIVE - 1)) >> _PLACE_BITS
    blocks = torch.arange(-(-len(table) // size))[:, None]
    in_block = ((wanted >> (size.bit_length() - 1)) == blocks) & (requests != 0)
    _, fanned = _route(((_ACTIVE | (wanted & (size - 1))) * in_block).flatten(), _butterfly(size))

    rows = scan_native.collect(table, in_block, _butterfly(size), fanned)
    scan_native.undo(rows, closing, closed)
    scan_native.repeat_previous(rows, ~distinct)
    scan_native.undo(rows, _sorting(size), sorting)
    return rows[: len(ids)]


def _route(requests: Tensor, stages: Stages) -> tuple[Tensor, Tensor]:
    """At each stage, move every request to the side of its pair that its destination is on."""
    swaps = []
    for stage in stages:
        upper = (requests >> (stage[0].bit_length() - 1)) & 1
        ranks = 2 * upper + (requests == 0)  # an empty place gives way to both sides
        items = (requests + ranks * (2 * _ACTIVE))[None]
        swaps.append(scan_native.exchange(items, (stage,)))
        requests = items[0] & (2 * _ACTIVE - 1)
    return requests, torch.cat(swaps)


def _power_of_two(least: int) -> int:
    return 1 << (max(least, 2) - 1).bit_length()


@functools.cache
def _butterfly(size: int, turn: int = 0) -> Stages:
    """Sorts a sequence that rises and then falls."""
    return tuple((size >> step, turn) for step in range(1, size.bit_length()))


@functools.cache
def _sorting(size: int) -> Stages:
    runs = (2 << level for level in range(size.bit_length() - 1))
    return tuple(stage for run in runs for stage in _butterfly(run, turn=run))


def precedes(left: Tensor, right: Tensor) -> Tensor:
    """Dictionary order of keys whose words lie along the first axis."""
    less = left[-1] < right[-1]
    for word in reversed(range(len(left) - 1)):
        less = left[word] < right[word] + less
    return less


def _exchange(items: Tensor, stages: Stages) -> Tensor:
    """Run `items` [words, size] through a network in place; return swaps [stages, size / 2]."""
    swaps = []
    for span, turn in stages:
        low, high = items.unflatten(1, (-1, 2, span)).unbind(2)
        places = torch.arange(0, items.shape[1], 2 * span, device=items.device)
        swap = precedes(high, low) ^ ((places & turn) != 0)[:, None]
        _swap(low, high, swap)
        swaps.append(swap.flatten())
    return torch.stack(swaps)


def _undo(rows: Tensor, stages: Stages, swaps: Tensor) -> None:
    """Run `rows` [size, width] backwards through recorded swaps, in place."""
    for (span, _), swap in zip(reversed(stages), reversed(swaps.unbind()), strict=True):
        low, high = rows.unflatten(0, (-1, 2, span)).unbind(1)
        _swap(low, high, swap.view(-1, span, 1))


def _swap(low: Tensor, high: Tensor, swap: Tensor) -> None:
    change = (low ^ high) * swap
    low ^= change
    high ^= change
