"""The scan on a CPU, through compiled loops. They are built on first use, with no C compiler."""

import functools

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import compiled
from stealth_kernels.scan import networks
from stealth_kernels.scan.networks import Stages, bitonic_sort, butterfly, power_of_two

LOOPS = "stealth_kernels.scan.loops"
_ROW_BYTES = 64  # rows wider than one word are a multiple of this
_FETCH_IDS = 4096  # fewer read the table more often, and more make the sort too deep
_FETCH_BLOCKS = 8  # so a table of more blocks than this takes more ids at a time
_ACTIVE = 1 << 55  # a request is `_ACTIVE | cargo << _PLACE_BITS | destination`, or 0
_PLACE_BITS = 16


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
    """`table[ids]`, bit for bit, by networks. In eager torch, each stage would copy the table."""
    octets = table.contiguous().view(torch.uint8)
    width = octets.shape[1]
    spare = -width % _ROW_BYTES
    words = (pad(octets, (0, spare)) if spare else octets).view(torch.long)
    rows = words.new_empty(len(ids), words.shape[1])
    some = min(max(_FETCH_IDS, power_of_two(len(table) // _FETCH_BLOCKS)), 1 << _PLACE_BITS)
    for start in range(0, len(ids), some):
        rows[start : start + some] = _fetch_some(words, ids[start : start + some])
    return rows.view(torch.uint8)[:, :width].view(table.dtype)


def _fetch_some(table: Tensor, ids: Tensor) -> Tensor:
    """Send each distinct id to its row, then bring the rows back along the same paths.

    Requests that keep their order never collide in a butterfly network, whether they close ranks
    (short spans first) or fan out from adjacent places (long spans first). So the ids are sorted,
    the distinct ones close ranks, and they fan out over each block of the table in turn.
    """
    size = power_of_two(len(ids))
    ordered = pad(ids, (0, size - len(ids)))[None].contiguous()
    sorting = _exchange(ordered, bitonic_sort(size))
    distinct = ordered[0] != pad(ordered[0], (1, -1), value=-1)
    requests = (_ACTIVE | (ordered[0] << _PLACE_BITS) | (distinct.cumsum(0) - 1)) * distinct
    closing = butterfly(size)[::-1]
    requests, closed = _route(requests, closing)

    wanted = (requests & (_ACTIVE - 1)) >> _PLACE_BITS
    blocks = torch.arange(-(-len(table) // size))[:, None]
    in_block = ((wanted >> (size.bit_length() - 1)) == blocks) & (requests != 0)
    _, fanned = _route(((_ACTIVE | (wanted & (size - 1))) * in_block).flatten(), butterfly(size))

    rows = _collect(table, in_block, butterfly(size), fanned)
    _undo(rows, closing, closed)
    _repeat_previous(rows, ~distinct)
    _undo(rows, bitonic_sort(size), sorting)
    return rows[: len(ids)]


def _route(requests: Tensor, stages: Stages) -> tuple[Tensor, Tensor]:
    """At each stage, move every request to the side of its pair that its destination is on."""
    swaps = []
    for stage in stages:
        upper = (requests >> (stage[0].bit_length() - 1)) & 1
        ranks = 2 * upper + (requests == 0)  # an empty place gives way to both sides
        items = (requests + ranks * (2 * _ACTIVE))[None]
        swaps.append(_exchange(items, (stage,)))
        requests = items[0] & (2 * _ACTIVE - 1)
    return requests, torch.cat(swaps)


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


def _collect(table: Tensor, keep: Tensor, stages: Stages, swaps: Tensor) -> Tensor:
    """Undo `swaps` on each block of `table`, and overlay the rows that `keep` [blocks, size] marks.

    Returns `[size, width]`.
    """
    size, (length, width) = keep.shape[1], _checked(table).shape
    block, out = table.new_zeros(2, size, width)
    network = (size, _packed(stages), len(stages), swaps, swaps.stride(0))
    call("collect", table, length, width * 8, *network, _masks(keep), block, out)
    return out


def _repeat_previous(rows: Tensor, repeats: Tensor) -> None:
    """From the top down, copy the row above into each zero row that `repeats` [size] marks."""
    size, width = _checked(rows).shape
    call("blend", rows[1:], rows, width * 8, size - 1, _masks(repeats[1:]))


def _checked(words: Tensor) -> Tensor:
    if words.dtype != torch.int64 or not words.is_contiguous() or not words.is_cpu:
        raise ValueError("The compiled scan takes contiguous int64 tensors on the CPU.")
    return words


def _masks(flags: Tensor) -> Tensor:
    return -flags.to("cpu", torch.int8).contiguous()


@functools.cache
def _packed(stages: Stages) -> Tensor:
    return torch.tensor(stages, device="cpu")
