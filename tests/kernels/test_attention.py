"""`key_attention` against Eq. 4 written out literally, in float64."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stealth_kernels import key_attention
from stealth_kernels.backends import triton_is_interpreted
from tests.kernels.definitions import (
    assert_matches,
    equation_4,
    in_float64,
    real_tokens,
    with_gradients,
)
from tests.kernels.memory import peak_bytes

LENGTHS = [0, 1, 7, 63, 65, 129]


@pytest.fixture
def make(device):
    def make(batch, heads, tokens, head_size, dtype=torch.float32):
        """q, k, v, key_k and key_v, then an upstream gradient."""
        random = partial(torch.randn, dtype=dtype, device=device)
        *qkv, upstream = random(4, batch, heads, tokens, head_size)
        return [*qkv, *random(2, batch, heads, head_size)], upstream

    return make


def check(backend, inputs, lengths, upstream, *, poison=False):
    """Compare the output and all five gradients. `poison` fills all padding with NaN."""
    q = inputs[0]
    lengths = torch.as_tensor(lengths, device=q.device)
    expected = in_float64(partial(equation_4, lengths=lengths), inputs, upstream)
    padding = ~real_tokens(lengths, q.shape[2])
    if poison:
        *qkv, upstream = (x.masked_fill(padding, torch.nan) for x in (*inputs[:3], upstream))
        inputs = [*qkv, *inputs[3:]]
    attend = partial(key_attention, lengths=lengths, backend=backend)
    actual = with_gradients(attend, inputs, upstream)
    for result, wanted in zip(actual, expected, strict=True):
        assert result.dtype == q.dtype
        assert_matches(result, wanted, q.dtype, at_least=1)
    assert not any(result.masked_select(padding).any() for result in actual[:4])
    assert not actual[4].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("head_size", [16, 32, 48, 64, 128])
def test_every_length_with_nan_in_the_padding(backend, make, head_size, dtype):
    if backend == "triton" and dtype == torch.bfloat16 and triton_is_interpreted():
        pytest.skip("Triton's interpreter cannot multiply bfloat16 matrices")
    inputs, upstream = make(len(LENGTHS), 1, 129, head_size, dtype)
    check(backend, inputs, LENGTHS, upstream, poison=True)


@pytest.mark.parametrize(("batch", "heads"), [(1, 3), (2, 3), (67, 1)])
def test_batches(backend, make, batch, heads):
    inputs, upstream = make(batch, heads, 7, 16)
    check(backend, inputs, 7 - torch.arange(batch) % 8, upstream)


@pytest.mark.parametrize("shape", [(0, 2, 5, 16), (2, 2, 0, 16), (1, 1, 1, 1), (1, 2, 64, 20)])
def test_empty_and_odd_shapes(backend, make, shape):
    inputs, upstream = make(*shape)
    check(backend, inputs, torch.full(shape[:1], shape[2]), upstream)


@pytest.mark.parametrize("layout", ["packed", "each its own", "spaced columns"])
def test_strided_inputs(backend, make, device, layout):
    inputs, upstream = make(2, 2, 65, 16)
    random = partial(torch.randn, device=device)
    if layout == "packed":
        inputs[:3] = random(2, 65, 3, 2, 16).permute(2, 0, 3, 1, 4)
    elif layout == "each its own":
        inputs[0] = random(2, 2, 130, 19)[:, :, ::2, 3:]
        inputs[1] = random(2, 1, 65, 16).expand(2, 2, 65, 16)
        upstream = random(65, 2, 2, 16).permute(2, 1, 0, 3)
    else:
        inputs[1] = random(2, 2, 16, 65).mT
        inputs[2] = random(2, 2, 65, 32)[..., ::2]
    inputs[4] = random(16, 2, 2).permute(2, 1, 0)
    lengths = torch.tensor([65, 0, 7, 0], device=device)[::2]
    check(backend, inputs, lengths, upstream)


@pytest.mark.parametrize("stored", [(), (16,)], ids=["from a sum", "from pooling"])
def test_upstream_gradient_with_stride_zero(backend, make, device, stored):
    inputs, upstream = make(2, 2, 9, 16)
    check(backend, inputs, [9, 4], torch.randn(stored, device=device).expand_as(upstream))


@pytest.mark.parametrize("given", [(), ("key_k",), ("key_v",)], ids=str)
def test_key_terms_and_lengths_are_optional(backend, make, device, given):
    (q, k, v, term, _), upstream = make(1, 2, 9, 16)
    inputs = [q, k, v, *[term] * len(given)]

    def literal(q, k, v, *terms):
        zeros = dict.fromkeys(["key_k", "key_v"], torch.zeros_like(q[:, :, 0]))
        terms = zeros | dict(zip(given, terms, strict=True))
        return equation_4(q, k, v, **terms, lengths=torch.tensor([9], device=device))

    def attend(q, k, v, *terms):
        return key_attention(q, k, v, **dict(zip(given, terms, strict=True)), backend=backend)

    expected = in_float64(literal, inputs, upstream)
    for result, wanted in zip(with_gradients(attend, inputs, upstream), expected, strict=True):
        assert_matches(result, wanted, torch.float32, at_least=1)


def test_key_terms_in_another_dtype_summed_over_many_tiles(backend, make, device):
    inputs, upstream = make(1, 1, 520, 16, torch.float16)
    inputs[3:] = inputs[3].double(), inputs[4].float()
    *_, d_key_k, d_key_v = with_gradients(partial(key_attention, backend=backend), inputs, upstream)
    assert (d_key_k.dtype, d_key_v.dtype) == (torch.float64, torch.float32)
    assert not d_key_k.any()
    assert_matches(d_key_v, upstream.double().sum(2), torch.float16)


def test_lengths_out_of_range_act_as_the_nearer_bound(backend, make, device):
    inputs, _ = make(2, 1, 9, 16)
    wild = torch.tensor([-3, 2**31 - 1], dtype=torch.int32, device=device)
    expected = equation_4(*inputs, torch.tensor([0, 9], device=device))
    assert_matches(key_attention(*inputs, wild, backend), expected, torch.float32)


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_beyond_the_range_of_exp(backend, make, device, sign):
    inputs, upstream = make(1, 1, 70, 16)
    inputs[0][..., 0], inputs[1][..., 0] = 20, 20 * sign
    attend = partial(key_attention, lengths=torch.tensor([67], device=device), backend=backend)
    literal = partial(equation_4, lengths=attend.keywords["lengths"])
    expected = in_float64(literal, inputs, upstream)
    # A score of 100 is itself rounded by 1e-5, and gradients here cancel terms of size 20.
    for result, wanted in zip(with_gradients(attend, inputs, upstream), expected, strict=True):
        assert_matches(result, wanted, torch.float32, at_least=20)


def test_offsets_past_2_to_the_31(triton, make, device):
    """Each of the three strides in turn. Memory that is never touched costs a CPU nothing."""
    step = 2**30 + 16
    try:
        memory = torch.empty(2 * step + 1024, dtype=torch.float16, device=device)
    except RuntimeError:
        pytest.skip("needs 4.3 GB of address space")
    inputs, upstream = make(3, 3, 3, 16, torch.float16)
    for index, strides in enumerate([(step, 48, 16), (48, step, 16), (48, 16, step)]):
        far = memory.as_strided((3, 3, 3, 16), (*strides, 1), 256 * index)
        inputs[index] = far.copy_(inputs[index])
    check("triton", inputs, [3, 2, 3], upstream)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU; test_compile has the grid")
def test_more_than_65535_heads_in_a_batch(triton, make):
    inputs, upstream = make(5500, 12, 3, 16)
    check("triton", inputs, torch.arange(5500) % 4, upstream)


def test_padding_tiles_are_skipped(triton, make, monkeypatch):
    if not triton_is_interpreted():
        pytest.skip("counts the interpreter's matrix products")
    from triton.runtime.interpreter import interpreter_builder as builder

    multiply, calls = builder.create_dot, []
    monkeypatch.setattr(builder, "create_dot", lambda *args: calls.append(1) or multiply(*args))

    def products(tokens, length):
        calls.clear()
        inputs, upstream = make(1, 1, tokens, 16)
        check("triton", inputs, [length], upstream)
        return len(calls)

    assert products(300, 0) == 0 < products(300, 7) == products(7, 7)


def test_kernels_allocate_little_beyond_their_results(triton, make, device, monkeypatch):
    monkeypatch.setattr("stealth_kernels.runtime.launch", lambda *args, **options: None)
    inputs, upstream = make(2, 2, 2048, 64)
    attend = partial(key_attention, backend="triton")
    peak = peak_bytes(lambda: with_gradients(attend, inputs, upstream), device)
    assert 4 <= peak / upstream.nbytes < 4.2  # The output and three gradients.


def test_torch_path_runs_the_same_operations_whatever_the_lengths(make, device):
    inputs, _ = make(2, 2, 9, 16)

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.seen.append((str(operation), [getattr(arg, "shape", None) for arg in args]))
            return operation(*args, **(kwargs or {}))

    def operations(lengths):
        recorder, lengths = Recorder(), torch.tensor(lengths, device=device)
        recorder.seen = []
        with recorder:
            key_attention(*inputs, lengths, "torch")
        return recorder.seen

    seen = operations([0, 3])
    assert seen == operations([9, 9])
    reads_values = ("_local_scalar_dense", "nonzero", "index", "gather", "masked_select")
    assert not [name for name, _ in seen if any(word in name for word in reads_values)]
