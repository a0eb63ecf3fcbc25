"""Calls the compiled scan loops on CPU tensors. They are built on first use, with no C compiler."""

import functools
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from stealth_kernels.scan_ir import Library

Stages = tuple[tuple[int, int], ...]  # see `scan_networks`

ROW_BYTES = 64  # rows wider than one word are a multiple of this


@functools.cache
def library() -> "Library | str":
    """The compiled loops, or why there are none."""
    try:
        from stealth_kernels.scan_ir import Library
        from stealth_kernels.scan_loops import KERNELS

        return Library(KERNELS)
    except ImportError:
        return "llvmlite is not installed"
    except OSError:
        return "this system does not let a process compile code for itself"
    except RuntimeError:
        return "LLVM cannot compile for this processor"


def obstacle(device: torch.device) -> str | None:
    """Why the compiled loops cannot run on `device`, or None if they can."""
    if device.type != "cpu":
        return f"the tensors are on {device}, not on the CPU"
    compiled = library()
    return compiled if isinstance(compiled, str) else None


def call(name: str, *arguments: Tensor | int) -> None:
    """Run a loop. It trusts its sizes, so only the functions below may call it."""
    compiled = library()
    assert not isinstance(compiled, str), compiled
    compiled.functions[name](*(a.data_ptr() if isinstance(a, Tensor) else a for a in arguments))


def exchange(items: Tensor, stages: Stages) -> Tensor:
    """Run `items` [words, size] through a network in place; return swaps [stages, size / 2]."""
    words, size = _checked(items).shape
    swaps = items.new_empty(len(stages), size // 2, dtype=torch.int8)
    call("exchange", items, words, size, _packed(stages), len(stages), swaps)
    return swaps


def undo(rows: Tensor, stages: Stages, swaps: Tensor) -> None:
    """Run `rows` [size, width] backwards through recorded swaps, in place."""
    size, width = _checked(rows).shape
    call("undo", rows, width * 8, size, _packed(stages), len(stages), swaps)


def collect(table: Tensor, keep: Tensor, stages: Stages, swaps: Tensor) -> Tensor:
    """Undo `swaps` on each block of `table`, and overlay the rows that `keep` [blocks, size] marks.

    Returns `[size, width]`.
    """
    size, (length, width) = keep.shape[1], _checked(table).shape
    block, out = table.new_zeros(2, size, width)
    network = (size, _packed(stages), len(stages), swaps, swaps.stride(0))
    call("collect", table, length, width * 8, *network, _masks(keep), block, out)
    return out


def repeat_previous(rows: Tensor, repeats: Tensor) -> None:
    """From the top down, copy the row above into each zero row that `repeats` [size] marks."""
    size, width = _checked(rows).shape
    call("blend", rows[1:], rows, width * 8, size - 1, _masks(repeats[1:]))


def walk(starts: Tensor, strides: Tensor) -> Tensor:
    landings = strides.new_empty(len(starts), dtype=torch.bool)
    strides = _checked(strides.expand(len(starts)).contiguous())
    call("walk", _masks(starts), strides, len(starts), landings)
    return landings


def _checked(words: Tensor) -> Tensor:
    if words.dtype != torch.int64 or not words.is_contiguous() or not words.is_cpu:
        raise ValueError("The compiled scan takes contiguous int64 tensors on the CPU.")
    return words


def _masks(flags: Tensor) -> Tensor:
    return -flags.to("cpu", torch.int8).contiguous()


@functools.cache
def _packed(stages: Stages) -> Tensor:
    return torch.tensor(stages, device="cpu")
