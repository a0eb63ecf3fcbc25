"""The kernels inside a model: whole steps, autocast, checkpointing and `torch.compile`."""

from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from stealth_kernels import cosine_distances, key_attention, sie_pairwise
from stealth_kernels.backends import triton_is_interpreted
from tests.kernels.definitions import assert_matches, equation_4, equations_9_and_12, with_gradients
from tests.kernels.student import Student


@pytest.fixture
def student(device):
    return lambda: Student(2, 2, 16, torch.tensor([9, 1, 4]), dim=24).to(device)


def through(backend):
    return partial(key_attention, backend=backend), partial(sie_pairwise, backend=backend)


def assert_same_step(actual, expected, dtype=torch.float32):
    for result, wanted in zip(actual, expected, strict=True):
        assert_matches(result, wanted, dtype)


def test_a_training_step_through_the_kernels_matches_the_torch_path(triton, student):
    def step(backend):
        model = student()
        before = torch.nn.utils.parameters_to_vector(model.parameters())
        loss = model(*through(backend))
        loss.backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
        torch.optim.SGD(model.parameters(), lr=1).step()
        return loss, torch.nn.utils.parameters_to_vector(model.parameters()) - before

    assert_same_step(step("triton"), step("torch"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast(backend, student, dtype):
    if backend == "triton" and dtype == torch.bfloat16 and triton_is_interpreted():
        pytest.skip("Triton's interpreter cannot multiply bfloat16 matrices")
    expected = (
        student()
        .double()
        .loss_and_gradient(equation_4, lambda z, g: equations_9_and_12(z.double(), g))
    )
    assert_same_step(student().loss_and_gradient(*through(backend), dtype), expected, dtype)


def test_autocast_lowers_attention_but_not_distances(backend, device):
    x = torch.randn(1, 1, 5, 16, device=device)
    z, g = x[0, 0], x[0, 0].abs()

    def results():
        matrix = with_gradients(partial(cosine_distances, backend=backend), [z, g], z[:, :5])
        return [*sie_pairwise(z, g, backend=backend), matrix[0]]

    expected = results()
    with torch.autocast(device, torch.float16):
        assert (
            key_attention(x, x.half(), x, key_v=x[:, :, 0], backend=backend).dtype == torch.float16
        )
        assert all(map(torch.equal, results(), expected))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(backend, student, reentrant):
    def gradients(*functions):
        model = student()
        model(*functions).backward()
        return [torch.cat([parameter.grad.flatten() for parameter in model.parameters()])]

    recomputed = [partial(checkpoint, each, use_reentrant=reentrant) for each in through(backend)]
    assert_same_step(gradients(*recomputed), gradients(*through("torch")))


def test_torch_compile_makes_one_graph_for_every_shape(backend, device):
    def loss(x, lengths, backend):
        z = key_attention(x, x.cos(), x.sin(), x[:, :, 0], x[:, :, 1], lengths, backend).sum((1, 2))
        g = x[:, 0, 0]
        return sum(sie_pairwise(z, g, 2.0, backend)) + cosine_distances(z, g, backend).mean()

    # Inductor on a CPU would spend a minute in the C++ compiler on code that is not ours.
    compiler = "inductor" if device == "cuda" else "aot_eager"
    torch.compiler.reset()
    compiled = torch.compile(loss, backend=compiler, fullgraph=True, dynamic=True)
    for stance, batch, tokens in [("default", 3, 5), ("fail_on_recompile", 4, 9)]:
        x = torch.randn(batch, 2, tokens, 16, device=device)
        lengths = tokens - torch.arange(batch, device=device)
        with torch.compiler.set_stance(stance):
            actual = with_gradients(partial(compiled, lengths=lengths, backend=backend), [x], None)
        expected = with_gradients(partial(loss, lengths=lengths, backend="torch"), [x], None)
        assert_same_step(actual, expected)


def test_custom_ops_keep_their_contracts(triton, device):
    """Schemas, autograd registration, and fake outputs with the real ones' strides."""
    from stealth_kernels.attention import ops as attention_ops
    from stealth_kernels.distances import ops as distances_ops
    from stealth_kernels.sie import ops as sie_ops

    def random(*shape):
        return torch.randn(shape, device=device)

    attention = (*random(3, 1, 2, 5, 16), *random(2, 1, 2, 16), torch.tensor([3], device=device))
    z, g = random(16, 3).T, random(3, 16)
    for operation, inputs in [
        (attention_ops.forward, attention),
        (attention_ops.backward, (*attention, *attention_ops.forward(*attention), attention[0])),
        (sie_ops.forward, (z.clone().requires_grad_(), g, 1.0)),
        (sie_ops.backward, (1.0, random(), random(), random(), z, g)),
        (distances_ops.forward, (z.clone().requires_grad_(), g)),
    ]:
        checks = ("test_schema", "test_autograd_registration", "test_faketensor")
        assert set(torch.library.opcheck(operation, inputs, test_utils=checks).values()) == {
            "SUCCESS"
        }


def test_tracers_see_the_custom_ops_that_eager_code_goes_round(triton, device):
    def loss(x):
        z = key_attention(x, x, x, backend="triton").sum((1, 2))
        return sum(sie_pairwise(z, x[:, 0, 0], backend="triton"))

    traced_on, x = torch.randn(2, 3, 1, 5, 16, device=device)
    graph = make_fx(loss)(traced_on)
    assert "stealth.key_attention" in graph.code
    assert "stealth.sie_pairwise" in graph.code
    assert torch.equal(graph(x), loss(x))
