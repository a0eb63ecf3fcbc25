"""The implementations that the kernel benchmarks set side by side."""

import timeit
import warnings
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from stealth_kernels import key_attention, sie_pairwise
from tests.kernels.definitions import TOLERANCE, equation_4, equations_9_and_12, real_tokens

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Forced on a GPU, so that the torch path can never be reported as a kernel.
BACKEND = "triton" if DEVICE == "cuda" else "torch"
# The fourth backend, `math`, is what `eager` measures.
SDPA_BACKENDS = (
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
)


def masked_sdpa(q, k, v, key_k, key_v, lengths):
    """Eq. 4 as one would write it with torch's fused attention."""
    real = real_tokens(lengths, q.shape[2])
    keys, values = k + key_k[:, :, None], v + key_v[:, :, None]
    return scaled_dot_product_attention(q, keys, values, attn_mask=real.mT) * real


def attention_of(implementation, inputs):
    """The function, and what the report should add about it. `inputs` are what it will be given."""
    if implementation == "sdpa":
        backend = _fastest_sdpa_backend(inputs)
        return partial(_sdpa_on, backend), {"sdpa_backend": backend.name.lower()}
    if implementation == "torch.compile":
        return _compiled(masked_sdpa), {}
    return equation_4 if implementation == "eager" else partial(key_attention, backend=BACKEND), {}


def sie_of(implementation):
    if implementation == "torch.compile":
        return _compiled(equations_9_and_12)
    fused = partial(sie_pairwise, backend=BACKEND)
    return fused if implementation == "stealth" else equations_9_and_12


def synchronised(run):
    def run_and_wait():
        run()
        torch.cuda.synchronize()

    return run_and_wait if DEVICE == "cuda" else run


def _compiled(function):
    # Past a few shapes, torch.compile would go back to eager code without failing.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def _sdpa_on(backend, *inputs):
    with sdpa_kernel(backend):
        return masked_sdpa(*inputs)


def _fastest_sdpa_backend(inputs):
    if DEVICE == "cpu":
        return SDPBackend.FLASH_ATTENTION  # The only fused one.

    # In the layout that the benchmark will use. On torch 2.11 a bfloat16 backend can give wrong
    # gradients, and a change of layout between calls is the suspected cause.
    upstream = torch.randn_like(inputs[0])

    def run(backend):
        return torch.autograd.grad(_sdpa_on(backend, *inputs), inputs[:5], upstream)

    def is_right(backend):
        ours, theirs = run(backend)[0], run(SDPBackend.EFFICIENT_ATTENTION)[0]
        return (ours - theirs).norm() < TOLERANCE[torch.bfloat16] * theirs.norm()

    seconds = {}
    for backend in SDPA_BACKENDS:
        try:
            with warnings.catch_warnings(action="ignore"):
                if is_right(backend):
                    timer = timeit.Timer(synchronised(partial(run, backend)))
                    seconds[backend] = min(timer.repeat(repeat=10, number=1))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            continue  # This backend does not take a mask, or this dtype.
    if not seconds:
        pytest.skip("no fused SDPA backend takes these inputs")
    return min(seconds, key=seconds.get)
