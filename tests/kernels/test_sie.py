"""`sie_pairwise` against Eq. 9 and Eq. 12 written out literally, in float64."""

from functools import partial

import pytest
import torch

from stealth_kernels import sie_pairwise
from stealth_kernels.sie.median import BINS, STEPS_PER_UNIT, median_by_counting
from tests.kernels.definitions import (
    assert_matches,
    distances,
    equations_9_and_12,
    in_float64,
    with_gradients,
)
from tests.kernels.memory import peak_bytes


@pytest.fixture
def random(device):
    return partial(torch.randn, device=device)


@pytest.fixture
def tiled(triton, monkeypatch):
    """The kernels of a large batch, at sizes that the interpreter can afford."""
    monkeypatch.setattr("stealth_kernels.sie.ops._LARGEST_SMALL_BATCH", 0)
    monkeypatch.setattr("stealth_kernels.sie.ops._HISTOGRAM_COPIES", 2)


@pytest.fixture(params=["torch", "triton", "tiled"])
def backend(request):
    if request.param == "torch":
        return "torch"
    request.getfixturevalue(request.param)
    return "triton"


def check(backend, z, g, concentration=1.0, upstream=(0.7, -1.9)):
    upstream = torch.as_tensor(upstream, device=z.device)
    expected = in_float64(
        lambda z: torch.stack(equations_9_and_12(z, g.double(), concentration)), [z], upstream
    )
    losses, d_z = with_gradients(
        lambda z: torch.stack(sie_pairwise(z, g, concentration, backend)), [z], upstream
    )
    assert (losses.dtype, d_z.dtype) == (torch.float32, z.dtype)
    for loss, wanted in zip(losses, expected[0], strict=True):
        assert_matches(loss, wanted, torch.float32)
    assert_matches(d_z, expected[1], z.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("batch", "width"), [(2, 16), (7, 48)])
def test_losses_and_gradient(backend, random, batch, width, dtype):
    check(backend, random(batch, width, dtype=dtype), random(batch, width, dtype=dtype) + 0.5)


@pytest.mark.parametrize(("batch", "width"), [(63, 32), (65, 128), (129, 70), (32, 256)])
def test_batches_around_the_tile_size(backend, random, batch, width):
    check(backend, random(batch, width), random(batch, width) + 0.5, concentration=5)


def test_programs_that_take_several_tiles(tiled, random, monkeypatch):
    """What happens from about 1,500 rows, at a size that the interpreter can afford."""
    monkeypatch.setattr("stealth_kernels.sie.ops._FORWARD_PROGRAMS", 4)
    monkeypatch.setattr("stealth_kernels.sie.ops._BACKWARD_PROGRAMS", 4)
    check("triton", random(200, 16), random(200, 16) + 0.5, concentration=5)


@pytest.mark.parametrize("traced", [False, True], ids=["eager", "custom op"])
def test_new_memory_may_hold_anything(backend, random, monkeypatch, traced):
    monkeypatch.setattr("stealth_kernels.autograd.is_traced", lambda tensor: traced)
    empty = torch.Tensor.new_empty
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *a, **k: empty(*a, **k).fill_(77))
    check(backend, random(7, 16), random(7, 16))


def test_a_second_backward_pass_gives_the_same_gradient(backend, random):
    z = random(7, 16, requires_grad=True)
    loss = sum(sie_pairwise(z, random(7, 16), backend=backend))
    assert torch.equal(*(torch.autograd.grad(loss, z, retain_graph=True)[0] for _ in range(2)))


@pytest.mark.parametrize("batch", [513, 1100])
def test_torch_path_in_blocks(random, batch):
    check("torch", random(batch, 16), random(batch, 24) + 0.5, concentration=5)


def test_strided_inputs_of_different_widths_and_dtypes(backend, random):
    check(backend, random(20, 18).half().T[::2], random(9, 150)[:, 1::2])


@pytest.mark.parametrize(
    "upstream", [(1.0, 0.0), (0.0, 1.0), (0.0, 0.0), (2.0**24, 3.0), (1e-20, 0)]
)
def test_any_loss_scale(backend, random, upstream):
    check(backend, random(7, 16), random(7, 16), upstream=upstream)


def test_upstream_gradient_with_stride_zero(backend, random):
    check(backend, random(7, 16), random(7, 16), upstream=random(()).expand(2))


@pytest.mark.parametrize("kind", ["orthogonal", "identical", "opposite"])
def test_tied_and_extreme_reference_distances(backend, random, device, kind):
    row = random(1, 8)
    g = {
        "orthogonal": torch.eye(8, device=device),
        "identical": row.expand(8, 8),
        "opposite": torch.cat([row, -row]).repeat(2, 1),
    }[kind]
    check(backend, random(len(g), 16), g, concentration=3)


def test_rows_that_nearly_coincide(backend, random):
    """As an untrained encoder's do. Most of each pull is then along the row, and must cancel."""
    check(backend, random(1, 32) + random(9, 32) / 5, random(9, 32))


def test_float16_rows_whose_squares_overflow(backend, random):
    check(backend, (random(7, 16) * 300).half(), (random(7, 16) * 1e4).half(), upstream=(1e3, 1e3))


@pytest.mark.parametrize("batch", [0, 1])
def test_a_batch_without_pairs_gives_zeros(backend, random, batch):
    z = random(batch, 16, requires_grad=True)
    losses = sie_pairwise(z, random(batch, 16), backend=backend)
    sum(losses).backward()
    assert [loss.item() for loss in losses] == [0, 0]
    assert torch.equal(z.grad, torch.zeros_like(z))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter's NumPy meets the NaN.
@pytest.mark.parametrize("poisoned", [0, 1], ids=["z", "g"])
def test_nan_reaches_the_losses_and_the_gradient(backend, random, poisoned):
    """A gradient scaler has to see it, to skip the step."""
    z, g = inputs = random(2, 7, 16)
    inputs[poisoned, 3, 5] = torch.nan
    results = with_gradients(lambda z: sum(sie_pairwise(z, g, backend=backend)), [z], None)
    assert all(result.isnan().all() for result in results)


def test_the_reference_is_a_fixed_target(backend, random):
    z, g = random(4, 16, requires_grad=True), random(4, 16, requires_grad=True)
    loss, alignment = sie_pairwise(z, g, backend=backend)
    loss += alignment
    loss.backward()
    assert z.grad.any()
    assert g.grad is None


@pytest.mark.parametrize("batch", [2, 3, 4, 5, 40])
def test_counting_finds_exactly_the_median_of_torch(batch):
    values = 1 - (torch.rand(batch * (batch - 1) // 2) * 2 - 1)
    values[0] = 2

    def count(base, shift):
        digits = ((values * STEPS_PER_UNIT).long() - base) >> shift
        return digits[(digits >= 0) & (digits < BINS)].bincount(minlength=BINS)

    assert median_by_counting(count, batch, values.device) == values.median()


@pytest.mark.parametrize("backend", ["triton", "tiled"], indirect=True)
def test_the_kernels_median_is_the_middle_pair_not_a_neighbour(backend, random):
    from stealth_kernels.sie import ops as sie_ops

    g = random(130, 4)
    pairs = distances(g.double(), g.double())[tuple(torch.triu_indices(130, 130, 1))].sort().values
    *_, median = sie_ops.forward(g, g, 1.0)
    assert (pairs - median).abs().argmin() == (len(pairs) - 1) // 2
    assert abs(pairs.median() - median) < 1e-6


def test_a_batch_of_65536_allocates_under_a_gigabyte(triton, device, monkeypatch):
    """Kernels allocate nothing themselves, so this holds without running them."""
    monkeypatch.setattr("stealth_kernels.runtime.launch", lambda *args, **options: None)

    def step():
        z, g = torch.empty(2, 65_536, 256, device=device)
        with_gradients(lambda z: sum(sie_pairwise(z, g, backend="triton")), [z], None)

    assert 2 * 65_536 * 256 * 4 < peak_bytes(step, device) < 1e9
