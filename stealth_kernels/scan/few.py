"""A few look-ups on a CPU, for which a network would cost more than one pass over the table."""

import math
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import compiled
from stealth_kernels.scan.native import LOOPS, checked

PICKING = "stealth_kernels.scan.picking"
# Where the networks catch up, for BERT's vocabulary on a Zen 5.
MOST_IDS = 384
MOST_QUERIES = 768
_GROUP, _PANEL, _TILE = 16, 128, 32  # as in `picking`
_COPIED_BYTES = 1 << 26  # a larger table is not worth a second copy, even if it is fixed

# By the `id` of a fixed table or of its keys, which is much quicker than a weak dictionary.
_panels: dict[int, Tensor] = {}
_padded: dict[int, Tensor] = {}
_levels: dict[int, tuple[Tensor, Tensor | None]] = {}


def can_run(device: torch.device) -> bool:
    return not compiled.obstacle(PICKING, device)


def fetch(table: Tensor, ids: Tensor, fixed: bool) -> Tensor:
    """From the transposed panels of a fixed table, which its first fetch leaves behind."""
    (size, columns), (count,) = table.shape, checked(ids := ids.contiguous()).shape
    width = columns * table.itemsize
    if size < _PANEL or width < _TILE or not table.is_contiguous():
        spare = (0, max(_TILE - width, 0) // table.itemsize, 0, max(_PANEL - size, 0))
        padded = _padded.get(id(table)) if fixed else None
        if padded is None:
            padded = pad(table, spare).contiguous()
            if fixed and not table.requires_grad:
                _keep(_padded, table, padded)
        return fetch(padded, ids, fixed)[:, :columns].contiguous()
    places, tiled = count + -count % _GROUP, width + -width % _TILE
    kept = fixed and not table.requires_grad and size * width <= _COPIED_BYTES
    panels = _panels.get(id(table)) if kept else None
    source = table if panels is None else 0
    if panels is None:
        needed = (size + -size % _PANEL) * tiled if kept else _PANEL * _TILE
        panels = ids.new_empty(needed, dtype=torch.uint8)
    scratch = ids.new_empty(places * (16 + tiled), dtype=torch.uint8)
    rows = ids.new_empty(places, columns, dtype=table.dtype)
    compiled.call(PICKING, "pick", source, panels, ids, size, width, -kept, count, scratch, rows)
    if kept and source is table:
        _keep(_panels, table, panels)
    return rows[:count]


def search(keys: Tensor, values: Tensor, queries: Tensor) -> Tensor:
    """Find each query's block among the blocks' first keys, fetch it, and search within it."""
    if checked(queries := queries.contiguous()).shape[0] != keys.shape[0]:
        raise ValueError("Keys and queries must have the same number of words.")
    if id(keys) not in _levels:
        _keep(_levels, keys, _two_levels(checked(torch.cat([keys, values[None]]))))
    top, blocks = _levels[id(keys)]
    found = _compare(top, queries)
    return found if blocks is None else _compare(fetch(blocks, found, fixed=True), queries)


def _compare(rows: Tensor, queries: Tensor) -> Tensor:
    """Search for each query in its own row, or for all in the only one."""
    (words, count), (height, width) = queries.shape, rows.shape
    found, stride = queries.new_empty(count), width * (height > 1)
    size = width // (words + 1)
    compiled.call(LOOPS, "compare", rows, stride, size, words, queries, count, found)
    return found


def _two_levels(entries: Tensor) -> tuple[Tensor, Tensor | None]:
    """Keys and values `[words + 1, size]` -> one row that finds a block, and a row for each block.

    A query below every key finds block 0, which is all zeros.
    """
    size = entries.shape[1]
    if size <= 4 * _PANEL:
        return _in_rows(entries, 1).flatten(1), None
    blocks = _in_rows(entries, _PANEL * math.ceil(2 * math.sqrt(size) / _PANEL) - 1)
    firsts = blocks[:, :, 0].T.clone()
    firsts[-1] = torch.arange(1, len(blocks) + 1)
    return _in_rows(firsts, 1).flatten(1), pad(blocks.flatten(1), (0, 0, 1, 0))


def _in_rows(entries: Tensor, rows: int) -> Tensor:
    """`[rows, words + 1, keys]`: the last entry fills whole vectors, and values become steps."""
    spare = entries[:, -1:].expand(-1, -entries.shape[1] % (4 * rows))
    blocks = torch.cat([entries, spare], 1).unflatten(1, (rows, -1)).transpose(0, 1).contiguous()
    blocks[:, -1] -= pad(blocks[:, -1], (1, -1))
    return blocks


def _keep(copies: dict[int, Any], table: Tensor, copy: object) -> None:
    copies[id(table)] = copy
    weakref.finalize(table, copies.pop, id(table), None)
