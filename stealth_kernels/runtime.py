"""What Triton can do in this process, and how a kernel is launched. Imported on first use.

Facts are gathered at import, so that `torch.compile` sees them as constants.
"""

import os
import shutil
from typing import Any

import torch
import triton

_OLDEST_TRITON = (3, 6)
_OLDEST_CAPABILITY = (8, 0)

INTERPRETED: bool = triton.knobs.runtime.interpret
_VERSION = tuple(int(part) for part in triton.__version__.split(".")[:2])
_HAS_C_COMPILER = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
_CAPABILITIES = tuple(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))


def obstacle(device: torch.device) -> str | None:
    """Why the installed Triton cannot run a kernel on `device`, or None if it can."""
    if _VERSION < _OLDEST_TRITON:
        return f"version {triton.__version__} is installed, and the kernels need 3.6 or later"
    if INTERPRETED and device.type in ("cpu", "cuda"):
        return None
    if device.type != "cuda":
        return f"the tensors are on {device}, not on a CUDA device, and TRITON_INTERPRET is not 1"
    if torch.version.hip:
        return "the kernels are written for NVIDIA GPUs"
    if _CAPABILITIES[device.index or 0] < _OLDEST_CAPABILITY:
        return "this GPU is older than the A100 (compute capability 8.0)"
    if not _HAS_C_COMPILER:
        return "it needs a C compiler to launch kernels, and neither gcc nor clang is on the PATH"
    return None


def architecture(device: torch.device) -> int:
    """Whose tiles `device` gets: 90 on Hopper, else 80, whose tiles fit every later GPU."""
    return 90 if device.type == "cuda" and _CAPABILITIES[device.index or 0][0] == 9 else 80


def launch(kernel: Any, programs: int, *args: Any, **options: Any) -> None:
    """Run `programs` instances of `kernel(*args)` on the device of the first argument.

    The grid is flat because CUDA allows 2^31 - 1 programs on its first axis, and only 65,535 on
    the others. Triton launches on the current device, wherever the tensors are, and warns from
    3.9 on unless told whether to fuse multiplications with additions.
    """
    if programs:
        with torch.cuda.device_of(args[0]):
            kernel[(programs,)](*args, enable_fp_fusion=True, **options)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
