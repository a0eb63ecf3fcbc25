"""Look-ups whose addresses, branches and shapes do not depend on what is looked up."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

KEY_BITS = 61  # a word of a key lies in [0, 2**KEY_BITS]
_BEYOND = 1 << (KEY_BITS + 1)
_FETCH_BLOCK = 256


def shifted(values: Tensor, by: int) -> Tensor:
    """Move the last axis `by` places to the right (to the left if negative), filling with 0."""
    by = max(-values.shape[-1], min(by, values.shape[-1]))
    return pad(values, (by, -by))


def precedes(left: Tensor, right: Tensor) -> Tensor:
    """Dictionary order of keys whose words lie along the first axis."""
    less = left[-1] < right[-1]
    for word in reversed(range(len(left) - 1)):
        less = left[word] < right[word] + less
    return less


def gaps_before(values: Tensor, origins: Tensor) -> Tensor:
    """For each non-zero value, the number of zeros between its origin and itself."""
    zero = values == 0
    zeros = shifted(zero.cumsum(0), 1)
    return (zeros - zeros[origins]) * ~zero


def search(keys: Tensor, values: Tensor, queries: Tensor) -> Tensor:
    count, size = queries.shape[1], keys.shape[1]
    sorted_size = 1 << (count - 1).bit_length()
    merged_size = 1 << (size + sorted_size - 1).bit_length()
    items = pad(queries, (0, sorted_size - count), value=_BEYOND)
    sorting = [_exchange(items, *stage) for stage in _sorting_stages(sorted_size)]
    table = torch.cat([keys, torch.zeros_like(keys[:1]), (values - shifted(values, 1))[None]])
    asked = torch.cat([items, torch.ones_like(items[:1]), torch.zeros_like(items[:1])])
    merged = torch.cat(
        [pad(table, (0, merged_size - size - sorted_size), value=_BEYOND), asked.flip(1)], 1
    )
    merged[-1, size : merged_size - sorted_size] = 0
    spans = [merged_size >> n for n in range(1, merged_size.bit_length())]
    merging = []
    for span in spans:
        merging.append(_exchange(merged[:-1], span, False))
        _swap(merged[-1:], span, False, merging[-1])
    answers = merged[-1:].cumsum(1)
    for span, swaps in zip(spans[::-1], merging[::-1], strict=True):
        _swap(answers, span, False, swaps)
    answers = answers[:, -sorted_size:].flip(1)
    for stage, swaps in zip([*_sorting_stages(sorted_size)][::-1], sorting[::-1], strict=True):
        _swap(answers, *stage, swaps)
    return answers[0, :count]


def _sorting_stages(size: int) -> Iterator[tuple[int, bool]]:
    for level in range(size.bit_length() - 1):
        for step in reversed(range(level + 1)):
            yield 1 << step, step == level


def _exchange(items: Tensor, span: int, mirrored: bool) -> Tensor:
    low, high = items.unflatten(1, (-1, 2, span)).unbind(2)
    swaps = precedes(high.flip(-1) if mirrored else high, low)
    _swap(items, span, mirrored, swaps)
    return swaps


def _swap(items: Tensor, span: int, mirrored: bool, swaps: Tensor) -> None:
    low, high = items.unflatten(1, (-1, 2, span)).unbind(2)
    change = (low ^ (high.flip(-1) if mirrored else high)) * swaps
    low ^= change
    high ^= change.flip(-1) if mirrored else change


def compact(values: Tensor, origins: Tensor, longest: int) -> Tensor:
    items = torch.stack([values, gaps_before(values, origins)])
    for bit in range((longest - 1).bit_length()):
        moving = items * ((items[1] >> bit) & 1)
        items = items - moving + shifted(moving, -(1 << bit))
    return items[0]


def walk(starts: Tensor, strides: Tensor, longest: int) -> Tensor:
    count = len(starts)
    both = pad(torch.stack([~starts, strides]), (longest, -count % longest))
    carries, jumps = both.unfold(1, 2 * longest, longest).transpose(1, 2).contiguous()
    left = torch.zeros_like(jumps[0])
    landings = []
    for carry, jump in zip(carries, jumps, strict=True):
        left = left * carry
        landings.append(left == 0)
        left = torch.addcmul(left - 1, landings[-1], jump)
    return torch.stack(landings[longest:], 1).flatten()[:count]


def fetch(table: Tensor, ids: Tensor) -> Tensor:
    rows = torch.arange(len(table), device=table.device)
    return torch.cat(
        [(b[:, None] == rows).to(table.dtype) @ table for b in ids.split(_FETCH_BLOCK)]
    )
