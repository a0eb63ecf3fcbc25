"""The SIE loss's pairwise terms (Eq. 9 and 12): the public function and its torch definition."""

import math

import torch
from torch import Tensor

from stealth_kernels.backends import Backend, unsupported_dtype, use_triton
from stealth_kernels.checks import check_matches, check_tensor
from stealth_kernels.distances import unit_rows


def sie_pairwise(
    z: Tensor, g: Tensor, concentration: float = 1.0, backend: Backend = "auto"
) -> tuple[Tensor, Tensor]:
    """The topological loss (Eq. 9) and the alignment loss (Eq. 12, summed form).

    Args:
        z: `[batch, width]`, the encoder's embeddings.
        g: `[batch, any width]`, the reference's. It is a fixed target, and gets no gradient.
        concentration: Eq. 12's beta.

    Returns:
        Two float32 scalars, also under autocast (float64 if either input is). A batch of fewer
        than two rows has no pairs, and both are zero.
    """
    check_tensor("z", z, ("batch", "width"))
    check_tensor("g", g, ("batch", "width"))
    check_matches("g", g, (z.shape[0], g.shape[1]), "z", z)
    if not 0 <= concentration < math.inf:
        raise ValueError(f"concentration must be finite and at least 0, not {concentration}.")
    use_triton(backend, z, unsupported_dtype(z, g))
    with torch.autocast(z.device.type, enabled=False):
        z, g = unit_rows(z, g.detach())
        batch = z.shape[0]
        if batch < 2:
            return z[:0].sum(), z[:0].sum()
        rows, columns = torch.triu_indices(batch, batch, 1, device=z.device)
        reference = 1 - g @ g.T
        weights = torch.exp(-concentration * (reference - reference[rows, columns].median()).abs())
        errors = (1 - z @ z.T - reference).fill_diagonal_(0).square() / (batch * (batch - 1))
        return errors.sum(), (weights * errors).sum()
