"""Shares the calls of a compiled loop among torch's own threads.

They spin for a while after each matrix product, so threads of our own would have to fight them
for the cores.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stealth_kernels import compiled

if TYPE_CHECKING:
    from stealth_kernels.ir import Code, Value

_ARGUMENTS = 18  # at most; a loop ignores those that it does not take


@functools.cache
def launcher() -> Callable[..., None] | None:
    """OpenMP's `GOMP_parallel`, from the runtime that torch is linked to, as it is on Linux."""
    try:
        launch = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
        return launch.GOMP_parallel
    except (AttributeError, OSError):
        return None


def call(
    loops: str, name: str, arguments: Sequence[Tensor | int], shares: Sequence[Sequence[int]]
) -> None:
    """`compiled.call(loops, name, *arguments, *share)` for each share, in any order and at once."""
    launch, common = launcher(), [a.data_ptr() if isinstance(a, Tensor) else a for a in arguments]
    spare = [0] * (_ARGUMENTS - len(common) - len(shares[0]))
    words = [0, len(shares), _address(loops, name).value or 0]
    words += [word for share in shares for word in (*common, *share, *spare)]
    assert launch and len(words) == 3 + _ARGUMENTS * len(shares)
    job = (ctypes.c_int64 * len(words))(*words)
    launch(_address((take_shares,), "take_shares"), job, torch.get_num_threads(), 0)


def take_shares(code: "Code", job: "Value") -> None:
    """`job` holds how many shares are taken, how many there are, the loop, and their arguments."""
    from llvmlite import ir

    builder, one, kind = code.builder, code.constant(1), type(job)
    taken, count = builder.inttoptr(job.raw, one.raw.type.as_pointer()), (job + 8).load()
    signature = ir.FunctionType(ir.VoidType(), [one.raw.type] * _ARGUMENTS)
    loop = builder.inttoptr((job + 16).load().raw, signature.as_pointer())
    for _ in code.range(count):
        share = kind(code, builder.atomic_rmw("add", taken, one.raw, "monotonic"))
        for is_left in code.cases(share, count):
            if is_left:
                own = job + 24 + share * (8 * _ARGUMENTS)
                builder.call(loop, [(own + 8 * place).load().raw for place in range(_ARGUMENTS)])


def _address(loops: compiled.Loops, name: str) -> ctypes.c_void_p:
    library = compiled.library(loops)
    assert not isinstance(library, str), library
    return ctypes.cast(library.functions[name], ctypes.c_void_p)
