"""The SIE loss's pairwise terms (Eq. 9 and 12)."""

import math

from torch import Tensor

from stealth_kernels.backends import Backend, unsupported_dtype, use_triton
from stealth_kernels.checks import check_matches, check_tensor
from stealth_kernels.sie import definition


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
    if fused and z.shape[0] > 1:
        from stealth_kernels.sie import ops

        return ops.losses(z, g.detach(), concentration)
    topological, alignment = definition.losses(z, g.detach(), concentration).unbind()
    # Copies, because autograd forbids `+=` on views of one tensor.
    return topological.clone(), alignment.clone()
