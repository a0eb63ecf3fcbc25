"""The key-attentive transformer (Eq. 4), over windows that lie end to end."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stealth_kernels import key_attention
from stealth_kernels import layer as fused
from stealth_kernels.backends import Backend
from stealth_model.encoder.network.config import EncoderConfig
from stealth_model.encoder.network.linear import Linear, is_cpu_inference, rounded_rows
from stealth_model.encoder.network.packing import Layout


class Transformer(nn.Module):
    def __init__(self, config: EncoderConfig, distance_bias: bool = False) -> None:
        super().__init__()
        self.config = config
        self.pre_norm = config.pre_norm
        self.checkpointing = self._int8 = False
        self._int8_layers: list[fused.Int8Layer] = []
        self.distance_bias = DistanceBias(config.heads) if distance_bias else None
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        # BERT normalises what enters the stack; a pre-norm stack normalises what leaves it.
        self.norm = nn.LayerNorm(config.width, config.norm_eps)

    def forward(self, hidden: Tensor, layout: Layout, keys: Tensor | None = None) -> Tensor:
        """hidden `[rows, width]`, keys `[windows, width]` (Eq. 3's output) -> `[rows, width]`."""
        norm, inference = self.norm, is_cpu_inference(self, hidden)
        dtype, int8 = norm.weight.dtype, inference and self._int8
        if inference and not int8:
            hidden = F.pad(hidden, (0, 0, 0, rounded_rows(len(hidden)) - len(hidden)))
        hidden = hidden.to(dtype) if self.pre_norm else norm(hidden.to(dtype))
        if inference and dtype == torch.float32 and self._can_fuse(int8):
            return self._fused(hidden, layout, int8)
        keys = None if keys is None else keys.to(dtype)
        bias = None
        if self.distance_bias is not None:
            bias = self.distance_bias(max(size for _, size in layout.groups))
        for layer in self.layers:
            if self.checkpointing and torch.is_grad_enabled():
                hidden = checkpoint(layer, hidden, layout, keys, bias, use_reentrant=False)
            else:
                hidden = layer(hidden, layout, keys, bias)
        hidden = hidden[: layout.rows]
        return self.norm(hidden) if self.pre_norm else hidden

    def use_int8(self, enabled: bool) -> None:
        """Have inference on a CPU round rows and weights to int8. Parameters stay as they are."""
        self._int8, self._int8_layers = enabled, []
        for module in self.modules():
            if isinstance(module, Linear):
                module.int8 = enabled

    def normalised_linears(self) -> list[Linear]:
        """Those that follow a norm, whose large channels are the same for every text."""
        layers = cast(Iterable[Layer], self.layers)
        return [linear for layer in layers for linear in (layer.qkv, layer.up)]

    def train(self, mode: bool = True) -> Self:
        self._int8_layers = []
        return super().train(mode)

    def _load_from_state_dict(self, *args: Any, **options: Any) -> None:
        self._int8_layers = []
        super()._load_from_state_dict(*args, **options)

    def _can_fuse(self, int8: bool) -> bool:
        config = self.config
        return not (
            config.pre_norm
            or config.key_bits
            or self.distance_bias
            or fused.obstacle(config.width, config.heads, config.feedforward, int8=int8)
        )

    def _fused(self, hidden: Tensor, layout: Layout, int8: bool) -> Tensor:
        """What the layers compute, by compiled loops that overwrite `hidden`."""
        windows = fused.Windows(
            hidden, self.config.heads, layout.groups, layout.row_parts(), layout.reach
        )
        layers = cast(Iterable[Layer], self.layers)
        if int8:
            if not self._int8_layers:
                self._int8_layers = [layer.quantised() for layer in layers]
            fused.run_in_int8(hidden, self._int8_layers, windows)
        else:
            for layer in layers:
                mixed = fused.attend(layer.qkv(hidden), windows)
                fused.add_norm(hidden, layer.attention_out(mixed), layer.attention_norm, windows)
                fused.add_norm(hidden, layer.feed_forward(hidden), layer.feedforward_norm, windows)
        return hidden[: layout.rows]


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.pre_norm = config.pre_norm
        self.qkv = Linear(config.width, 3 * config.width)
        self.key_terms = (
            nn.Linear(config.width, 2 * config.width, bias=False) if config.key_bits else None
        )
        self.attention_out = Linear(config.width, config.width)
        self.attention_norm = nn.LayerNorm(config.width, config.norm_eps)
        self.up = Linear(config.width, config.feedforward)
        self.down = Linear(config.feedforward, config.width)
        self.feedforward_norm = nn.LayerNorm(config.width, config.norm_eps)

    def forward(
        self, hidden: Tensor, layout: Layout, keys: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        if self.pre_norm:
            hidden = hidden + self._attend(self.attention_norm(hidden), layout, keys, bias)
            return hidden + self.feed_forward(self.feedforward_norm(hidden))
        hidden = self.attention_norm(hidden + self._attend(hidden, layout, keys, bias))
        return self.feedforward_norm(hidden + self.feed_forward(hidden))

    def quantised(self) -> fused.Int8Layer:
        linears = (self.qkv, self.attention_out, self.up, self.down)
        norms = (self.attention_norm, self.feedforward_norm)
        return fused.Int8Layer([linear.quantised() for linear in linears], norms)

    def feed_forward(self, hidden: Tensor) -> Tensor:
        return self.down(self.up(hidden, gelu=True))

    def _attend(
        self, hidden: Tensor, layout: Layout, keys: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        terms = None
        if self.key_terms is not None:
            terms = self.key_terms(keys).unflatten(1, (2, self.heads, -1))
        projected = self.qkv(hidden)[: layout.rows].unflatten(1, (3, self.heads, -1))
        # On a CPU, attention's backward pass is several times slower in bfloat16 than in float32.
        widen = projected.is_cpu and projected.requires_grad
        groups = zip(
            layout.split_rows(projected.float() if widen else projected),
            layout.split_windows(terms.float() if widen and terms is not None else terms),
            layout.split_windows(layout.lengths),
            [None] * len(layout.groups)
            if layout.parts is None
            else layout.split_rows(layout.parts),
            strict=True,
        )
        backend: Backend = "torch" if layout.secret else "auto"
        with torch.autocast("cpu", enabled=False) if widen else nullcontext():
            mixed = [_attend_group(*group, bias, backend) for group in groups]
        if spare := len(hidden) - layout.rows:
            mixed.append(mixed[0].new_zeros(spare, hidden.shape[1]))
        return self.attention_out(torch.cat(mixed))


class DistanceBias(nn.Module):
    """MPNet's learned attention bias: one value a head for each bucket of signed distance."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(32, heads))

    def forward(self, size: int) -> Tensor:
        """-> `[heads, size, size]`. Distances under 8 are exact; the rest are log-spaced to 128."""
        places = torch.arange(size, device=self.table.device)
        ahead = places[None, :] - places[:, None]
        distance = ahead.abs()
        far = 8 + (torch.log(distance.clamp(min=8) / 8) / math.log(128 / 8) * 8).long()
        buckets = 16 * (ahead > 0) + torch.where(distance < 8, distance, far.clamp(max=15))
        return self.table[buckets].permute(2, 0, 1)


def penalty(excluded: Tensor, dtype: torch.dtype) -> Tensor:
    """Hugely negative if `excluded`, else 0. On a CPU, `where` and boolean masks would branch."""
    return excluded.to(dtype) * (torch.finfo(dtype).min / 2)


def _attend_group(
    qkv: Tensor,
    terms: Tensor | None,
    lengths: Tensor | None,
    parts: Tensor | None,
    bias: Tensor | None,
    backend: Backend,
) -> Tensor:
    """qkv `[windows, size, 3, heads, head size]` -> `[windows * size, width]`."""
    q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
    if parts is not None:
        apart = parts[:, None, :, None] != parts[:, None, None, :]
        heads = F.scaled_dot_product_attention(q, k, v, attn_mask=penalty(apart, q.dtype))
    elif bias is None:
        key_k, key_v = (None, None) if terms is None else terms.unbind(1)
        heads = key_attention(q, k, v, key_k, key_v, lengths, backend)
    else:
        heads = _biased_attention(q, k, v, bias, lengths)
    return heads.transpose(1, 2).flatten(2).flatten(0, 1)


def _biased_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, lengths: Tensor | None
) -> Tensor:
    """The fused kernel takes no bias on the scores, so MPNet references use torch's attention."""
    size = q.shape[2]
    bias = bias[None, :, :size, :size].to(q.dtype)
    if lengths is not None:
        unused = torch.arange(size, device=q.device) >= lengths[:, None]
        bias = bias + penalty(unused[:, None, None, :], q.dtype)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
