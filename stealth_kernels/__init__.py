"""Fused Triton kernels for STEALTH, each beside its plain-torch definition.

Each has a folder. Its `__init__` checks the input and chooses a backend, `definition` is the torch
code, `kernels` the Triton code, and `ops` launches that. The last two are imported on first use.
"""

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
