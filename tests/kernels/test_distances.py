"""`cosine_distances` against its definition, in float64."""

from functools import partial

import pytest
import torch

from stealth_kernels import cosine_distances
from tests.kernels.definitions import assert_matches, distances, in_float64, with_gradients


def check(backend, a, b, upstream):
    out, *gradients = with_gradients(partial(cosine_distances, backend=backend), [a, b], upstream)
    expected, *wanted = in_float64(distances, [a, b], upstream)
    assert out.dtype == torch.float32
    assert_matches(out, expected, torch.float32)
    for source, gradient, exact in zip((a, b), gradients, wanted, strict=True):
        assert_matches(gradient, exact, source.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("rows", "columns", "width"), [(1, 1, 16), (2, 67, 48), (129, 65, 70), (0, 7, 32), (7, 0, 32)]
)
def test_matrix_and_gradients(backend, device, rows, columns, width, dtype):
    a, b = torch.randn(rows + columns, width, dtype=dtype, device=device).split([rows, columns])
    check(backend, a, b, torch.randn(rows, columns, device=device))


def test_strided_inputs_and_an_upstream_gradient_with_stride_zero(backend, device):
    a = torch.randn(32, 7, device=device).T
    b = torch.randn(10, 64, device=device).half()[::2, 1::2]
    check(backend, a, b, torch.ones((), device=device).expand(7, 5))


def test_a_zero_row_is_at_distance_one(backend, device):
    a = torch.zeros(1, 16, device=device)
    b = torch.cat([a, torch.randn_like(a)])
    assert cosine_distances(a, b, backend).tolist() == [[1, 1]]


def test_offsets_past_2_to_the_31(triton, device):
    step = 2**30 + 16
    try:
        memory = torch.empty(2 * step + 64, dtype=torch.float16, device=device)
    except RuntimeError:
        pytest.skip("needs 4.3 GB of address space")
    a = memory.as_strided((3, 3), (step, 1)).normal_()
    b = memory.as_strided((3, 3), (1, step), 16).normal_()
    check("triton", a, b, torch.randn(3, 3, device=device))
