"""Cosine distances in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

NORM_FLOOR = 1e-12


def distances(a: Tensor, b: Tensor) -> Tensor:
    with torch.autocast(a.device.type, enabled=False):
        a, b = unit_rows(a, b)
        return 1 - a @ b.T


def unit_rows(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both matrices with rows of length one, in one dtype that is at least float32."""
    dtype = torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32
    return normalize(a.to(dtype), eps=NORM_FLOOR), normalize(b.to(dtype), eps=NORM_FLOOR)
