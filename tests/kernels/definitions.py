"""The paper's equations written out literally, and ways to compare a result with them."""

import torch

# The largest error allowed, as a share of the largest expected value: a few roundings of the dtype.
# Plain TF32, at about 5e-4, would fail float32's.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def real_tokens(lengths, tokens):
    """`[batch, 1, tokens, 1]`, true before each length."""
    return torch.arange(tokens, device=lengths.device)[:, None] < lengths[:, None, None, None]


def equation_4(q, k, v, key_k, key_v, lengths):
    real = real_tokens(lengths, q.shape[2])
    keys, values = k + key_k[:, :, None], v + key_v[:, :, None]
    scores = q @ keys.mT / q.shape[3] ** 0.5
    weights = scores.masked_fill(~real.mT, torch.finfo(scores.dtype).min).softmax(-1)
    return (weights @ values) * real


def distances(a, b):
    return 1 - (a / a.norm(dim=1, keepdim=True)) @ (b / b.norm(dim=1, keepdim=True)).T


def equations_9_and_12(z, g, concentration=1.0):
    batch = len(z)
    reference = distances(g, g)
    rows, columns = torch.triu_indices(batch, batch, 1, device=z.device)
    weights = torch.exp(-concentration * (reference - reference[rows, columns].median()).abs())
    squares = (distances(z, z) - reference) ** 2
    squares = squares.masked_fill(torch.eye(batch, dtype=torch.bool, device=z.device), 0)
    return squares.sum() / (batch * (batch - 1)), (weights * squares).sum() / (batch * (batch - 1))


def with_gradients(function, inputs, upstream):
    """`function(*inputs)`, then the gradient of each input."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*inputs)
    return [out, *torch.autograd.grad(out, inputs, upstream)]


def in_float64(function, inputs, upstream):
    return with_gradients(function, [tensor.double() for tensor in inputs], upstream.double())


def assert_matches(actual, expected, dtype, *, at_least=0.0):
    """`at_least` is the scale to judge by when `expected` may be all rounding noise."""
    largest = expected.abs().max().item() if expected.numel() else 0.0
    allowed = TOLERANCE[dtype] * max(largest, at_least)
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=allowed)
