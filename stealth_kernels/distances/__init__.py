"""The matrix of cosine distances."""

from torch import Tensor

from stealth_kernels.backends import Backend, unsupported_dtype, use_triton
from stealth_kernels.checks import check_matches, check_tensor
from stealth_kernels.distances import definition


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
        from stealth_kernels.distances import ops

        return ops.forward(a, b)
    return definition.distances(a, b)
