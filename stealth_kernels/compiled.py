"""Runs loops that are compiled for this CPU on first use, with no C compiler.

A set of loops is named by its module, which lists them in `LOOPS` and writes them with `ir`.
"""

import functools
import importlib
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from stealth_kernels.ir import Library


@functools.cache
def library(loops: str) -> "Library | str":
    """The compiled loops, or why there are none."""
    try:
        from stealth_kernels.ir import Library

        return Library(importlib.import_module(loops).LOOPS)
    except ImportError:
        return "llvmlite is not installed"
    except OSError:
        return "this system does not let a process compile code for itself"
    except RuntimeError:
        return "LLVM cannot compile for this processor"


def obstacle(loops: str, device: torch.device) -> str | None:
    """Why the loops cannot run on `device`, or None if they can."""
    if device.type != "cpu":
        return f"the tensors are on {device}, not on the CPU"
    compiled = library(loops)
    return compiled if isinstance(compiled, str) else None


def call(loops: str, name: str, *arguments: Tensor | int) -> None:
    """Run a loop. It trusts its sizes, so only the kernel that owns it may call it."""
    compiled = library(loops)
    assert not isinstance(compiled, str), compiled
    compiled.functions[name](*(a.data_ptr() if isinstance(a, Tensor) else a for a in arguments))
