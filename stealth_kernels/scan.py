"""Look-ups in which no address, branch or shape depends on what is looked up.

Each function has a definition in portable torch. On the CPU, `auto` runs compiled SIMD loops
instead (`scan_native`), and on CUDA, Triton kernels (`scan_triton`). All give the same result.
Integers are int64. Arguments called *secret* are only ever operands of arithmetic.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import scan_native, scan_networks
from stealth_kernels.backends import BackendUnavailableError, use_triton

ScanBackend = Literal["auto", "triton", "native", "torch"]

KEY_BITS = 61  # each word of a key or a query lies in [0, 2**KEY_BITS]
_ONE_HOT_ROWS = 256  # 31 MB of one-hot rows for BERT's vocabulary


def choose_backend(backend: ScanBackend, tensor: Tensor) -> ScanBackend:
    """The backend that a call on `tensor` gets; raises if a forced one cannot run."""
    if backend != "native" and use_triton(backend, tensor):
        return "triton"
    if backend == "torch":
        return "torch"
    obstacle = scan_native.obstacle(tensor.device)
    if obstacle and backend == "native":
        raise BackendUnavailableError(f"The compiled scan cannot run: {obstacle}.")
    return "torch" if obstacle else "native"


def search(keys: Tensor, values: Tensor, queries: Tensor, backend: ScanBackend = "auto") -> Tensor:
    """For each query, the value of the last key that is not above it, or 0 if there is none.

    Args:
        keys: `[words, size]`, distinct, in dictionary order.
        values: `[size]`, under 2**30 in magnitude.
        queries: `[words, count]`, secret.
    """
    steps = values - shifted(values, 1)  # an answer is the sum of the steps up to its query
    chosen = choose_backend(backend, queries)
    if chosen == "triton":
        from stealth_kernels import scan_triton

        return scan_triton.sum_steps(keys, steps, queries)
    return scan_networks.sum_steps(keys, steps, queries, native=chosen == "native")


def compact(values: Tensor, origins: Tensor, longest: int) -> Tensor:
    """Within each stretch, move the non-zero values to the front, in order.

    Args:
        values: `[count]`, secret.
        origins: `[count]`, the index at which each position's stretch begins.
        longest: a bound on the length of a stretch.
    """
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
    chosen = choose_backend(backend, strides)
    if chosen == "triton":
        from stealth_kernels import scan_triton

        return scan_triton.walk(starts, strides, longest)
    if chosen == "native":
        return scan_native.walk(starts, strides)
    # Rows of `longest` places are walked side by side, each after a run-up through the one before.
    both = pad(torch.stack([~starts, strides]), (longest, -len(starts) % longest))
    carries, jumps = both.unfold(1, 2 * longest, longest).transpose(1, 2).contiguous()
    left = torch.zeros_like(jumps[0])
    landings = []
    for carry, jump in zip(carries, jumps, strict=True):
        left = left * carry
        landings.append(left == 0)
        left = left - 1 + landings[-1] * jump
    return torch.stack(landings[longest:], 1).flatten()[: len(starts)]


def fetch(table: Tensor, ids: Tensor, backend: ScanBackend = "auto") -> Tensor:
    """`table[ids]`, by reading every row.

    Args:
        table: `[size, width]`, finite floats.
        ids: `[count]`, secret.
    """
    chosen = choose_backend(backend, table)
    if chosen == "triton":
        from stealth_kernels import scan_triton

        return scan_triton.fetch(table, ids)
    if chosen == "native":
        return scan_networks.fetch(table, ids)
    rows = torch.arange(len(table), device=table.device)
    with torch.autocast(table.device.type, enabled=False):
        blocks = ids[:, None].split(_ONE_HOT_ROWS)
        return torch.cat([(block == rows).to(table.dtype) @ table for block in blocks])


def shifted(values: Tensor, by: int) -> Tensor:
    """Move the last axis `by` places to the right (to the left if negative), filling with 0."""
    by = max(-values.shape[-1], min(by, values.shape[-1]))
    return pad(values, (by, -by))


def gaps_before(values: Tensor, origins: Tensor) -> Tensor:
    """For each non-zero value, the number of zeros between its origin and itself."""
    zero = values == 0
    zeros = shifted(zero.cumsum(0), 1)
    return (zeros - zeros[origins]) * ~zero
