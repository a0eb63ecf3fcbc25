"""The network, from the top down: reader, key-attentive transformer (Eq. 4) and pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model.encoder.config import EncoderConfig
from stealth_model.encoder.lexicon import Lookup
from stealth_model.encoder.linear import Linear
from stealth_model.encoder.packing import Layout, batches, runs_within
from stealth_model.encoder.prompts import Prompts
from stealth_model.encoder.readers import ByteReader, KeyEncoder, LexiconReader, Tokens, WireReader
from stealth_model.encoder.reference import Pooling, Reference
from stealth_model.encoder.runtime import Runtime
from stealth_model.encoder.transformer import Transformer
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

    def use(self, runtime: Runtime) -> Self:
        """Move to `runtime` for inference. Pooling and what follows it stay in float32."""
        self.to(runtime.device).transformer.to(runtime.floats)
        int8 = runtime.dtype == torch.int8
        for module in self.transformer.modules():
            if isinstance(module, Linear):
                module.int8 = int8
        if isinstance(self.reader, LexiconReader):
            self.reader.table.use_int8(int8)
        return self.eval()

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
