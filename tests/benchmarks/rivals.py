"""The ways to compute attention that are timed side by side."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from stealth_kernels import key_attention
from tests.kernels.definitions import equation_4, real_tokens

# The fourth backend, `math`, is what `eager` measures.
SDPA_BACKENDS = (
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
)


class Attention(NamedTuple):
    """`attend(q, k, v, key_k, key_v)`, or without key terms `attend(q, k, v)`."""

    attend: Callable
    keyed: bool = True
    pack: Callable = lambda padded: padded
    """From `[batch, heads, tokens, head_size]` to the layout that it takes. It is not timed."""
    unpack: Callable = lambda packed: packed
    sdpa_backend: str | None = None


def masked_sdpa(q, k, v, key_k, key_v, lengths):
    """Eq. 4 as one would write it with torch's fused attention."""
    real = real_tokens(lengths, q.shape[2])
    keys, values = k + key_k[:, :, None], v + key_v[:, :, None]
    return F.scaled_dot_product_attention(q, keys, values, attn_mask=real.mT) * real


def stealth(setup, lengths, tokens):
    return [Attention(partial(key_attention, lengths=lengths, backend=setup.timed_backend))]


def eager(setup, lengths, tokens):
    return [Attention(partial(equation_4, lengths=lengths))]


def sdpa(setup, lengths, tokens):
    def attend(backend, *inputs):
        with sdpa_kernel(backend):
            return masked_sdpa(*inputs, lengths)

    return [Attention(partial(attend, b), sdpa_backend=b.name.lower()) for b in SDPA_BACKENDS]


def compiled_sdpa(setup, lengths, tokens):
    return [Attention(partial(setup.compile(masked_sdpa, dynamic=False), lengths=lengths))]


def flex(setup, lengths, tokens):
    """Its block mask is made beforehand, as a model makes one for all its layers."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def both_real(batch, head, query, key):
        return (query < lengths[batch]) & (key < lengths[batch])

    setup.need_gpu()  # it has no backward pass on a CPU
    mask = create_block_mask(both_real, len(lengths), None, tokens, tokens, device=setup.device)
    attend = partial(setup.compile(flex_attention, dynamic=False), block_mask=mask)
    return [Attention(attend, keyed=False)]


def varlen(setup, lengths, tokens):
    """FlashAttention on sequences that already lie end to end."""
    from torch.nn.attention.varlen import varlen_attn

    real = real_tokens(lengths, tokens)[:, 0, :, 0]
    bounds = F.pad(lengths.cumsum(0), (1, 0)).int()

    def unpack(packed):
        padded = packed.new_zeros(*real.shape, *packed.shape[1:])
        padded[real] = packed
        return padded.transpose(1, 2)

    def attend(q, k, v):
        return varlen_attn(q, k, v, bounds, bounds, tokens, tokens)

    setup.need_gpu()
    return [Attention(attend, False, lambda padded: padded.transpose(1, 2)[real], unpack)]


ATTENTIONS = {
    "stealth": stealth,
    "sdpa": sdpa,
    "varlen": varlen,
    "flex": flex,
    "eager": eager,
    "torch.compile": compiled_sdpa,
}
"""Each gives its candidates. The fastest of them that answers rightly is reported."""
