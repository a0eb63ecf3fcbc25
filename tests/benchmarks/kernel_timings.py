"""The time and memory of attention, SIE and a step made of them. Each answer is checked first."""

import warnings
from functools import partial

import torch

from stealth_kernels import key_attention, sie_pairwise
from tests.benchmarks.kernel_checks import assert_sie_matches, embeddings
from tests.benchmarks.rivals import ATTENTIONS, masked_sdpa
from tests.benchmarks.runner import summary
from tests.benchmarks.timing import time_calls, time_passes
from tests.kernels.definitions import (
    assert_matches,
    equation_4,
    equations_9_and_12,
    in_float64,
    real_tokens,
    with_gradients,
)
from tests.kernels.student import Student

DIM = 256
HEAD_SIZE = {"paper": 64, "default": 32}
LAYERS = {"paper": 12, "default": 6}
CHECKED = slice(2)  # the sequences whose whole float64 matrices are worked out


def attention(setup, shape, tokens, dtype, implementation):
    """q, k and v are views of one projection, as in a model."""
    lengths, heads = _lengths_and_heads(setup, tokens)
    random = partial(torch.randn, dtype=getattr(torch, dtype), device=setup.device)
    qkv = random(len(lengths), tokens, 3, heads, HEAD_SIZE[shape]).permute(2, 0, 3, 1, 4)
    terms = random(2, len(lengths), heads, HEAD_SIZE[shape])
    upstream = torch.randn_like(qkv[0]).mul_(real_tokens(lengths, tokens))

    runs, faults = {}, []
    for way in ATTENTIONS[implementation](setup, lengths, tokens):
        try:
            with warnings.catch_warnings(action="ignore"):  # why a backend refuses the inputs
                runs[way] = _checked_attention(way, qkv, terms, lengths, upstream)
        except (AssertionError, RuntimeError) as error:
            if not way.sdpa_backend or isinstance(error, torch.OutOfMemoryError):
                raise
            faults.append(f"{way.sdpa_backend}: {summary(error)[:120]}")
    assert runs, "; ".join(faults)
    if implementation != "sdpa":
        return time_passes(setup, *runs[way])
    best = min(runs, key=lambda way: time_calls(setup, runs[way][0])["ms"])
    return time_passes(setup, *runs[best]) | {"sdpa_backend": best.sdpa_backend}


def _checked_attention(way, qkv, terms, lengths, upstream):
    """The call to time and its inputs, which are the very tensors that it was checked on."""
    few = [x[CHECKED] for x in (*qkv, *(terms * way.keyed))]
    expected = in_float64(partial(equation_4, lengths=lengths[CHECKED]), few, upstream[CHECKED])
    inputs = [*map(way.pack, qkv), *(terms if way.keyed else ())]
    inputs, upstream = [x.detach().requires_grad_() for x in inputs], way.pack(upstream)
    actual = with_gradients(way.attend, inputs, upstream)
    for result, wanted in zip(actual[:4], expected, strict=False):
        assert_matches(way.unpack(result.detach())[CHECKED], wanted, qkv.dtype)
    # key_k's gradient is zero, and goes unjudged. A rival's is the sum of its keys' rounding
    # errors, which in bfloat16 outgrows the tolerance at a few hundred tokens.
    if way.keyed:
        assert_matches(actual[5][CHECKED], expected[5], qkv.dtype)
    return lambda: torch.autograd.grad(way.attend(*inputs), inputs, upstream), inputs


def sie(setup, shape, batch, dtype, implementation):
    torch.manual_seed(0)
    z, g = (embeddings(setup, batch, DIM) for _ in range(2))
    function, upstream = _sie_of(setup, implementation), torch.ones(2, device=setup.device)
    assert_sie_matches(function, z, g, upstream)
    z, upstream = z.requires_grad_(), upstream.unbind()
    return time_passes(setup, lambda: torch.autograd.grad(function(z, g), z, upstream), [z])


def training_step(setup, shape, tokens, dtype, implementation):
    """Forward, backward and AdamW on a bare encoder. Only the attention and the loss differ."""
    lengths, heads = _lengths_and_heads(setup, tokens)
    layers = 1 if setup.tiny else LAYERS[shape]
    model = Student(layers, heads, HEAD_SIZE[shape], lengths, DIM).to(setup.device)
    ours = partial(key_attention, backend=setup.timed_backend)
    parts = (ours if implementation == "stealth" else masked_sdpa), _sie_of(setup, implementation)
    autocast = None if dtype == "float32" else getattr(torch, dtype)
    with torch.no_grad():
        expected = model(equation_4, equations_9_and_12)
        assert_matches(model(*parts, autocast), expected, getattr(torch, dtype))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True, capturable=setup.on_gpu)

    def step():
        model(*parts, autocast).backward()
        optimiser.step()
        optimiser.zero_grad()

    return time_passes(setup, step, list(model.parameters()))


def _sie_of(setup, implementation):
    if implementation == "torch.compile":
        return setup.compile(equations_9_and_12, dynamic=False)
    fused = partial(sie_pairwise, backend=setup.timed_backend)
    return fused if implementation == "stealth" else equations_9_and_12


def _lengths_and_heads(setup, tokens):
    """Lengths are spread evenly from a sixteenth of `tokens` to all of it, in a seeded order."""
    torch.manual_seed(0)
    sequences, heads = (3, 2) if setup.tiny else (40, 12)
    lengths = torch.linspace(max(tokens // 16, 1), tokens, sequences).long()
    return lengths[torch.randperm(sequences)].to(setup.device), heads
