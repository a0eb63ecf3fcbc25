"""Shares the calls of a compiled loop among torch's own threads.

They spin for a while after each matrix product, so threads of our own would have to fight them
for the cores.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stealth_kernels import compiled
from stealth_kernels.autograd import is_traced

if TYPE_CHECKING:
    from stealth_kernels.ir import Code, Value

_LEAST_SHARED_ROWS = 128
_ARGUMENTS = 19  # at most; a loop ignores those that it does not take


@functools.cache
def launcher() -> Callable[..., None] | None:
    """OpenMP's `GOMP_parallel`, from the runtime that torch is linked to, as it is on Linux."""
    try:
        launch = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
        return launch.GOMP_parallel
    except (AttributeError, OSError):
        return None


def may_share(rows: Tensor) -> bool:
    """Whether there are threads, and enough `rows` to be worth waking them."""
    many = len(rows) >= _LEAST_SHARED_ROWS and torch.get_num_threads() > 1
    return many and launcher() is not None and not is_traced(rows)


def even_shares(rows: Tensor) -> list[tuple[int, int]]:
    """A first row and an end for each thread."""
    parts = torch.get_num_threads() if may_share(rows) else 1
    return list(pairwise(len(rows) * part // parts for part in range(parts + 1)))


def run(
    loops: str,
    name: str,
    arguments: Sequence[Tensor | int],
    shares: Sequence[Sequence[int]],
    *,
    at_once: bool = True,
) -> None:
    """As `call`, but on this thread if there is one share, or if they may not run `at_once`."""
    if at_once and len(shares) > 1:
        call(loops, name, arguments, shares)
    else:
        for share in shares:
            compiled.call(loops, name, *arguments, *share)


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
