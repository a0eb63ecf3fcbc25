"""The network, from the top down: reader, key-attentive transformer (Eq. 4) and pooling."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stealth_kernels import key_attention
from stealth_kernels.backends import Backend
from stealth_model.encoder.config import EncoderConfig
from stealth_model.encoder.lexicon import Lookup
from stealth_model.encoder.linear import ROW_MULTIPLE, Linear
from stealth_model.encoder.packing import Layout, batches, runs_within
from stealth_model.encoder.prompts import Prompts
from stealth_model.encoder.readers import ByteReader, KeyEncoder, LexiconReader, Tokens, WireReader
from stealth_model.encoder.reference import Pooling, Reference
from stealth_model.errors import UsageError

# Rows in one pass through the transformer. On a CPU, more would only fall out of the cache.
_CPU_ROWS = 1024
_GPU_ROWS = 65536
# Padding that is worth one attention call less. On a GPU, launching costs more than rows do.
_CPU_SPARE_ROWS = 0
_GPU_SPARE_ROWS = 8192
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class Pooled:
    sequences: Tensor
    """`[sequences, width]`, zero for one with no tokens."""
    states: Tensor | None
    """`[tokens, width]` the last layer's output for each token, if it was asked for."""
    inputs: Tensor
    """`[tokens, width]` the row that each token was read as."""


class Backbone(nn.Module):
    query_rows: Tensor
    document_rows: Tensor

    def __init__(
        self, config: EncoderConfig, reference: Reference | None, prompts: Prompts
    ) -> None:
        """The lexicon presets start from `reference`. The others start from nothing."""
        super().__init__()
        self.config = config
        self.output_width = config.width if reference is None else reference.output_width
        self.key_encoder = KeyEncoder(config) if config.key_bits else None
        self.reader: LexiconReader | ByteReader
        self.transformer: nn.Module
        if reference is None:
            self.reader = ByteReader(config) if config.reader == "bytes" else WireReader(config)
            self.transformer = Transformer(config)
            self.head = None
            self.query_rows = self.document_rows = torch.empty(0)
            return
        self.reader = LexiconReader(reference)
        with torch.device("meta"):  # skips initialising what is about to be replaced
            self.transformer = Transformer(config, distance_bias=reference.family == "mpnet")
        state = reference.transformer_state(config.reference_layers)
        self.transformer.load_state_dict({k: v.clone() for k, v in state.items()}, assign=True)
        self.head = reference.head()
        for side, prompt in asdict(prompts).items():
            ids = self.reader.lexicon.read_public([prompt.rstrip()]).ids
            if len(ids) > config.window // 2:
                raise UsageError(
                    f"`{side}_prompt` takes {len(ids)} of the model's {config.window} pieces. "
                    "Shorten it to half of them."
                )
            self.register_buffer(f"{side}_rows", reference.weights["pieces"][ids], persistent=False)

    def forward(
        self, tokens: Tokens, lookup: Lookup, *, keep_states: bool = False, as_messages: bool = True
    ) -> Pooled:
        """Long sequences are read in windows, which are averaged by their token counts.

        Each window begins with the query prompt if `as_messages`, or else the document prompt.
        """
        pieces = tokens.pieces
        rows = inputs = self.reader.fetch(pieces.ids, lookup)
        keys = None if self.key_encoder is None else self.key_encoder(tokens.key_bits)
        on_cpu = rows.device.type == "cpu"
        totals = rows.new_zeros(len(pieces.slots), self.output_width, dtype=torch.float32)
        states = totals.new_zeros(len(rows), self.output_width) if keep_states else None
        prompt = self.query_rows if as_messages else self.document_rows
        if len(prompt):
            rows = torch.cat([rows, prompt])
        for batch in batches(
            pieces.slots,
            pieces.counts,
            padded=tokens.padded,
            window=self.config.window,
            markers=self.reader.markers,
            spare_rows=_CPU_SPARE_ROWS if on_cpu else _GPU_SPARE_ROWS,
            max_rows=_CPU_ROWS if on_cpu and not self.training else _GPU_ROWS,
            prompt=len(prompt),
        ):
            window_keys = None if keys is None else keys.index_select(0, batch.sequences)
            hidden = self.transformer(self.reader.place(rows, batch), batch.layout, window_keys)
            hidden = hidden.float()
            pooled = pool(hidden, batch.layout, self.config.pooling)
            if self.head is not None:
                pooled = F.normalize(self.head(pooled).float(), dim=1)  # as the reference does
            totals = totals.index_add(0, batch.sequences, pooled * batch.counts[:, None])
            if states is not None:
                held = batch.holds_token.nonzero()[:, 0]
                outputs = hidden.index_select(0, held)
                outputs = outputs if self.head is None else self.head(outputs).float()
                states.index_copy_(0, batch.sources[held], outputs)
        return Pooled(totals / pieces.counts.clamp(min=1)[:, None], states, inputs)


class Transformer(nn.Module):
    def __init__(self, config: EncoderConfig, distance_bias: bool = False) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.checkpointing = False
        self.distance_bias = DistanceBias(config.heads) if distance_bias else None
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        # BERT normalises what enters the stack; a pre-norm stack normalises what leaves it.
        self.norm = nn.LayerNorm(config.width, config.norm_eps)

    def forward(self, hidden: Tensor, layout: Layout, keys: Tensor | None = None) -> Tensor:
        """hidden `[rows, width]`, keys `[windows, width]` (Eq. 3's output) -> `[rows, width]`."""
        dtype = self.norm.weight.dtype
        if hidden.is_cpu and not self.training:
            hidden = F.pad(hidden, (0, 0, 0, -len(hidden) % ROW_MULTIPLE))
        hidden = hidden.to(dtype) if self.pre_norm else self.norm(hidden.to(dtype))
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
            return hidden + self._feed_forward(self.feedforward_norm(hidden))
        hidden = self.attention_norm(hidden + self._attend(hidden, layout, keys, bias))
        return self.feedforward_norm(hidden + self._feed_forward(hidden))

    def _feed_forward(self, hidden: Tensor) -> Tensor:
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


def pool(hidden: Tensor, layout: Layout, mode: Pooling) -> Tensor:
    """`[rows, width]` -> `[windows, width]`."""
    pooled = []
    groups = zip(layout.split_rows(hidden), layout.split_windows(layout.lengths), strict=True)
    for rows, lengths in groups:
        if mode == "cls":
            pooled.append(rows[:, 0])
        elif lengths is None:
            pooled.append(rows.mean(1) if mode == "mean" else rows.amax(1))
        else:
            used = (torch.arange(rows.shape[1], device=rows.device) < lengths[:, None])[..., None]
            if mode == "mean":
                pooled.append(torch.where(used, rows, 0).sum(1) / lengths[:, None])
            else:
                pooled.append(torch.where(used, rows, -math.inf).amax(1))
    return torch.cat(pooled)


def chunks(sizes: Sequence[int]) -> Iterator[slice]:
    """Runs of texts whose token rows fit comfortably in memory together."""
    return runs_within(sizes, _CHUNK_BYTES)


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
        together = parts[:, None, :, None] == parts[:, None, None, :]
        heads = F.scaled_dot_product_attention(q, k, v, attn_mask=together)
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
        bias = torch.where(unused[:, None, None, :], -math.inf, bias)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
