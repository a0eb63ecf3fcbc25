"""Each Triton kernel's outputs and gradients at the shipped tiles. They need only torch and Triton.

A check returns the names of the kernels that it launched.
"""

from functools import partial, wraps
from unittest.mock import patch

import torch

from stealth_kernels import cosine_distances, key_attention, scan, sie_pairwise
from stealth_kernels.graphs import Replay
from tests.kernels import definitions
from tests.kernels.definitions import assert_matches, in_float64, real_tokens, with_gradients
from tests.kernels.student import Student

KERNELS = partial(key_attention, backend="triton"), partial(sie_pairwise, backend="triton")


def naming_kernels(check):
    @wraps(check)
    def run(*args):
        from stealth_kernels import runtime

        names, launch = set(), runtime.launch

        def note(kernel, *args, **options):
            names.add(kernel.fn.__name__)
            launch(kernel, *args, **options)

        torch.manual_seed(0)
        with patch.object(runtime, "launch", note):
            check(*args)
        return {"kernels": sorted(names)}

    return run


@naming_kernels
def attention(setup, dtype, head_size):
    """Lengths on both sides of every tile's edge, with NaN in the padding, and then no padding."""
    if dtype == torch.bfloat16:
        setup.need_gpu()  # the interpreter cannot multiply it
    sizes, heads = ([0, 1, 31, 33, 64, 129, 600], 3) if setup.on_gpu else ([5, 9], 1)
    lengths = torch.tensor(sizes, device=setup.device)
    random = partial(torch.randn, dtype=dtype, device=setup.device)
    *qkv, upstream = random(len(sizes), max(sizes), 4, heads, head_size).permute(2, 0, 3, 1, 4)
    terms = random(len(sizes), 2, heads, head_size).unbind(1)

    literal = partial(definitions.equation_4, lengths=lengths)
    expected = in_float64(literal, [*qkv, *terms], upstream)
    padding = ~real_tokens(lengths, max(sizes))
    *poisoned, d_out = (x.masked_fill(padding, torch.nan) for x in (*qkv, upstream))
    actual = with_gradients(partial(KERNELS[0], lengths=lengths), [*poisoned, *terms], d_out)

    whole, zeros = [x[-1:] for x in qkv], torch.zeros_like(terms[0][-1:], dtype=torch.float64)
    literal = partial(definitions.equation_4, key_k=zeros, key_v=zeros, lengths=lengths[-1:])
    expected += in_float64(literal, whole, upstream[-1:])
    actual += with_gradients(KERNELS[0], whole, upstream[-1:])
    for result, wanted in zip(actual, expected, strict=True):
        assert_matches(result, wanted, dtype, at_least=1)


@naming_kernels
def sie(setup, dtype, batches):
    for batch in batches:
        z, g = (embeddings(setup, batch, width).to(dtype) for width in (_width(setup), 40))
        # Large, as under a gradient scaler, so that float16 can hold the gradient.
        upstream = 1e3 * batch * torch.tensor([0.7, -1.9], device=setup.device)
        assert_sie_matches(partial(KERNELS[1], concentration=3), z, g, upstream, concentration=3)


def embeddings(setup, batch, width):
    """Like real ones, they share a direction, so that their distances are not all near 1."""
    return torch.randn(batch, width, device=setup.device) + torch.randn(width).to(setup.device) / 2


def assert_sie_matches(function, z, g, upstream, concentration=1.0):
    """Past 4,096 rows the literal form would not fit, and the torch path in blocks stands in."""
    exact = (
        partial(sie_pairwise, backend="torch") if len(z) > 4096 else definitions.equations_9_and_12
    )
    expected = in_float64(lambda z: torch.stack(exact(z, g.double(), concentration)), [z], upstream)
    actual = with_gradients(lambda z: torch.stack(function(z, g)), [z], upstream)
    for result, wanted in zip(actual, expected, strict=True):
        assert_matches(result, wanted, result.dtype)


@naming_kernels
def distances(setup, dtype):
    sizes = (300, 129) if setup.on_gpu else (3, 5)
    inputs = [embeddings(setup, rows, _width(setup)).to(dtype) for rows in sizes]
    upstream = torch.randn(sizes, device=setup.device)
    actual = with_gradients(partial(cosine_distances, backend="triton"), inputs, upstream)
    for result, wanted in zip(
        actual, in_float64(definitions.distances, inputs, upstream), strict=True
    ):
        assert_matches(result, wanted, result.dtype)


@naming_kernels
def scan_search(setup):
    size, count = _scan_sizes(setup)
    for words in (1, 3) if setup.on_gpu else (2,):
        digits = torch.tensor([0, 1, 2, 1 << 32, 1 << scan.KEY_BITS])
        keys, queries = (digits[torch.randint(5, (words, n))] for n in (size, count))
        keys[-1], queries[-1] = torch.randint(size, (size,)), torch.randint(size, (count,))
        values = torch.randint(1 << 29, (size,))
        _assert_same_scan(
            setup, scan.search, torch.tensor(sorted(keys.T.tolist())).T, values, queries
        )


@naming_kernels
def scan_walk(setup):
    starts, _, longest = _words(setup)
    _assert_same_scan(setup, scan.walk, starts, torch.randint(6, starts.shape), longest)


@naming_kernels
def scan_viterbi(setup):
    starts, places, longest = _words(setup)
    steps = torch.arange(16)
    costs = (steps + torch.randint(3, (len(starts), 16))).double() / 10  # tenths make ties
    costs[steps > places[:, None]] = 1e300
    _assert_same_scan(setup, scan.viterbi, starts, costs, longest)


@naming_kernels
def scan_fetch(setup):
    size, count = _scan_sizes(setup)
    table, ids = torch.randn(size, _width(setup) + 3), torch.randint(size, (count,))
    asked = torch.cat([ids, torch.tensor([-1, size, 1 << 32])]).to(setup.device)
    for rows in table, table[:, 3:].contiguous():  # rows that are aligned compile apart
        fetched = scan.fetch(rows.to(setup.device), asked, "triton").cpu()
        assert torch.equal(fetched[:count], rows[ids])
        assert not fetched[count:].any(), "an id outside the table must give zeros"


@naming_kernels
def compiled(setup):
    """A step through the custom ops, in one graph for two shapes."""

    def loss(x, lengths, backend="triton"):
        z = key_attention(x, x.cos(), x.sin(), x[:, :, 0], x[:, :, 1], lengths, backend).sum((1, 2))
        return sum(sie_pairwise(z, x[:, 0, 0], backend=backend))

    fused = setup.compile(loss, dynamic=True)
    for batch, tokens in [(3, 5), (300, 70)] if setup.on_gpu else [(2, 5)]:
        x = torch.randn(batch, 2, tokens, 16, device=setup.device)
        lengths = torch.randint(2, tokens, (batch,), device=setup.device)
        actual = with_gradients(partial(fused, lengths=lengths), [x], None)
        expected = with_gradients(
            partial(loss, lengths=lengths, backend="torch"), [x.double()], None
        )
        for result, wanted in zip(actual, expected, strict=True):
            assert (result - wanted).norm() < 1e-4 * wanted.norm()


@naming_kernels
def replayed(setup):
    """Steps through the kernels give the same under a CUDA graph, as their inputs change."""
    setup.need_gpu()
    for batch in 8, 300:
        model = Student(2, 2, 32, torch.randint(1, 70, (batch,))).to(setup.device)

        def step(model=model):
            loss, gradient = model.loss_and_gradient(*KERNELS)
            return loss.detach(), gradient

        replay = Replay(step, torch.device(setup.device))
        for _ in range(4):
            model.key.normal_()
            for result, wanted in zip(replay(), step(), strict=True):
                assert_matches(result, wanted, torch.float32)
        assert replay.captured == 1


def _width(setup):
    return 256 if setup.on_gpu else 16


def _scan_sizes(setup):
    """Rows of a table, and look-ups."""
    return (30_522, 1001) if setup.on_gpu else (9, 5)


def _words(setup):
    """Where words start, each place's number within its word, and the longest word allowed."""
    longest, count = (100, 600) if setup.on_gpu else (3, 4)
    places = torch.cat([torch.arange(size) for size in torch.randint(longest, (count,)) + 1])
    return places == 0, places, longest


def _assert_same_scan(setup, function, *args):
    moved = [arg.to(setup.device) if isinstance(arg, torch.Tensor) else arg for arg in args]
    assert torch.equal(function(*moved, "triton").cpu(), function(*args, "torch"))
