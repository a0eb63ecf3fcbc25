"""Joins by switching networks, which cost O((n + size) log) where comparing all costs n * size.

A network is a fixed list of stages. A stage `(span, turn)` pairs each place `i` whose `span` bit
is clear with `i + span`, and orders the pair: ascending, or descending if `i` has the `turn` bit.
Whether a pair was swapped is secret, and is only used as a mask. Undoing the swaps, last stage
first, carries an answer back to the place that its question came from.
"""

import functools
from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import pad

Stages = tuple[tuple[int, int], ...]

_BEYOND = 3 << 61  # pads a sequence; above every key


def sum_steps(
    keys: Tensor,
    steps: Tensor,
    queries: Tensor,
    exchange: Callable[[Tensor, Stages], Tensor],
    undo: Callable[[Tensor, Stages, Tensor], None],
) -> Tensor:
    """For each of `queries` [words, count], the sum of the `steps` of the `keys` not above it.

    Sorts the queries, merges them with the keys (Batcher's bitonic networks), takes a running sum
    and sends it back. `exchange` and `undo` are a backend's way to run a network.
    """
    count = queries.shape[1]
    asked = power_of_two(count)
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


def power_of_two(least: int) -> int:
    return 1 << (max(least, 2) - 1).bit_length()


@functools.cache
def butterfly(size: int, turn: int = 0) -> Stages:
    """Sorts a sequence that rises and then falls."""
    return tuple((size >> step, turn) for step in range(1, size.bit_length()))


@functools.cache
def bitonic_sort(size: int) -> Stages:
    runs = (2 << level for level in range(size.bit_length() - 1))
    return tuple(stage for run in runs for stage in butterfly(run, turn=run))
