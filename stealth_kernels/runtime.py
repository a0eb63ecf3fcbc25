"""What Triton can do in this process, and how a kernel is launched. Imported on first use.

Facts are gathered at import, so that `torch.compile` sees them as constants.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

import torch
import triton

from stealth_kernels.obstacle import Obstacle

_OLDEST_TRITON = (3, 6)
_OLDEST_CAPABILITY = (8, 0)
_INSTALL_HEADERS = (
    "Install Python's headers. On Debian or Ubuntu, run: "
    f"apt install python{sys.version_info.major}.{sys.version_info.minor}-dev"
)

INTERPRETED: bool = triton.knobs.runtime.interpret
_VERSION = tuple(int(part) for part in triton.__version__.split(".")[:2])
_HAS_C_COMPILER = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
_CAPABILITIES = tuple(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))


def obstacle(device: torch.device) -> Obstacle | None:
    """Why the installed Triton cannot run a kernel on `device`, or None if it can."""
    if _VERSION < _OLDEST_TRITON:
        cause = f"version {triton.__version__} is installed, and the kernels need 3.6 or later"
        return Obstacle(cause, "Install torch 2.11 or later, with the Triton that it pins.")
    if INTERPRETED and device.type in ("cpu", "cuda"):
        return None
    if device.type != "cuda":
        cause = f"the tensors are on {device}, not on a CUDA device, and TRITON_INTERPRET is not 1"
        return Obstacle(cause, "Move them to a GPU.")
    if torch.version.hip:
        return Obstacle("the kernels are written for NVIDIA GPUs", "Use one of those.")
    if _CAPABILITIES[device.index or 0] < _OLDEST_CAPABILITY:
        cause = "this GPU is older than the A100 (compute capability 8.0)"
        return Obstacle(cause, "Use a newer GPU.")
    if not _HAS_C_COMPILER:
        cause = "it needs a C compiler to launch kernels, and neither gcc nor clang is on the PATH"
        return Obstacle(cause, f"Install gcc. {_INSTALL_HEADERS}")
    # A launch cannot be traced, and what torch compiles for a GPU needs Triton in any case.
    return None if torch.compiler.is_compiling() else _first_launch(device.index or 0)


@triton.jit
def _nothing(number):  # type: ignore[no-untyped-def]
    pass


@cache
def _first_launch(gpu: int) -> Obstacle | None:
    """Only a launch has Triton build its C modules and load a kernel, so only that shows it can."""
    try:
        with torch.cuda.device(gpu):
            _nothing[(1,)](0, enable_fp_fusion=True)
    except Exception as error:  # the C compiler's, the driver's, the cache's and Triton's own
        headers = Path(sysconfig.get_path("include", "posix_prefix"))
        if isinstance(error, subprocess.CalledProcessError) and not (headers / "Python.h").exists():
            cause = f"it needs Python's headers to launch kernels, and {headers} has no Python.h"
            return Obstacle(cause, _INSTALL_HEADERS)
        said = " ".join(str(error).split())[:200]
        return Obstacle(
            f"a trial launch failed with {type(error).__name__}: {said}",
            "Check the C compiler, the NVIDIA driver, and that TRITON_CACHE_DIR is writable.",
        )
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
