"""Reader, transformer and pooling: one vector for each sequence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model.encoder.config import EncoderConfig
from stealth_model.encoder.lexicon import Lookup
from stealth_model.encoder.packing import batches, runs_within
from stealth_model.encoder.pooling import pool
from stealth_model.encoder.readers import ByteReader, KeyEncoder, LexiconReader, Tokens, WireReader
from stealth_model.encoder.reference import Reference
from stealth_model.encoder.transformer import Transformer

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


class Backbone(nn.Module):
    def __init__(self, config: EncoderConfig, reference: Reference | None) -> None:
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
            return
        self.reader = LexiconReader(reference)
        with torch.device("meta"):  # skips initialising what is about to be replaced
            self.transformer = Transformer(config, distance_bias=reference.family == "mpnet")
        state = reference.transformer_state(config.reference_layers)
        self.transformer.load_state_dict({k: v.clone() for k, v in state.items()}, assign=True)
        self.head = reference.head()

    def forward(self, tokens: Tokens, lookup: Lookup, *, keep_states: bool = False) -> Pooled:
        """Long sequences are read in windows, which are averaged by their token counts."""
        pieces = tokens.pieces
        rows = self.reader.fetch(pieces.ids, lookup)
        keys = None if self.key_encoder is None else self.key_encoder(tokens.key_bits)
        on_cpu = rows.device.type == "cpu"
        totals = rows.new_zeros(len(pieces.slots), self.output_width, dtype=torch.float32)
        states = totals.new_zeros(len(rows), self.output_width) if keep_states else None
        for batch in batches(
            pieces.slots,
            pieces.counts,
            padded=tokens.padded,
            window=self.config.window,
            markers=self.reader.markers,
            spare_rows=_CPU_SPARE_ROWS if on_cpu else _GPU_SPARE_ROWS,
            max_rows=_CPU_ROWS if on_cpu and not self.training else _GPU_ROWS,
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
        return Pooled(totals / pieces.counts.clamp(min=1)[:, None], states)


def chunks(sizes: Sequence[int]) -> Iterator[slice]:
    """Runs of texts whose token rows fit comfortably in memory together."""
    return runs_within(sizes, _CHUNK_BYTES)
