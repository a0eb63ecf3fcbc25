"""Tiles, launchers and torch custom ops for the attention kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stealth_kernels import autograd, runtime
from stealth_kernels.attention import kernels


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
# an H200 (scripts/measure/tune_kernels.py). Those for sm_80 are untimed, and fit every later
# GPU's 99 KB.
TILES = {
    (80, 2, 32): Tiles(Tile(64, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 64, 4, 2)),
    (80, 2, 64): Tiles(Tile(128, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 64, 4, 2)),
    (80, 2, 128): Tiles(Tile(128, 32, 8, 3), Tile(128, 16, 8, 2), Tile(128, 16, 8, 2)),
    (80, 4, 32): Tiles(Tile(64, 32, 4, 2), Tile(64, 16, 4, 2), Tile(64, 16, 4, 2)),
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
    return (forward if autograd.is_traced(q) else _eager)(q, k, v, key_k, key_v, lengths)[0]


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    key_k: Tensor | None,
    key_v: Tensor | None,
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    out, log_sums = _forward_outputs(q)
    q, k, v = map(_with_dense_rows, (q, k, v))
    (bias, *bias_layout), (lengths, lengths_size) = _bias(q, key_v), _lengths(q, lengths)
    args = (q, k, v, bias, lengths, out, log_sums, *bias_layout)
    _launch(kernels.attention_forward, _tiles(q).forward, args, (q, k, v, out), lengths_size)
    return out, log_sums


def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    key_k: Tensor | None,
    key_v: Tensor | None,
    lengths: Tensor | None,
    out: Tensor,
    log_sums: Tensor,
    d_out: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    batch, heads, tokens, head_size = q.shape
    tiles = _tiles(q)
    d_q, d_k, d_v, d_key_k, d_key_v = _backward_outputs(q, k, v, key_k, key_v)
    if not tokens:  # No program runs.
        return d_q, d_k, d_v, d_key_k.zero_(), d_key_v.zero_()
    parts = runtime.ceil_div(tokens, tiles.queries.owned)
    d_bias_parts = log_sums.new_empty(batch, heads, parts, head_size)
    deltas = log_sums.new_empty(log_sums.shape)

    q, k, v, d_out = map(_with_dense_rows, (q, k, v, d_out))
    (bias, *bias_layout), (lengths, lengths_size) = _bias(q, key_v), _lengths(q, lengths)
    # Copies only if a saved-tensor hook changed their layout.
    out, log_sums = out.transpose(1, 2).contiguous(), log_sums.contiguous()
    strided = (q, k, v, d_out, d_q)
    args = (q, k, v, bias, lengths, out, log_sums, d_out, d_q, d_bias_parts, deltas, *bias_layout)
    _launch(kernels.attention_backward_queries, tiles.queries, args, strided, lengths_size)
    args = (q, k, v, lengths, log_sums, deltas, d_out, d_k, d_v)
    args += (d_bias_parts, d_key_k, d_key_v, parts)
    _launch(kernels.attention_backward_keys, tiles.keys, args, strided, lengths_size)
    return d_q, d_k, d_v, d_key_k, d_key_v


forward = torch.library.custom_op("stealth::key_attention", _forward, mutates_args=())
backward = torch.library.custom_op("stealth::key_attention_backward", _backward, mutates_args=())


def _launch(
    kernel: Any, tile: Tile, args: tuple, strided: tuple[Tensor, ...], lengths_size: int
) -> None:
    batch, heads, tokens, head_size = args[0].shape
    runtime.launch(
        kernel,
        batch * heads * runtime.ceil_div(tokens, tile.owned),
        *args,
        *(tensor.stride()[:3] for tensor in strided),
        lengths_size,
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


def _bias(q: Tensor, key_v: Tensor | None) -> tuple[Tensor, tuple[int, ...], int]:
    """The kernels' `bias`, its strides and its size. `q` stands in for none, and is not read."""
    bias = q if key_v is None else _with_dense_rows(key_v)
    return bias, bias.stride()[:2], 0 if key_v is None else q.shape[3]


def _lengths(q: Tensor, lengths: Tensor | None) -> tuple[Tensor, int]:
    if lengths is None:
        return q.new_empty(1, dtype=torch.int64), 0
    return lengths.contiguous(), q.shape[0]


def _tiles(q: Tensor) -> Tiles:
    return TILES[runtime.architecture(q.device), q.element_size(), _padded(q.shape[3])]


def _padded(head_size: int) -> int:
    return max(32, 1 << (head_size - 1).bit_length())


def _with_dense_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _token_major_like(q: Tensor) -> Tensor:
    """An empty tensor like `q` whose heads merge back into one width without a copy."""
    _, heads, tokens, head_size = q.shape
    width = heads * head_size
    return q.new_empty_strided(q.shape, (tokens * width, head_size, width, 1))


@forward.register_fake
def _forward_outputs(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _token_major_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)


@backward.register_fake
def _backward_outputs(
    q: Tensor, k: Tensor, v: Tensor, key_k: Tensor | None, key_v: Tensor | None, *_: Any
) -> tuple[Tensor, ...]:
    batch, heads, _tokens, head_size = q.shape
    terms = (q if term is None else term for term in (key_k, key_v))
    d_terms = (term.new_empty(batch, heads, head_size) for term in terms)
    return *map(_token_major_like, (q, k, v)), *d_terms


def _save(ctx: Any, inputs: tuple, outputs: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *outputs)


def _differentiate(backward: Callable[..., tuple], ctx: Any, d_out: Tensor) -> tuple:
    gradients = zip((*backward(*ctx.saved_tensors, d_out), None), ctx.needs_input_grad, strict=True)
    return tuple(gradient if needed else None for gradient, needed in gradients)


_eager = autograd.wire((forward, backward), (_forward, _backward), _save, _differentiate)
