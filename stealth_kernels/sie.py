"""The SIE loss's pairwise terms (Eq. 9 and 12): the public function and its torch definition."""

import math

import torch
from torch import Tensor

from stealth_kernels.backends import Backend, unsupported_dtype, use_triton
from stealth_kernels.checks import check_matches, check_tensor
from stealth_kernels.distances import unit_rows
from stealth_kernels.sie_blocks import BlockwiseSie

_LARGEST_WHOLE_BATCH = 512


def sie_pairwise(
    z: Tensor, g: Tensor, concentration: float = 1.0, backend: Backend = "auto"
) -> tuple[Tensor, Tensor]:
    """The topological loss (Eq. 9) and the alignment loss (Eq. 12, summed form).

    Args:
        z: `[batch, width]`, the encoder's embeddings.
        g: `[batch, any width]`, the reference's. It is a fixed target, and gets no gradient.
        concentration: Eq. 12's beta. Its median is that of `g`'s distances off the diagonal:
            the lower of the two middle values, as in `torch.median`.

    Returns:
        Two float32 scalars, also under autocast (float64 if either input is). A batch of fewer
        than two rows has no pairs, and both are zero.
    """
    check_tensor("z", z, ("batch", "width"))
    check_tensor("g", g, ("batch", "width"))
    check_matches("g", g, (z.shape[0], g.shape[1]), "z", z)
    if not 0 <= concentration < math.inf:
        raise ValueError(f"concentration must be finite and at least 0, not {concentration}.")
    fused = use_triton(backend, z, unsupported_dtype(z, g))
    batch, g = z.shape[0], g.detach()
    if fused and batch > 1:
        from stealth_kernels import sie_ops

        losses = sie_ops.losses(z, g, concentration)
    else:
        with torch.autocast(z.device.type, enabled=False):
            z, g = unit_rows(z, g)
            evaluate = _from_matrices if batch <= _LARGEST_WHOLE_BATCH else BlockwiseSie.apply
            losses = evaluate(z, g, concentration)
    topological, alignment = losses.unbind()
    # Copies, because autograd forbids `+=` on views of one tensor.
    return topological.clone(), alignment.clone()


def _from_matrices(z: Tensor, g: Tensor, concentration: float) -> Tensor:
    """Both losses as one `[2]` tensor, from the unit rows `z` and `g`."""
    batch = z.shape[0]
    if batch < 2:
        return z[:0].sum().expand(2)
    reference = 1 - g @ g.T
    # Diagonal entries lie `batch + 1` apart, so this view of the others needs no index.
    off_diagonal = reference.flatten()[1:].view(batch - 1, batch + 1)[:, :-1]
    weights = torch.exp(-concentration * (reference - off_diagonal.median()).abs())
    squares = (1 - z @ z.T - reference).triu(1).square()
    return torch.stack([squares.sum(), (weights * squares).sum()]) * 2 / (batch * (batch - 1))
