"""Tiles, launchers and torch custom ops for the attention kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stealth_kernels import autograd, runtime
from stealth_kernels.attention import kernels
from stealth_kernels.attention.definition import output_bias


class Tile(NamedTuple):
    """Tokens that a program owns, tokens that it sweeps at a time, warps and pipeline stages."""

    owned: int
    swept: int
    warps: int
    stages: int


class Tiles(NamedTuple):
    forward: Tile
    queries: Tile
    keys: Tile


# By (architecture, bytes an element, padded head size). None spills. Those for sm_90 were timed on
# an H200 (scripts/tune_kernels.py). Those for sm_80 are untimed, and fit every later GPU's 99 KB.
TILES = {
    (80, 2, 32): Tiles(Tile(64, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 64, 4, 2)),
    (80, 2, 64): Tiles(Tile(128, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 64, 4, 2)),
    (80, 2, 128): Tiles(Tile(128, 32, 8, 3), Tile(128, 16, 8, 2), Tile(128, 16, 8, 2)),
    (80, 4, 32): Tiles(Tile(64, 32, 4, 2), Tile(64, 32, 4, 2), Tile(64, 16, 4, 2)),
    (80, 4, 64): Tiles(Tile(64, 16, 4, 2), Tile(32, 32, 4, 2), Tile(32, 16, 4, 2)),
    (80, 4, 128): Tiles(Tile(16, 32, 4, 2), Tile(16, 16, 4, 1), Tile(16, 16, 4, 1)),
    (90, 2, 32): Tiles(Tile(64, 64, 4, 2), Tile(64, 64, 4, 2), Tile(64, 32, 4, 2)),
    (90, 2, 64): Tiles(Tile(64, 64, 4, 3), Tile(64, 32, 4, 3), Tile(64, 32, 4, 3)),
    (90, 2, 128): Tiles(Tile(128, 32, 8, 3), Tile(128, 64, 8, 3), Tile(64, 32, 4, 3)),
    (90, 4, 32): Tiles(Tile(64, 32, 4, 2), Tile(64, 32, 4, 2), Tile(64, 32, 4, 2)),
    (90, 4, 64): Tiles(Tile(64, 64, 4, 2), Tile(64, 32, 4, 2), Tile(32, 32, 4, 2)),
    (90, 4, 128): Tiles(Tile(32, 32, 4, 2), Tile(16, 16, 4, 1), Tile(16, 16, 4, 1)),
}


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    key_k: Tensor | None,
    key_v: Tensor | None,
    lengths: Tensor | None,
) -> Tensor:
    """`key_attention` through the kernels, on checked inputs."""
    batch, heads, tokens, head_size = q.shape
    traced = autograd.is_traced(q)
    bias = output_bias(q, key_k if traced else None, key_v)
    # Filling these in costs less than compiling and checking every kernel four times.
    if bias is None:
        bias = q.new_zeros(batch, heads, head_size)
    if lengths is None:
        lengths = torch.full((batch,), tokens, device=q.device)
    if traced:
        return forward(q, k, v, bias, lengths.long())[0]
    return _eager(q, k, v, bias, lengths.long(), key_k)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    out, log_sums = _forward_outputs(q)
    q, k, v = map(_with_dense_rows, (q, k, v))
    tensors = (q, k, v, bias.contiguous(), lengths.contiguous(), out, log_sums)
    _launch(kernels.attention_forward, _tiles(q).forward, tensors, strided=(q, k, v, out))
    return out, log_sums


def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    lengths: Tensor,
    out: Tensor,
    log_sums: Tensor,
    d_out: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, heads, tokens, head_size = q.shape
    tiles = _tiles(q)
    d_q, d_k, d_v = (_token_major_like(q) for _ in range(3))
    parts = runtime.ceil_div(tokens, tiles.queries.owned)
    d_bias_parts = log_sums.new_empty(batch, heads, parts, head_size)
    deltas = log_sums.new_empty(log_sums.shape)

    q, k, v, d_out = map(_with_dense_rows, (q, k, v, d_out))
    bias, lengths, log_sums = bias.contiguous(), lengths.contiguous(), log_sums.contiguous()
    out = out.transpose(1, 2).contiguous()  # A copy only if a saved-tensor hook changed its layout.
    strided = (q, k, v, d_out, d_q)
    tensors = (q, k, v, bias, lengths, out, log_sums, d_out, d_q, d_bias_parts, deltas)
    _launch(kernels.attention_backward_queries, tiles.queries, tensors, strided)
    key_tensors = (q, k, v, lengths, log_sums, deltas, d_out, d_k, d_v)
    _launch(kernels.attention_backward_keys, tiles.keys, key_tensors, strided)
    return d_q, d_k, d_v, d_bias_parts.sum(2).to(bias.dtype)


forward = torch.library.custom_op("stealth::key_attention", _forward, mutates_args=())
backward = torch.library.custom_op("stealth::key_attention_backward", _backward, mutates_args=())


def _launch(
    kernel: Any, tile: Tile, tensors: tuple[Tensor, ...], strided: tuple[Tensor, ...]
) -> None:
    batch, heads, tokens, head_size = tensors[0].shape
    runtime.launch(
        kernel,
        batch * heads * runtime.ceil_div(tokens, tile.owned),
        *tensors,
        *(tensor.stride()[:3] for tensor in strided),
        heads,
        tokens,
        head_size,
        head_size**-0.5,
        OWNED=tile.owned,
        SWEPT=tile.swept,
        DIMS=_padded(head_size),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )


def _tiles(q: Tensor) -> Tiles:
    return TILES[runtime.architecture(q.device), q.element_size(), _padded(q.shape[3])]


def _padded(head_size: int) -> int:
    return max(32, 1 << (head_size - 1).bit_length())


def _with_dense_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(3) == 1 else tensor.contiguous()


def _token_major_like(q: Tensor) -> Tensor:
    """An empty tensor like `q` whose heads merge back into one width without a copy."""
    _, heads, tokens, head_size = q.shape
    width = heads * head_size
    return q.new_empty_strided(q.shape, (tokens * width, head_size, width, 1))


@forward.register_fake
def _forward_outputs(q: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return _token_major_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)


@backward.register_fake
def _backward_outputs(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, *_: Tensor) -> tuple:
    return *(_token_major_like(x) for x in (q, k, v)), bias.new_empty(bias.shape)


def _forward_beside_key(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Eager calls pass `key_k` last, so that its zero gradient costs no work on the bias."""
    return _forward(*inputs[:5])


def _save(ctx: Any, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:5], *outputs)


def _differentiate(backward: Callable[..., tuple], ctx: Any, d_out: Tensor) -> tuple:
    d_q, d_k, d_v, d_bias = backward(*ctx.saved_tensors, d_out)
    d_key_k = [torch.zeros_like(d_bias) if needed else None for needed in ctx.needs_input_grad[5:]]
    return d_q, d_k, d_v, d_bias, None, *d_key_k


_eager = autograd.wire((forward, backward), (_forward_beside_key, _backward), _save, _differentiate)
