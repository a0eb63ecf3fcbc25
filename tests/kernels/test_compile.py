"""Every shipped tile compiles for the A100 and the H100, and suits them. No GPU is needed."""

import pytest
import torch

from stealth_kernels import cosine_distances, key_attention, sie_pairwise
from tests.kernels.offline import assert_fit_for, compile_launches

ATTENTION_KERNELS = ("attention_forward", "attention_backward_queries", "attention_backward_keys")
SMALL_BATCH_KERNELS = ("store_pairs", "gradient_from_pairs")
DISTANCE_KERNELS = ("count_distances", "sie_forward", "sie_backward", "distance_matrix")


def attend(*shape, dtype):
    q = torch.empty(shape, dtype=dtype, requires_grad=True)
    key_attention(q, q, q, backend="triton").sum().backward()


def every_kernel():
    for head_size in (32, 64, 128):
        attend(2, 12, 64, head_size, dtype=torch.bfloat16)
        attend(2, 12, 64, head_size, dtype=torch.float32)
    # float16 has the tiles of bfloat16, and a smaller head has the code of its padded size.
    attend(2, 12, 64, 48, dtype=torch.float16)
    attend(5500, 12, 2, 16, dtype=torch.bfloat16)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        z = torch.empty(512, 256, dtype=dtype, requires_grad=True)
        for rows in (z, z[:256]):
            sum(sie_pairwise(rows, rows, backend="triton")).backward()
        cosine_distances(z, z, backend="triton")


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_tile_suits_its_gpu(triton, architecture):
    from stealth_kernels.attention.ops import TILES

    launches = compile_launches(every_kernel, architecture)
    assert_fit_for(architecture, launches)

    multiplying = {launch.kernel for launch in launches if launch.products}
    assert multiplying == {*ATTENTION_KERNELS, *SMALL_BATCH_KERNELS, *DISTANCE_KERNELS}
    attention = [launch for launch in launches if launch.kernel in ATTENTION_KERNELS]
    assert {_tile_key(architecture, launch) for launch in attention} == {
        key for key in TILES if key[0] == architecture
    }
    # CUDA allows no more than 65,535 programs on any axis but the first.
    large = {launch.kernel for launch in attention if launch.grid == [5500 * 12]}
    assert large == set(ATTENTION_KERNELS)


def _tile_key(architecture, launch):
    return architecture, 4 if launch.dtype == "torch.float32" else 2, launch.options["DIMS"]
