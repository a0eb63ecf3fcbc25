"""The matrix of cosine distances: the public function and its torch definition."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stealth_kernels.backends import Backend, unsupported_dtype, use_triton
from stealth_kernels.checks import check_matches, check_tensor

NORM_FLOOR = 1e-12


def cosine_distances(a: Tensor, b: Tensor, backend: Backend = "auto") -> Tensor:
    """`1 - cos(a[i], b[j])` for every pair of rows. A zero row is at distance 1 from all rows.

    Args:
        a: `[rows, width]`.
        b: `[columns, width]`.

    Returns:
        `[rows, columns]` in float32, also under autocast (float64 if either input is).
    """
    check_tensor("a", a, ("rows", "width"))
    check_tensor("b", b, ("columns", "width"))
    check_matches("b", b, (b.shape[0], a.shape[1]), "a", a)
    if use_triton(backend, a, unsupported_dtype(a, b)):
        from stealth_kernels import distances_ops

        return distances_ops.forward(a, b)
    with torch.autocast(a.device.type, enabled=False):
        a, b = unit_rows(a, b)
        return 1 - a @ b.T


def unit_rows(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both matrices with rows of length one, in one dtype that is at least float32."""
    dtype = torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32
    return normalize(a.to(dtype), eps=NORM_FLOOR), normalize(b.to(dtype), eps=NORM_FLOOR)
