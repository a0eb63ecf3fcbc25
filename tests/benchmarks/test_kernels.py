"""Time and peak memory of attention, SIE and a training step. Each answer is checked first."""

from functools import partial

import pytest
import torch

from stealth_kernels import sie_pairwise
from tests.benchmarks.rivals import DEVICE, attention_of, sie_of
from tests.kernels import definitions
from tests.kernels.definitions import assert_matches, in_float64, with_gradients
from tests.kernels.student import Student

SEQUENCES, HEADS, DIM = 40, 12, 256
HEAD_SIZE = {"paper": 64, "default": 32}
LAYERS = {"paper": 12, "default": 6}
IMPLEMENTATIONS = ["stealth", "eager", "sdpa", "torch.compile"]
PASSES = ["forward", "forward+backward"]
DTYPES = ["bfloat16", "float32"] if DEVICE == "cuda" else ["float32"]
# The float64 check holds whole matrices, so it takes this many sequences, or rows at most.
CHECKED_SEQUENCES, LARGEST_LITERAL_BATCH = 2, 4096


def on_gpu(*values):
    """Too slow for a CPU, where a baseline that ran out of memory would also end the process."""
    return pytest.param(*values, marks=pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU"))


def labels(kernel, shape, size, dtype, passes, implementation):
    case = {"kernel": kernel, "shape": shape, "size": size, "dtype": dtype, "pass": passes}
    return case | {"implementation": implementation}


def mixed_lengths(tokens):
    """Evenly spread from a sixteenth of `tokens` to all of it, in a seeded order."""
    torch.manual_seed(0)
    return torch.linspace(max(tokens // 16, 1), tokens, SEQUENCES).long()[torch.randperm(SEQUENCES)]


def attention_inputs(shape, tokens, dtype):
    """q, k and v are views of one projection, as in a model."""
    lengths = mixed_lengths(tokens).to(DEVICE)
    random = partial(torch.randn, dtype=getattr(torch, dtype), device=DEVICE)
    qkv = random(SEQUENCES, tokens, 3, HEADS, HEAD_SIZE[shape]).permute(2, 0, 3, 1, 4)
    key_terms = random(2, SEQUENCES, HEADS, HEAD_SIZE[shape])
    return [tensor.detach().requires_grad_() for tensor in (*qkv, *key_terms)], lengths


def one_pass(passes, function, inputs, upstream):
    """The forward pass records for autograd either way, as it does in training."""
    if passes == "forward":
        return lambda: function(*inputs)
    return lambda: torch.autograd.grad(function(*inputs), inputs, upstream)


@pytest.mark.parametrize("passes", PASSES)
@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "tokens"),
    [
        *[("default", tokens) for tokens in (8, 64, 256)],
        ("paper", 128),
        *[on_gpu("paper", tokens) for tokens in (512, 1024, 2048)],
    ],
)
def test_attention(measure, shape, tokens, dtype, implementation, passes):
    with measure(**labels("attention", shape, tokens, dtype, passes, implementation)) as timed:
        inputs, lengths = attention_inputs(shape, tokens, dtype)
        upstream = torch.randn_like(inputs[0])
        attention, details = attention_of(implementation, [*inputs, lengths])

        def attend(*tensors):
            return attention(*tensors, lengths)

        few = slice(CHECKED_SEQUENCES)
        literal = partial(definitions.equation_4, lengths=lengths[few])
        expected = in_float64(literal, [tensor[few] for tensor in inputs], upstream[few])
        if passes == "forward":
            actual = [attend(*inputs)[few].detach().clone()]
        else:
            actual = [x[few].detach().clone() for x in with_gradients(attend, inputs, upstream)]
        # key_k's gradient is zero, and only rounding noise in the rivals: judge it beside key_v's.
        for index, result in enumerate(actual):
            scale = expected[5].abs().max().item() if index == 4 else 0
            assert_matches(result, expected[index], inputs[0].dtype, at_least=scale)
        timed(one_pass(passes, attend, inputs, upstream), **details)


@pytest.mark.parametrize("passes", PASSES)
@pytest.mark.parametrize("implementation", ["stealth", "eager", "torch.compile"])
@pytest.mark.parametrize("batch", [32, 256, 1024, 4096, on_gpu(16_384), on_gpu(65_536)])
def test_sie(measure, batch, implementation, passes):
    torch.manual_seed(0)
    z, g = torch.randn(2, batch, DIM, device=DEVICE) + torch.randn(2, 1, DIM, device=DEVICE) / 2
    upstream = torch.ones(2, device=DEVICE)
    literal = batch <= LARGEST_LITERAL_BATCH
    exact = definitions.equations_9_and_12 if literal else partial(sie_pairwise, backend="torch")
    expected = in_float64(lambda z: torch.stack(exact(z, g.double())), [z], upstream)

    with measure(**labels("sie", f"{DIM} wide", batch, "float32", passes, implementation)) as timed:
        sie = sie_of(implementation)

        def losses(z):
            return torch.stack(sie(z, g))

        for result, wanted in zip(with_gradients(losses, [z], upstream), expected, strict=True):
            assert_matches(result, wanted, torch.float32)
        timed(one_pass(passes, losses, [z.detach().requires_grad_()], upstream))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize(("shape", "tokens"), [("default", 32), on_gpu("paper", 512)])
def test_training_step(measure, shape, tokens, implementation):
    """Forward, backward and AdamW. Only the attention and the loss differ between the rows."""
    dtype = DTYPES[0]
    autocast = None if dtype == "float32" else getattr(torch, dtype)
    case = labels("training step", shape, tokens, dtype, "forward+backward", implementation)
    with measure(**case) as timed:
        inputs, lengths = attention_inputs(shape, tokens, dtype)
        attention, details = attention_of(implementation, [*inputs, lengths])
        sie = sie_of(implementation)
        model = Student(LAYERS[shape], HEADS, HEAD_SIZE[shape], lengths, DIM).to(DEVICE)

        with torch.no_grad():
            expected = model(definitions.equation_4, definitions.equations_9_and_12)
        assert_matches(model(attention, sie, autocast), expected, getattr(torch, dtype))

        optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

        def step():
            model(attention, sie, autocast).backward()
            optimiser.step()
            optimiser.zero_grad()

        timed(step, **details)
