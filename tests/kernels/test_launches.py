"""What a forward and a backward pass cost the host: their launches, torch's own included."""

import pytest
import torch

from stealth_kernels import key_attention, sie_pairwise
from tests.kernels.counting import counting


def launches(function, inputs, upstream):
    with counting(run_kernels=False) as counts:
        torch.autograd.grad(function(), inputs, upstream)
    assert not counts.waits
    return counts.launches


@pytest.mark.parametrize("lengths_dtype", [None, torch.int64, torch.int32], ids=str)
@pytest.mark.parametrize("terms_dtype", [None, torch.float16, torch.float32], ids=str)
def test_attention_takes_three(triton, device, terms_dtype, lengths_dtype):
    """The inputs are views of two projections, as in a model."""
    like = {"device": device, "requires_grad": True}
    qkv = torch.empty(2, 300, 3, 4, 16, dtype=torch.float16, **like).permute(2, 0, 3, 1, 4).unbind()
    terms = torch.empty(2, 2, 4, 16, dtype=terms_dtype, **like).unbind(1) if terms_dtype else ()
    lengths = lengths_dtype and torch.tensor([300, 7], dtype=lengths_dtype, device=device)

    def attend():
        return key_attention(*qkv, *terms, lengths=lengths, backend="triton")

    assert launches(attend, [*qkv, *terms], torch.empty_like(qkv[0])) == [
        "attention_forward",
        "attention_backward_queries",
        "attention_backward_keys",
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("batch", "expected"), [(2, 3), (256, 3), (257, 8), (4096, 8)])
def test_sie_takes_eight_or_three(triton, device, batch, expected, dtype):
    z, g = torch.empty(2, batch, 48, dtype=dtype, device=device, requires_grad=True)
    upstream = torch.ones(2, device=device).unbind()
    made = launches(lambda: sie_pairwise(z, g, backend="triton"), [z], upstream)
    assert len(made) == expected, made
