"""Fused Triton kernels for STEALTH, each beside its plain-torch definition."""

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
