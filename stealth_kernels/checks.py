"""Input checks shared by the public functions. They read shapes and types, never values."""

import torch
from torch import Tensor

FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
INDEX_DTYPES = (torch.int64, torch.int32)


def check_tensor(
    name: str,
    tensor: Tensor,
    axes: tuple[str, ...],
    dtypes: tuple[torch.dtype, ...] = FLOAT_DTYPES,
) -> None:
    """Require a tensor with one dimension for each name in `axes`, and one of `dtypes`."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}.")
    if tensor.ndim != len(axes):
        raise ValueError(f"{name} must have shape [{', '.join(axes)}], not {list(tensor.shape)}.")
    if tensor.dtype not in dtypes:
        allowed = " or ".join(str(dtype) for dtype in dtypes)
        raise TypeError(f"{name} must have dtype {allowed}, not {tensor.dtype}.")


def check_matches(
    name: str, tensor: Tensor, shape: tuple[int, ...], other_name: str, other: Tensor
) -> None:
    """Require the `shape` that `other` implies, on `other`'s device."""
    if tensor.shape != shape:
        raise ValueError(
            f"{name} must have shape {list(shape)} to match {other_name}, not {list(tensor.shape)}."
        )
    if tensor.device != other.device:
        raise ValueError(
            f"{name} is on {tensor.device} but {other_name} is on {other.device}. "
            "Move them to one device."
        )
