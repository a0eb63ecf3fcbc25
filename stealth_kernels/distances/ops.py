"""Tiles, launchers and the torch custom op for the cosine distance kernels."""

from typing import Any

import torch
from torch import Tensor

from stealth_kernels import runtime
from stealth_kernels.distances import kernels
from stealth_kernels.distances.definition import NORM_FLOOR, unit_rows

# By architecture, for every kernel that makes distance tiles. That for sm_90 was timed on an H200
# (scripts/measure/tune_kernels.py). That for sm_80 is untimed, and fits the smallest later
# GPU's 99 KB.
TILES = {
    80: {"ROWS": 128, "COLUMNS": 64, "DEPTH": 32, "num_warps": 8, "num_stages": 3},
    90: {"ROWS": 128, "COLUMNS": 64, "DEPTH": 32, "num_warps": 4, "num_stages": 3},
}
# Every tile above divides these, so split rows are loaded without masks.
_ROW_MULTIPLE = 128
_WIDTH_MULTIPLE = 64
SPLIT_TILE = {"ROWS": 32, "DEPTH": _WIDTH_MULTIPLE}


def tile_for(tensor: Tensor) -> dict[str, int]:
    return TILES[runtime.architecture(tensor.device)]


def empty_units(matrix: Tensor) -> Tensor:
    """Room for the split unit rows of `[count, width]`: `[padded count, 2, padded width]`."""
    rows = runtime.ceil_div(matrix.shape[0], _ROW_MULTIPLE) * _ROW_MULTIPLE
    width = runtime.ceil_div(matrix.shape[1], _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE
    return matrix.new_empty(rows, 2, width, dtype=torch.float16)


def split_arguments(matrix: Tensor, units: Tensor) -> tuple:
    """The first five arguments of `kernels.split_unit_rows`."""
    return matrix, units, matrix.stride(), matrix.shape[1], units.shape[2]


def _split_unit_rows(matrix: Tensor) -> Tensor:
    units = empty_units(matrix)
    args = (*split_arguments(matrix, units), len(matrix), NORM_FLOOR)
    runtime.launch(kernels.split_unit_rows, len(units) // SPLIT_TILE["ROWS"], *args, **SPLIT_TILE)
    return units


def _through_normalisation(d_units: Tensor, matrix: Tensor) -> Tensor:
    """Turn the float32 gradient of a matrix's unit rows into that of the matrix."""
    norms = torch.linalg.vector_norm(matrix, dim=1, keepdim=True, dtype=torch.float32)
    norms = norms.clamp(min=NORM_FLOOR)
    units = matrix / norms
    radial = (d_units * units).sum(1, keepdim=True)
    return ((d_units - radial * units) / norms).to(matrix.dtype)


@torch.library.custom_op("stealth::cosine_distances", mutates_args=())
def forward(a: Tensor, b: Tensor) -> Tensor:
    out = _output(a, b)
    tile = tile_for(a)
    programs = runtime.ceil_div(len(a), tile["ROWS"]) * runtime.ceil_div(len(b), tile["COLUMNS"])
    a, b = _split_unit_rows(a), _split_unit_rows(b)
    runtime.launch(kernels.distance_matrix, programs, a, b, out, a.shape[2], *out.shape, **tile)
    return out


@forward.register_fake
def _output(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[0], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """Two plain products of a matrix that exists already: there is nothing to fuse."""
    a, b = ctx.saved_tensors
    needs_a, needs_b = ctx.needs_input_grad
    with torch.autocast(a.device.type, enabled=False):
        unit_a, unit_b = unit_rows(a, b)
        return (
            _through_normalisation(-(d_out @ unit_b), a) if needs_a else None,
            _through_normalisation(-(d_out.T @ unit_a), b) if needs_b else None,
        )


forward.register_autograd(_differentiate, setup_context=_save)
