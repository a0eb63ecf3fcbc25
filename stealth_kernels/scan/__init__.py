"""Look-ups in which no address, branch or shape depends on what is looked up.

The definitions are in portable torch. On the CPU, `auto` runs compiled SIMD loops instead
(`native`), and on CUDA, Triton kernels. All give the same result.
Integers are int64. Arguments called *secret* are only ever operands of arithmetic.

`fixed` promises that a table never changes. The CPU then keeps a rearranged copy for as long as the
table lives, in which a few things are much quicker to look up.
"""

from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

from stealth_kernels.backends import BackendUnavailableError, use_triton
from stealth_kernels.scan import definition, few, native
from stealth_kernels.scan.fusion import shifted

ScanBackend = Literal["auto", "triton", "native", "torch"]

KEY_BITS = 61  # each word of a key or a query lies in [0, 2**KEY_BITS]


def choose_backend(backend: ScanBackend, tensor: Tensor) -> ScanBackend:
    """The backend that a call on `tensor` gets; raises if a forced one cannot run."""
    if backend != "native" and use_triton(backend, tensor):
        return "triton"
    if backend == "torch":
        return "torch"
    obstacle = native.obstacle(tensor.device)
    if obstacle and backend == "native":
        raise BackendUnavailableError(f"The compiled scan cannot run: {obstacle}.")
    return "torch" if obstacle else "native"


def _implementation(backend: ScanBackend, tensor: Tensor) -> ModuleType:
    """The module whose `sum_steps`, `walk`, `viterbi` and `fetch` serve a call on `tensor`."""
    chosen = choose_backend(backend, tensor)
    if chosen == "triton":
        from stealth_kernels.scan import ops

        return ops
    return native if chosen == "native" else definition


def search(
    keys: Tensor,
    values: Tensor,
    queries: Tensor,
    backend: ScanBackend = "auto",
    *,
    fixed: bool = False,
) -> Tensor:
    """For each query, the value of the last key that is not above it, or 0 if there is none.

    Args:
        keys: `[words, size]`, in dictionary order. They may repeat, and may be secret.
        values: `[size]`, under 2**30 in magnitude. They may be secret.
        queries: `[words, count]`, secret.
    """
    implementation = _implementation(backend, queries)
    are_few = implementation is native and queries.shape[1] <= few.MOST_QUERIES
    if fixed and are_few and few.can_run(keys.device):
        return few.search(keys, values, queries)
    steps = values - shifted(values, 1)  # an answer is the sum of the steps up to its query
    return implementation.sum_steps(keys, steps, queries)


def compact(values: Tensor, origins: Tensor, longest: int, backend: ScanBackend = "auto") -> Tensor:
    """Within each stretch, move the non-zero values to the front, in order.

    Args:
        values: `[count]`, secret.
        origins: `[count]`, the index at which each position's stretch begins.
        longest: a bound on the length of a stretch.
    """
    if backend != "triton" and choose_backend(backend, values) == "native":
        return native.compact(values, origins, longest)
    items = torch.stack([values, gaps_before(values, origins)])
    for bit in range((longest - 1).bit_length()):  # low bits first, so that nothing collides
        moving = items * ((items[1] >> bit) & 1)
        items = items - moving + shifted(moving, -(1 << bit))
    return items[0]


def walk(starts: Tensor, strides: Tensor, longest: int, backend: ScanBackend = "auto") -> Tensor:
    """Mark where one lands by jumping `strides[i]` from each landing `i`, afresh from each start.

    A stride of 0 ends a walk. Marks `longest` or more places after their start mean nothing.

    Args:
        starts: `[count]` booleans, secret; the first is true.
        strides: `[count]`, secret.
    """
    return _implementation(backend, strides).walk(starts, strides, longest)


def viterbi(starts: Tensor, costs: Tensor, longest: int, backend: ScanBackend = "auto") -> Tensor:
    """For each place, the length of the last step of the cheapest path from its start through it.

    Costs are added in float64, in the path's order, and the longest step wins a tie. Lengths
    `longest` or more places after their start mean nothing.

    Args:
        starts: `[count]` booleans, secret; the first is true.
        costs: `[count, reach]` float64, secret, finite and not negative. Column `n` is the cost of
            the step over a place and the `n` before it. One that passes a start must be too dear.
    """
    return _implementation(backend, costs).viterbi(starts, costs, longest)


def fetch(
    table: Tensor, ids: Tensor, backend: ScanBackend = "auto", *, fixed: bool = False
) -> Tensor:
    """`table[ids]`, bit for bit, by reading every row. An id outside the table gives zeros.

    Args:
        table: `[size, width]`, of any dtype.
        ids: `[count]`, secret.
    """
    implementation = _implementation(backend, table)
    if implementation is native and ids.shape[0] <= few.MOST_IDS and few.can_run(ids.device):
        return few.fetch(table, ids, fixed)
    return implementation.fetch(table.contiguous().view(torch.uint8), ids).view(table.dtype)


def gaps_before(values: Tensor, origins: Tensor) -> Tensor:
    """For each non-zero value, the number of zeros between its origin and itself."""
    zero = values == 0
    zeros = shifted(zero.cumsum(0), 1)
    return (zeros - zeros[origins]) * ~zero
