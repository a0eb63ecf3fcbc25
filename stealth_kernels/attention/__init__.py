"""Key-attentive attention (Eq. 4)."""

import torch
from torch import Tensor

from stealth_kernels.attention import definition
from stealth_kernels.backends import Backend, triton_is_interpreted, unsupported_dtype, use_triton
from stealth_kernels.checks import INDEX_DTYPES, check_matches, check_tensor

_LARGEST_HEAD = 128
_AXES = ("batch", "heads", "tokens", "head_size")
_KEY_AXES = ("batch", "heads", "head_size")


def key_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    key_k: Tensor | None = None,
    key_v: Tensor | None = None,
    lengths: Tensor | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Eq. 4: `softmax(q (k + key_k)^T / sqrt(head_size)) (v + key_v)`, non-causal.

    `key_k` adds one constant to all the scores of a query, which the softmax cancels, so its
    gradient is zero (not None, which would break DDP). A query's weights sum to one, so `key_v`
    is a bias on the output. Neither is ever broadcast over `k` or `v`.

    Args:
        q, k, v: `[batch, heads, tokens, head_size]`, with any strides.
        key_k, key_v: `[batch, heads, head_size]`, the encryption key's terms.
        lengths: `[batch]` integers. Tokens past a length are ignored, even if they hold NaN.
            Lengths are never read back, so one outside `0..tokens` acts as the nearer bound.
        backend: `triton` skips padding, so its running time shows the lengths. `torch` runs the
            same tensor operations whatever they are.

    Returns:
        `[batch, heads, tokens, head_size]` in the dtype of `q`, or of autocast. Rows past a
        length are zero.
    """
    check_tensor("q", q, _AXES)
    batch, heads, _, head_size = shape = q.shape
    for name, tensor in (("k", k), ("v", v)):
        check_tensor(name, tensor, _AXES)
        check_matches(name, tensor, shape, "q", q)
    for name, term in (("key_k", key_k), ("key_v", key_v)):
        if term is not None:
            check_tensor(name, term, _KEY_AXES)
            check_matches(name, term, (batch, heads, head_size), "q", q)
    if lengths is not None:
        check_tensor("lengths", lengths, ("batch",), INDEX_DTYPES)
        check_matches("lengths", lengths, (batch,), "q", q)

    q, k, v = _in_one_dtype(q, k, v)
    if use_triton(backend, q, _unsupported(q, backend)):
        from stealth_kernels.attention import ops

        return ops.attend(q, k, v, key_k, key_v, lengths)
    return definition.attend(q, k, v, key_k, key_v, lengths)


def _unsupported(q: Tensor, backend: Backend) -> str | None:
    if not 0 < q.shape[3] <= _LARGEST_HEAD:
        return f"the kernel takes head sizes of 1 to {_LARGEST_HEAD}, not {q.shape[3]}"
    if backend == "triton" and q.dtype == torch.bfloat16 and triton_is_interpreted():
        return "its interpreter cannot multiply bfloat16 matrices"
    return unsupported_dtype(q)


def _in_one_dtype(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    device = q.device.type
    if torch.is_autocast_enabled(device) and q.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
        return q.to(dtype), k.to(dtype), v.to(dtype)
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"q, k and v must share a dtype, not {q.dtype}, {k.dtype} and {v.dtype}.")
    return q, k, v
