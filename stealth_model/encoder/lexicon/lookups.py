"""The four steps of reading that could give a text away, done plainly or obliviously."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from stealth_kernels import scan
from stealth_kernels.scan.definition import precedes
from stealth_model.errors import UsageError

Lookup = Literal["scan", "table"]


@dataclass(frozen=True)
class Steps:
    """One way to do each step. `stealth_kernels.scan` documents what they compute."""

    search: Callable[[Tensor, Tensor, Tensor], Tensor]
    compact: Callable[[Tensor, Tensor, int], Tensor]
    walk: Callable[[Tensor, Tensor, int], Tensor]
    fetch: Callable[[Tensor, Tensor], Tensor]


def steps_for(lookup: Lookup) -> Steps:
    """They take only tables that never change. Those of `table` that find pieces need a CPU."""
    if lookup not in _STEPS:
        raise UsageError(f"There is no lookup called {lookup!r}. Choose scan or table.")
    return _STEPS[lookup]


def _search(keys: Tensor, values: Tensor, queries: Tensor) -> Tensor:
    found = torch.searchsorted(keys[0], queries[0].contiguous(), right=True) - 1
    if len(keys) == 1:
        return values[found]
    # The first word settles most queries. Bisect the keys that tie with the others.
    tied = (keys[0][found] == queries[0]).nonzero().squeeze(1)
    rests, high = queries[1:, tied], found[tied]
    low = torch.searchsorted(keys[0], queries[0][tied]) - 1
    for _ in range(int((high - low).max()).bit_length() if len(tied) else 0):
        middle = (low + high + 1) >> 1
        above = precedes(rests, keys[1:, middle]) & (middle > low)
        low, high = torch.where(above, low, middle), torch.where(above, middle - 1, high)
    found[tied] = low
    return values[found]


def _compact(values: Tensor, origins: Tensor, longest: int) -> Tensor:
    targets = torch.arange(len(values)) - scan.gaps_before(values, origins)
    return torch.zeros_like(values).index_add_(0, targets, values)


def _walk(starts: Tensor, strides: Tensor, longest: int) -> Tensor:
    reached = starts.clone()
    cursors = starts.nonzero().squeeze(1)
    for _ in range(longest):  # a longer word is unknown, wherever its pieces would fall
        if not len(cursors):
            break
        cursors = cursors + strides[cursors]
        cursors = cursors[cursors < len(reached)]
        cursors = cursors[~reached[cursors]]
        reached[cursors] = True
    return reached


def _fetch(table: Tensor, ids: Tensor) -> Tensor:
    return table.index_select(0, ids)


_STEPS = {
    "scan": Steps(
        partial(scan.search, fixed=True), scan.compact, scan.walk, partial(scan.fetch, fixed=True)
    ),
    "table": Steps(_search, _compact, _walk, _fetch),
}
