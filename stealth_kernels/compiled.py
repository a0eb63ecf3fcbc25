"""Runs loops that are compiled for this CPU on first use, with no C compiler.

A set of loops is named by its module, which lists them in `LOOPS` and writes them with `ir`.
Loops that are made while the program runs are given as a tuple.
"""

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from stealth_kernels.ir import Library

Loops = str | tuple[Callable[..., None], ...]


@functools.cache
def library(loops: Loops) -> "Library | str":
    """The compiled loops, or why there are none."""
    try:
        from stealth_kernels.ir import Library

        return Library(importlib.import_module(loops).LOOPS if isinstance(loops, str) else loops)
    except ImportError:
        return "llvmlite is not installed"
    except OSError:
        return "this system does not let a process compile code for itself"
    except RuntimeError:
        return "LLVM cannot compile for this processor"


def obstacle(loops: Loops, device: torch.device) -> str | None:
    """Why the loops cannot run on `device`, or None if they can."""
    if device.type != "cpu":
        return f"the tensors are on {device}, not on the CPU"
    compiled = library(loops)
    return compiled if isinstance(compiled, str) else None


def call(loops: Loops, name: str, *arguments: Tensor | int) -> None:
    """Run a loop. It trusts its sizes, so only the kernel that owns it may call it."""
    compiled = library(loops)
    assert not isinstance(compiled, str), compiled
    compiled.functions[name](*[a.data_ptr() if isinstance(a, Tensor) else a for a in arguments])
