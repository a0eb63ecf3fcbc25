"""Flash-style Triton kernels for Eq. 4, forward and backward.

A program owns one tile of tokens in one head of one sequence, and sweeps the tiles of the other
side up to the sequence's length. Padding is never loaded, so it may hold anything. No program
writes where another does, so results are the same on every run.

`q`, `k`, `v` and `d_out` come with their (batch, head, token) strides. Everything that the
kernels write has `out_strides`. The last stride is always one. Scores are kept in base 2.

An absent `bias` or `lengths` has a size of 0, which masks its loads. That takes neither a launch to
fill it in, nor another compilation.
"""

import triton
import triton.language as tl

_LOG2_E = tl.constexpr(1.4426950408889634)
_PARTS_AT_ONCE = tl.constexpr(8)

# Triton would otherwise compile again whenever one of these became 1 or a multiple of 16.
_kernel = triton.jit(do_not_specialize=["heads", "tokens", "lengths_size", "bias_size", "parts"])


@triton.jit
def _locate(
    lengths: tl.tensor,
    lengths_size: tl.tensor,
    heads: tl.tensor,
    tokens: tl.tensor,
    OWNED: tl.constexpr,
) -> tl.tuple:
    """This program's batch, head and tokens, and how far it sweeps: nowhere, if it owns padding."""
    tiles = (tokens + OWNED - 1) // OWNED
    sequence = tl.program_id(0) // tiles
    start = tl.program_id(0) % tiles * OWNED
    batch = (sequence // heads).to(tl.int64)
    head = (sequence % heads).to(tl.int64)
    length = tl.minimum(tl.load(lengths + batch, batch < lengths_size, tokens), tokens)
    return (
        batch,
        head,
        start + tl.arange(0, OWNED),
        tl.where(start < length, length, 0).to(tl.int32),
    )


@triton.jit
def _tile(
    strides: tl.tuple, batch: tl.tensor, head: tl.tensor, rows: tl.tensor, dims: tl.tensor
) -> tl.tensor:
    """64-bit offsets of a `[rows, dims]` tile."""
    first = batch * strides[0] + head * strides[1]
    return first + (rows.to(tl.int64)[:, None] * strides[2] + dims[None, :])


@triton.jit
def _load_bias(
    bias: tl.tensor,
    strides: tl.tuple,
    size: tl.tensor,
    batch: tl.tensor,
    head: tl.tensor,
    dims: tl.tensor,
) -> tl.tensor:
    """`[1, dims]` in float32."""
    offsets = batch * strides[0] + head * strides[1] + dims[None, :]
    return tl.load(bias + offsets, dims[None, :] < size, 0.0).to(tl.float32)


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, total: tl.tensor = None) -> tl.tensor:
    """`total + a @ b` in float32. Three TF32 products keep float32 inputs at their accuracy."""
    return tl.dot(a.to(b.dtype), b, total, input_precision="tf32x3")


@_kernel
def attention_forward(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    bias: tl.tensor,
    lengths: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    bias_strides: tl.tuple,
    bias_size: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    out_strides: tl.tuple,
    lengths_size: tl.tensor,
    heads: tl.tensor,
    tokens: tl.tensor,
    head_size: tl.tensor,
    scale: tl.tensor,
    OWNED: tl.constexpr,
    SWEPT: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    """Write `out`, and each query's log2 of its softmax denominator for the backward pass."""
    batch, head, queries, length = _locate(lengths, lengths_size, heads, tokens, OWNED)
    sequence = batch * heads + head
    dims = tl.arange(0, DIMS)
    in_head = dims[None, :] < head_size
    real = queries[:, None] < length
    q_tile = tl.load(q + _tile(q_strides, batch, head, queries, dims), real & in_head, 0.0)

    peak = tl.full([OWNED], float("-inf"), tl.float32)
    mass = tl.full([OWNED], 0, tl.float32)
    total = tl.full([OWNED, DIMS], 0, tl.float32)
    for start in range(0, length, SWEPT):
        keys = start + tl.arange(0, SWEPT)
        present = (keys[:, None] < length) & in_head
        k_tile = tl.load(k + _tile(k_strides, batch, head, keys, dims), present, 0.0)
        v_tile = tl.load(v + _tile(v_strides, batch, head, keys, dims), present, 0.0)
        scores = _dot(q_tile, tl.trans(k_tile)) * (scale * _LOG2_E)
        scores = tl.where(keys[None, :] < length, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = _dot(weights, v_tile, total * decay[:, None])
        peak = new_peak

    mass = tl.where(length > 0, mass, 1.0)
    shift = _load_bias(bias, bias_strides, bias_size, batch, head, dims)
    result = tl.where(real, total / mass[:, None] + shift, 0.0)
    stored = (queries[:, None] < tokens) & in_head
    tl.store(out + _tile(out_strides, batch, head, queries, dims), result, stored)
    tl.store(log_sums + sequence * tokens + queries, peak + tl.log2(mass), queries < tokens)


@_kernel
def attention_backward_queries(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    bias: tl.tensor,
    lengths: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    d_out: tl.tensor,
    d_q: tl.tensor,
    d_bias_parts: tl.tensor,
    deltas: tl.tensor,
    bias_strides: tl.tuple,
    bias_size: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    d_out_strides: tl.tuple,
    out_strides: tl.tuple,
    lengths_size: tl.tensor,
    heads: tl.tensor,
    tokens: tl.tensor,
    head_size: tl.tensor,
    scale: tl.tensor,
    OWNED: tl.constexpr,
    SWEPT: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    """Write `d_q`, this tile's share of `d_bias`, and `deltas = sum(d_out * (out - bias))`."""
    batch, head, queries, length = _locate(lengths, lengths_size, heads, tokens, OWNED)
    sequence = batch * heads + head
    dims = tl.arange(0, DIMS)
    in_head = dims[None, :] < head_size
    real = (queries[:, None] < length) & in_head
    q_tile = tl.load(q + _tile(q_strides, batch, head, queries, dims), real, 0.0)
    d_out_tile = tl.load(d_out + _tile(d_out_strides, batch, head, queries, dims), real, 0.0)
    out_tile = tl.load(out + _tile(out_strides, batch, head, queries, dims), real, 0.0)
    shift = _load_bias(bias, bias_strides, bias_size, batch, head, dims)
    log_sum = tl.load(log_sums + sequence * tokens + queries, queries < length, 0.0)

    upstream = d_out_tile.to(tl.float32)
    delta = tl.sum(upstream * (out_tile.to(tl.float32) - shift), 1)
    tl.store(deltas + sequence * tokens + queries, delta, queries < tokens)
    part = tl.program_id(0).to(tl.int64) * head_size
    tl.store(d_bias_parts + part + dims, tl.sum(upstream, 0), dims < head_size)

    total = tl.full([OWNED, DIMS], 0, tl.float32)
    for start in range(0, length, SWEPT):
        keys = start + tl.arange(0, SWEPT)
        present = (keys[:, None] < length) & in_head
        k_tile = tl.load(k + _tile(k_strides, batch, head, keys, dims), present, 0.0)
        v_tile = tl.load(v + _tile(v_strides, batch, head, keys, dims), present, 0.0)
        scores = _dot(q_tile, tl.trans(k_tile)) * (scale * _LOG2_E) - log_sum[:, None]
        weights = tl.exp2(tl.where(keys[None, :] < length, scores, float("-inf")))
        d_scores = weights * (_dot(d_out_tile, tl.trans(v_tile)) - delta[:, None])
        total = _dot(d_scores, k_tile, total)

    stored = (queries[:, None] < tokens) & in_head
    tl.store(d_q + _tile(out_strides, batch, head, queries, dims), total * scale, stored)


@_kernel
def attention_backward_keys(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    lengths: tl.tensor,
    log_sums: tl.tensor,
    deltas: tl.tensor,
    d_out: tl.tensor,
    d_k: tl.tensor,
    d_v: tl.tensor,
    d_bias_parts: tl.tensor,
    d_key_k: tl.tensor,
    d_key_v: tl.tensor,
    parts: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    d_out_strides: tl.tuple,
    out_strides: tl.tuple,
    lengths_size: tl.tensor,
    heads: tl.tensor,
    tokens: tl.tensor,
    head_size: tl.tensor,
    scale: tl.tensor,
    OWNED: tl.constexpr,
    SWEPT: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    """Write `d_k` and `d_v`, and the gradients of both key terms.

    Score tiles are `[keys, queries]`, so none needs transposing.
    """
    batch, head, keys, length = _locate(lengths, lengths_size, heads, tokens, OWNED)
    sequence = batch * heads + head
    first_query = sequence * tokens
    dims = tl.arange(0, DIMS)
    in_head = dims[None, :] < head_size
    real = keys[:, None] < length
    k_tile = tl.load(k + _tile(k_strides, batch, head, keys, dims), real & in_head, 0.0)
    v_tile = tl.load(v + _tile(v_strides, batch, head, keys, dims), real & in_head, 0.0)

    k_total = tl.full([OWNED, DIMS], 0, tl.float32)
    v_total = tl.full([OWNED, DIMS], 0, tl.float32)
    for start in range(0, length, SWEPT):
        queries = start + tl.arange(0, SWEPT)
        present = (queries[:, None] < length) & in_head
        q_tile = tl.load(q + _tile(q_strides, batch, head, queries, dims), present, 0.0)
        d_out_tile = tl.load(d_out + _tile(d_out_strides, batch, head, queries, dims), present, 0.0)
        log_sum = tl.load(log_sums + first_query + queries, queries < length, 0.0)
        delta = tl.load(deltas + first_query + queries, queries < length, 0.0)
        scores = _dot(k_tile, tl.trans(q_tile)) * (scale * _LOG2_E) - log_sum[None, :]
        weights = tl.exp2(tl.where(real, scores, float("-inf")))
        v_total = _dot(weights, d_out_tile, v_total)
        d_scores = weights * (_dot(v_tile, tl.trans(d_out_tile)) - delta[None, :])
        k_total = _dot(d_scores, q_tile, k_total)

    offsets = _tile(out_strides, batch, head, keys, dims)
    stored = (keys[:, None] < tokens) & in_head
    tl.store(d_k + offsets, k_total * scale, stored)
    tl.store(d_v + offsets, v_total, stored)

    # A head's last program adds up the shares of `d_bias`, as it is the likeliest to own padding.
    if (tl.program_id(0) + 1) % ((tokens + OWNED - 1) // OWNED) == 0:
        d_bias = tl.full([_PARTS_AT_ONCE, DIMS], 0, tl.float32)
        for first in range(0, parts, _PARTS_AT_ONCE):
            some = (first + tl.arange(0, _PARTS_AT_ONCE))[:, None]
            shares = d_bias_parts + (sequence * parts + some) * head_size + dims[None, :]
            d_bias += tl.load(shares, (some < parts) & in_head, 0.0)
        terms = sequence * head_size + dims
        tl.store(d_key_v + terms, tl.sum(d_bias, 0), dims < head_size)
        tl.store(d_key_k + terms, tl.full([DIMS], 0, tl.float32), dims < head_size)
