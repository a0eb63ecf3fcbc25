"""The transformer's second pass, which gives a mention the vector that it would get alone.

Its rows cost as much as a note's own, used or not. So a name that a note repeats is encoded once,
and a known name not at all.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_model.encoder import Encoder, Lookup
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.encoder.network.packing import Layout
from stealth_model.encoder.network.readers import LexiconReader
from stealth_model.findings.phrases import compact_rows
from stealth_model.findings.slots import LEADING_PIECES, Rows, select
from stealth_model.findings.terms import hash_pieces

# By the most pieces in a note. A short one may be nothing but rare names.
_ROWS = {16: 24, 32: 44, 64: 80, 128: 144, 256: 224, 512: 256, 1024: 288, 2048: 448}
_MOST_ROWS = 1792
_ROWS_PER_NAME = 5
_LONGEST = LEADING_PIECES + 2


def rows_for_unknown(pieces: int) -> int:
    """The rows for those names in a note of so many pieces that no table knows."""
    return next((rows for most, rows in _ROWS.items() if pieces <= most), _MOST_ROWS)


def encode_mentions(
    encoder: Encoder, pieces: Tensor, wanted: Tensor, rows: int, lookup: Lookup
) -> tuple[Tensor, Tensor]:
    """Each slot's vector `[notes, slots, dim]`, and whether it found room for one.

    `pieces` are `[notes, slots, LEADING_PIECES]`. Of each note's `rows`, the slots that are
    `wanted` take their shares in order.
    """
    markers, names = (
        encoder.space.reference.marker_ids,
        min(wanted.shape[1], rows // _ROWS_PER_NAME),
    )
    hashes = hash_pieces(pieces)
    same = (hashes[:, None] == hashes[..., None]) & wanted[:, None] & wanted[..., None]
    earliest = same & (same.cumsum(2) == 1)
    cells = F.pad(F.pad(pieces, (1, 0), value=markers[0]), (0, 1), value=markers[1])
    cells = cells * earliest.diagonal(dim1=1, dim2=2)[..., None]
    packed = compact_rows(cells.flatten(1), rows, steps_for(lookup))
    placed = Rows.of(packed, names, markers)

    numbers = (earliest * (cells[..., 0] > 0).cumsum(1)[:, None]).sum(2)
    own = numbers[..., None] == torch.arange(1, names + 1, device=pieces.device)
    own = own & (placed.holds.sum(2) > 0)[:, None]
    return select(own, _encode(encoder, packed, placed, lookup)), own.sum(2) > 0


def _encode(encoder: Encoder, ids: Tensor, rows: Rows, lookup: Lookup) -> Tensor:
    """-> `[notes, names, dim]`. A mention attends only to itself."""
    backbone = encoder.backbone
    reader = cast(LexiconReader, backbone.reader)
    table = reader.positions[:_LONGEST]
    places = rows.positions.flatten()[:, None] == torch.arange(len(table), device=ids.device)
    inputs = reader.fetch(ids.flatten(), lookup) + select(places, table)
    layout = Layout([(len(ids), ids.shape[1])], None, True, rows.parts.flatten(), _LONGEST - 1)
    hidden = backbone.transformer(inputs, layout).float().unflatten(0, ids.shape)
    means = rows.holds / rows.holds.sum(2, keepdim=True).clamp(min=1)
    return encoder.project((means @ hidden).flatten(0, 1)).unflatten(0, means.shape[:2])
