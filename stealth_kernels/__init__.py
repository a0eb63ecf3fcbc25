"""Fused Triton kernels for STEALTH, each beside its plain-torch definition.

Each has a folder. Its `__init__` has the public functions, `definition` the torch code, `kernels`
the Triton code, and `ops` the launchers. The last two are imported on first use.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError:
    from stealth_model.extras import needing

    with needing("kernels", __name__):
        raise

from stealth_kernels.attention import key_attention
from stealth_kernels.backends import Backend, BackendUnavailableError
from stealth_kernels.distances import cosine_distances
from stealth_kernels.sie import sie_pairwise

__all__ = [
    "Backend",
    "BackendUnavailableError",
    "cosine_distances",
    "key_attention",
    "sie_pairwise",
]
