"""Eq. 4 in plain torch, by the same tensor operations whatever the lengths are."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    key_k: Tensor | None,
    key_v: Tensor | None,
    lengths: Tensor | None,
) -> Tensor:
    bias = _output_bias(q, key_k, key_v)
    if lengths is None:
        out = scaled_dot_product_attention(q, k, v)
        return out if bias is None else out + bias[:, :, None]

    positions = torch.arange(q.shape[2], device=q.device)
    lengths = lengths[:, None, None, None]
    real = (positions[:, None] < lengths).to(_INTEGER_OF_SIZE[q.element_size()]).neg()
    # A mask alone would let padding through, since 0 * NaN is NaN.
    q, k, v = (_KeepBits.apply(x, real) for x in (q, k, v))
    # An empty sequence sees its first, zeroed, token: some backends give NaN for an empty softmax.
    hidden = positions >= lengths.clamp(min=1)
    # Torch would turn a boolean mask into floats with `where`, which branches on a CPU.
    mask = hidden.to(q.dtype) * (torch.finfo(q.dtype).min / 2)
    out = scaled_dot_product_attention(q, k, v, attn_mask=mask)
    return _KeepBits.apply(out if bias is None else out + bias[:, :, None], real)


class _KeepBits(torch.autograd.Function):
    """`values` where the integer `mask` is -1, and zero where it is 0.

    On a CPU this is several times as fast as `torch.where`, and has no branch on the mask.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(mask)
        # Detached, because autograd forbids in-place changes to a view that a Function returns.
        return (values.view(mask.dtype) & mask).view(values.dtype).detach()

    @staticmethod
    def backward(ctx: Any, d_kept: Tensor) -> tuple[Tensor, None]:
        return _KeepBits.apply(d_kept, *ctx.saved_tensors), None


def _output_bias(q: Tensor, key_k: Tensor | None, key_v: Tensor | None) -> Tensor | None:
    """All that the key terms add to the output: `[batch, heads, head_size]`, or None."""
    bias = None if key_v is None else key_v.to(q.dtype)
    if key_k is None or not (key_k.requires_grad and torch.is_grad_enabled()):
        return bias
    # An empty sum is exactly zero whatever key_k holds, and keeps it in the graph.
    zero = key_k[..., :0].sum(-1, keepdim=True).to(q.dtype)
    return zero.expand_as(key_k) if bias is None else bias + zero
