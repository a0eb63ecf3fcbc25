"""Choose between a Triton kernel and its torch definition. The CPU path never imports Triton."""

import importlib.util
from typing import Literal

import torch
from torch import Tensor

from stealth_kernels.obstacle import Obstacle

Backend = Literal["auto", "triton", "torch"]

_TRITON_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_TRITON_INSTALLED = importlib.util.find_spec("triton") is not None


class BackendUnavailableError(RuntimeError):
    """`backend="triton"` was asked for where the kernel cannot run."""


def use_triton(backend: str, tensor: Tensor, unsupported: str | None = None) -> bool:
    """Say whether a call on `tensor` runs its kernel; raise if a forced `triton` cannot.

    `unsupported` is the caller's own reason, if it has one, why its kernel cannot take the input.
    """
    if backend == "auto":
        return tensor.is_cuda and not (unsupported or triton_obstacle(tensor.device))
    if backend == "torch":
        return False
    if backend != "triton":
        raise ValueError(f"Unknown backend {backend!r}. Use 'auto', 'triton' or 'torch'.")
    obstacle = triton_obstacle(tensor.device)
    if reason := obstacle.cause if obstacle else unsupported:
        raise BackendUnavailableError(f"Triton cannot run: {reason}. Use backend='torch'.")
    return True


def unsupported_dtype(*tensors: Tensor) -> str | None:
    """The reason to give `use_triton` if a tensor's dtype has no kernel."""
    for tensor in tensors:
        if tensor.dtype not in _TRITON_DTYPES:
            return f"the kernels take float16, bfloat16 and float32, not {tensor.dtype}"
    return None


def triton_obstacle(device: torch.device) -> Obstacle | None:
    """Why no kernel can run on `device`, or None if they can."""
    if not _TRITON_INSTALLED:
        return Obstacle("it is not installed", "Run: pip install triton")
    from stealth_kernels import runtime

    return runtime.obstacle(device)


def triton_is_interpreted() -> bool:
    """Whether kernels run in Triton's interpreter: right answers, at no useful speed."""
    if not _TRITON_INSTALLED:
        return False
    from stealth_kernels import runtime

    return runtime.INTERPRETED
