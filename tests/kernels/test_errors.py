"""Bad input gets a clear error, and a forced backend never falls back."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from stealth_kernels import BackendUnavailableError, cosine_distances, key_attention, sie_pairwise
from stealth_kernels.backends import triton_is_interpreted, use_triton

Q = torch.zeros(2, 3, 5, 16)
Z = torch.ones(4, 8)
CALLS = [
    lambda backend: key_attention(Q, Q, Q, backend=backend),
    lambda backend: sie_pairwise(Z, Z, backend=backend),
    lambda backend: sie_pairwise(Z[:1], Z[:1], backend=backend),
    lambda backend: cosine_distances(Z, Z, backend=backend),
]
ON_A_GPU = SimpleNamespace(is_cuda=True, device=torch.device("cuda", 0))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": Q[0]}, ValueError, r"q must have shape \[batch, heads, tokens, head_size\]"),
        ({"k": Q[:, :, :4]}, ValueError, r"k must have shape \[2, 3, 5, 16\] to match q"),
        ({"v": Q.half()}, TypeError, "must share a dtype"),
        ({"q": Q.long()}, TypeError, "q must have dtype .* not torch.int64"),
        ({"v": Q.to("meta")}, ValueError, "v is on meta but q is on cpu"),
        ({"key_k": Q[:, :, 0, :8]}, ValueError, r"key_k must have shape \[2, 3, 16\]"),
        ({"key_v": Q}, ValueError, r"key_v must have shape \[batch, heads, head_size\]"),
        ({"lengths": [5, 5]}, TypeError, "lengths must be a torch.Tensor, not list"),
        ({"lengths": torch.ones(2)}, TypeError, "lengths must have dtype torch.int64"),
        ({"lengths": torch.tensor([5])}, ValueError, r"lengths must have shape \[2\]"),
        ({"lengths": torch.tensor([5, 5], device="meta")}, ValueError, "lengths is on meta"),
    ],
)
def test_bad_attention_input(changes, error, message):
    with pytest.raises(error, match=message):
        key_attention(**{"q": Q, "k": Q, "v": Q} | changes)


@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        (sie_pairwise, (Z[0], Z), ValueError, r"z must have shape \[batch, width\]"),
        (sie_pairwise, (Z, Z[:3]), ValueError, r"g must have shape \[4, 8\] to match z"),
        (sie_pairwise, (Z, Z.int()), TypeError, "g must have dtype"),
        (sie_pairwise, (Z, Z.to("meta")), ValueError, "g is on meta"),
        (sie_pairwise, (Z, Z, -1), ValueError, "concentration must be"),
        (sie_pairwise, (Z, Z, torch.nan), ValueError, "concentration must be"),
        (cosine_distances, (Z, Z[:, :7]), ValueError, r"b must have shape \[4, 8\] to match a"),
        (cosine_distances, (Z.numpy(), Z), TypeError, "a must be a torch.Tensor"),
        (cosine_distances, (Z, Z.to("meta")), ValueError, "b is on meta"),
    ],
)
def test_bad_distance_input(function, args, error, message):
    with pytest.raises(error, match=message):
        function(*args)


@pytest.mark.parametrize("call", CALLS)
def test_unknown_backend(call):
    with pytest.raises(ValueError, match="Unknown backend 'cuda'"):
        call("cuda")


@pytest.mark.parametrize("call", CALLS)
def test_forced_triton_on_a_cpu_says_why(triton, monkeypatch, call):
    monkeypatch.setattr("stealth_kernels.runtime.INTERPRETED", False)
    with pytest.raises(BackendUnavailableError, match="on cpu, not on a CUDA device"):
        call("triton")


def test_forced_triton_names_input_that_it_cannot_take(triton, device):
    q, z, wide = Q.to(device), Z.to(device), torch.zeros(1, 1, 1, 129, device=device)
    with pytest.raises(BackendUnavailableError, match="head sizes of 1 to 128, not 129"):
        key_attention(wide, wide, wide, backend="triton")
    with pytest.raises(BackendUnavailableError, match=r"not torch\.float64"):
        sie_pairwise(z, z.double(), backend="triton")
    if triton_is_interpreted():
        with pytest.raises(BackendUnavailableError, match="cannot multiply bfloat16"):
            key_attention(*[q.bfloat16()] * 3, backend="triton")


@pytest.mark.parametrize(
    ("fact", "value", "reason"),
    [
        ("stealth_kernels.backends._TRITON_INSTALLED", False, "not installed"),
        ("stealth_kernels.runtime._VERSION", (3, 5), "need 3.6 or later"),
        ("stealth_kernels.runtime._CAPABILITIES", [(7, 5)], "older than the A100"),
        ("stealth_kernels.runtime._HAS_C_COMPILER", False, "needs a C compiler"),
        ("torch.version.hip", "7.0", "NVIDIA"),
    ],
)
def test_auto_uses_triton_on_cuda_until_something_stops_it(
    triton, monkeypatch, fact, value, reason
):
    monkeypatch.setattr("stealth_kernels.runtime.INTERPRETED", False)
    monkeypatch.setattr("stealth_kernels.runtime._CAPABILITIES", [(8, 0)])
    monkeypatch.setattr("stealth_kernels.runtime._HAS_C_COMPILER", True)
    monkeypatch.setattr("stealth_kernels.runtime._first_launch", lambda gpu: None)
    assert use_triton("auto", ON_A_GPU)
    assert not use_triton("auto", ON_A_GPU, "the input is unsupported")
    assert not use_triton("torch", ON_A_GPU)

    monkeypatch.setattr(fact, value)
    assert not use_triton("auto", ON_A_GPU)
    with pytest.raises(BackendUnavailableError, match=reason):
        use_triton("triton", ON_A_GPU)


def test_the_cpu_path_imports_neither_triton_nor_the_model():
    script = """
import sys, torch, stealth_kernels as kernels
x = torch.randn(2, 2, 4, 16, requires_grad=True)
z = kernels.key_attention(x, x, x, lengths=torch.tensor([4, 1])).sum((1, 2))
(sum(kernels.sie_pairwise(z, z)) + kernels.cosine_distances(z, z).sum()).backward()
print(sorted({"triton", "torch._dynamo", "stealth_model"} & set(sys.modules)))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"[]"
