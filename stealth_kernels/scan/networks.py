"""Joins by switching networks, which cost O((n + size) log) where comparing all costs n * size.

A network is a fixed list of stages. A stage `(span, turn)` pairs each place `i` whose `span` bit
is clear with `i + span`, and orders the pair: ascending, or descending if `i` has the `turn` bit.
Whether a pair was swapped is secret, and is only used as a mask. Undoing the swaps, last stage
first, carries an answer back to the place that its question came from.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

Stages = tuple[tuple[int, int], ...]
Exchange = Callable[[Tensor, Stages], Tensor]

_SMALLEST = 8  # two vectors of the compiled loops
_BEYOND = 3 << 61  # pads a sequence; above every key
_UNSPLIT_QUERIES = 4096
_FETCH_IDS = 4096  # fewer read the table more often, and more make the sort too deep
_FETCH_BLOCKS = 8  # so a table of more blocks than this takes more ids at a time
_ACTIVE = 1 << 55  # a request is `_ACTIVE | cargo << _PLACE_BITS | destination`, or 0
_PLACE_BITS = 16


def sum_steps(
    keys: Tensor,
    steps: Tensor,
    queries: Tensor,
    exchange: Exchange,
    undo: Callable[[Tensor, Stages, Tensor], None],
) -> Tensor:
    """For each of `queries` [words, count], the sum of the `steps` of the `keys` not above it.

    Sorts the queries, merges them with the keys (Batcher's bitonic networks), takes a running sum
    and sends it back. `exchange` and `undo` are a backend's way to run a network.
    """
    count = queries.shape[1]
    asked = power_of_two(count)
    if max(len(steps) // 2, _UNSPLIT_QUERIES) < count <= asked * 3 // 4:
        parts = queries.split(asked // 2, 1)  # a second merge costs less than sorting the padding
        return torch.cat([sum_steps(keys, steps, part, exchange, undo) for part in parts])
    total = power_of_two(asked + len(steps))
    items = pad(queries, (0, asked - count)).contiguous()
    sorting = exchange(items, bitonic_sort(asked))

    merged = queries.new_full((len(keys) + 1, total), _BEYOND)
    merged[:-1, : len(steps)], merged[:-1, -asked:] = keys, items.flip(1)
    merged[-1] = pad(steps, (0, total - len(steps)))
    merged[-2, : len(steps)] *= 2  # one more bit puts a key before a query that equals it
    merged[-2, -asked:] = merged[-2, -asked:] * 2 + 1
    merging = exchange(merged, butterfly(total))

    sums = merged[-1].cumsum(0)[:, None]
    undo(sums, butterfly(total), merging)
    sums = sums[-asked:].flip(0)
    undo(sums, bitonic_sort(asked), sorting)
    return sums[:count, 0]


@dataclass(frozen=True, repr=False)
class Route:
    """The way back from a table, in blocks of `size` rows, to `size` ids. Take it in this order."""

    size: int
    fanned: Tensor  # the swaps of `butterfly(size)` over all the blocks, end to end
    keep: Tensor  # [blocks, size] the rows that were asked for, to be overlaid in one block
    closed: Tensor  # the swaps of `butterfly(size)` in reverse
    repeats: Tensor  # [size] the rows, now zero, that are to copy the one above
    sorting: Tensor  # the swaps of `bitonic_sort(size)`


def fetch(
    table: Tensor,
    ids: Tensor,
    exchange: Exchange,
    steer: Exchange,
    carry: Callable[[Tensor, Route, Tensor], None],
) -> Tensor:
    """Send each distinct id to its row, then `carry` the rows back along the same paths.

    At each stage, `steer` moves every request to the side of its pair that its destination is on.
    """
    most = min(max(_FETCH_IDS, power_of_two(len(table) // _FETCH_BLOCKS)), 1 << _PLACE_BITS)
    rows = table.new_empty(len(ids), table.shape[1])
    for start in range(0, len(ids), most):
        some = slice(start, start + most)
        carry(table, _route(ids[some], len(table), exchange, steer), rows[some])
    return rows


def _route(ids: Tensor, length: int, exchange: Exchange, steer: Exchange) -> Route:
    """Sort the ids, let the distinct ones close ranks, and fan them out over each block.

    Requests that keep their order never collide in a butterfly network, whether they close ranks
    (short spans first) or fan out from adjacent places (long spans first).
    """
    size = power_of_two(len(ids))
    blocks = torch.arange(-(-length // size), device=ids.device)[:, None]
    ids = either((ids >= 0) & (ids < length), ids, len(blocks) * size)
    ordered = pad(ids, (0, size - len(ids)))[None].contiguous()
    sorting = exchange(ordered, bitonic_sort(size))
    distinct = ordered[0] != pad(ordered[0], (1, -1), value=-1)
    requests = (_ACTIVE | (ordered[0] << _PLACE_BITS) | (distinct.cumsum(0) - 1)) * distinct
    closed = steer(requests, butterfly(size)[::-1])

    wanted = (requests & (_ACTIVE - 1)) >> _PLACE_BITS
    keep = ((wanted >> (size.bit_length() - 1)) == blocks) & (requests != 0)
    fanned = steer(((_ACTIVE | (wanted & (size - 1))) * keep).flatten(), butterfly(size))
    return Route(size, fanned, keep, closed, ~distinct, sorting)


def either(condition: Tensor, chosen: Tensor | int, other: Tensor | int) -> Tensor:
    """`torch.where` for integers, without the branch that it takes on a CPU."""
    return other + condition * (chosen - other)


def power_of_two(least: int) -> int:
    return 1 << (max(least, _SMALLEST) - 1).bit_length()


@functools.cache
def butterfly(size: int, turn: int = 0) -> Stages:
    """Sorts a sequence that rises and then falls."""
    return tuple((size >> step, turn) for step in range(1, size.bit_length()))


@functools.cache
def bitonic_sort(size: int) -> Stages:
    runs = (2 << level for level in range(size.bit_length() - 1))
    return tuple(stage for run in runs for stage in butterfly(run, turn=run))
