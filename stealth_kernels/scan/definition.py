"""The scan in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels.scan import networks
from stealth_kernels.scan.networks import Route, Stages, bitonic_sort, butterfly


def sum_steps(keys: Tensor, steps: Tensor, queries: Tensor) -> Tensor:
    return networks.sum_steps(keys, steps, queries, _exchange, _undo)


def walk(starts: Tensor, strides: Tensor, longest: int) -> Tensor:
    # Rows of `longest` places are walked side by side, each after a run-up through the one before.
    both = pad(torch.stack([~starts, strides]), (longest, -len(starts) % longest))
    carries, jumps = both.unfold(1, 2 * longest, longest).transpose(1, 2).contiguous()
    left = torch.zeros_like(jumps[0])
    landings = []
    for carry, jump in zip(carries, jumps, strict=True):
        left = left * carry
        landings.append(left == 0)
        left = left - 1 + landings[-1] * jump
    return torch.stack(landings[longest:], 1).flatten()[: len(starts)]


def viterbi(starts: Tensor, costs: Tensor, longest: int) -> Tensor:
    # In rows with a run-up, as in `walk`.
    both = pad(torch.cat([~starts[:, None], costs], 1), (0, 0, longest, -len(starts) % longest))
    options = torch.arange(1, costs.shape[1] + 1, device=costs.device)
    steps = both.unfold(0, 2 * longest, longest).unbind(2)
    before, total = torch.zeros_like(steps[0]).split([costs.shape[1], 1], 1)
    lengths = []
    for step in steps:
        before = torch.cat([total * step[:, :1], before[:, :-1]], 1)
        paths = before + step[:, 1:]
        total = -(-paths).amax(1, keepdim=True)
        lengths.append(((paths == total) * options).amax(1))
    return torch.stack(lengths[longest:], 1).flatten()[: len(starts)]


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    return networks.fetch(table, ids, _exchange, _steer, _carry)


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


def _steer(requests: Tensor, stages: Stages) -> Tensor:
    """Like `_exchange`, for `requests` [size]."""
    swaps = []
    for span, _ in stages:
        low, high = requests.unflatten(0, (-1, 2, span)).unbind(1)
        swap = ((low & span) != 0) | ((high != 0) & ((high & span) == 0))
        _swap(low, high, swap)
        swaps.append(swap.flatten())
    return torch.stack(swaps)


def _carry(table: Tensor, route: Route, out: Tensor) -> None:
    stages = butterfly(route.size)
    blocks = pad(table, (0, 0, 0, route.keep.numel() - len(table)))
    _undo(blocks, stages, route.fanned)
    rows = (blocks.unflatten(0, route.keep.shape) * route.keep[..., None]).sum(0, dtype=table.dtype)
    _undo(rows, stages[::-1], route.closed)
    repeats = route.repeats[:, None]
    for span, _ in reversed(stages):
        rows |= pad(rows, (0, 0, span, -span)) * repeats
        repeats = repeats & pad(repeats, (0, 0, span, -span))
    _undo(rows, bitonic_sort(route.size), route.sorting)
    out.copy_(rows[: len(out)])


def _undo(rows: Tensor, stages: Stages, swaps: Tensor) -> None:
    """Run `rows` [size, width] backwards through recorded swaps, in place."""
    for (span, _), swap in zip(reversed(stages), reversed(swaps.unbind()), strict=True):
        low, high = rows.unflatten(0, (-1, 2, span)).unbind(1)
        _swap(low, high, swap.view(-1, span, 1))


def _swap(low: Tensor, high: Tensor, swap: Tensor) -> None:
    change = (low ^ high) * swap
    low ^= change
    high ^= change
