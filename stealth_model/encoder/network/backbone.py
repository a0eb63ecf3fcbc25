"""The network, from the top down: reader, key-attentive transformer (Eq. 4) and pooling."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model.encoder.lexicon import Lookup
from stealth_model.encoder.network.config import EncoderConfig
from stealth_model.encoder.network.fixed_shapes import FixedShapes
from stealth_model.encoder.network.linear import balancing
from stealth_model.encoder.network.packing import (
    Framing,
    Layout,
    PackedWindows,
    batches,
    outline,
    rectangle,
    runs_within,
)
from stealth_model.encoder.network.readers import (
    ByteReader,
    KeyEncoder,
    LexiconReader,
    Tokens,
    WireReader,
)
from stealth_model.encoder.network.runtime import Runtime
from stealth_model.encoder.network.transformer import Transformer, penalty
from stealth_model.encoder.spaces.prompts import Prompts
from stealth_model.encoder.spaces.reference import Pooling, Reference
from stealth_model.errors import UsageError

# Rows in one pass through the transformer. On a CPU, more would only fall out of the cache.
_CPU_ROWS = 1024
_GPU_ROWS = 65536
# Padding that is worth one attention call less. On a GPU, launching costs more than rows do.
_CPU_SPARE_ROWS = 0
_GPU_SPARE_ROWS = 8192
# Bytes of text that are read together. On a GPU, each reading may wait for the device once.
_CHUNK_BYTES = 1 << 18
_GPU_CHUNK_BYTES = 5 << 18
_TYPICAL = (
    *("Thanks", "Why?", "7", "Sore throat", "How do I change my address?"),
    "She has had a dry cough for two weeks, but no fever.",
    "The parties agree that payment is due within 30 days of each delivery.",
)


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
        self.graphs: FixedShapes | None = None
        if reference is None:
            self.reader = ByteReader(config) if config.reader == "bytes" else WireReader(config)
            self.transformer = Transformer(config)
            self.head = None
            for side in "query", "document":
                self.register_buffer(f"{side}_rows", torch.empty(0, config.width), persistent=False)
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
        self.graphs = None  # they would read the weights from where those were
        int8 = runtime.dtype == torch.int8
        if isinstance(self.transformer, Transformer):
            self.transformer.use_int8(int8)
        if isinstance(self.reader, LexiconReader):
            self.reader.table.use_int8(int8)
            if int8 and isinstance(self.transformer, Transformer):
                with balancing(self.transformer.normalised_linears()):
                    self(Tokens(self.reader.lexicon.read_public(_TYPICAL), []), "table")
        return self.eval()

    def forward(
        self, tokens: Tokens, lookup: Lookup, *, keep_states: bool = False, as_messages: bool = True
    ) -> Pooled:
        """Long sequences are read in windows, which are averaged by their token counts.

        Each window begins with the query prompt if `as_messages`, or else the document prompt.
        """
        counts = tokens.pieces.counts
        inputs = self.reader.fetch(tokens.pieces.ids, lookup)
        keys = None if self.key_encoder is None else self.key_encoder(tokens.key_bits)
        prompt = self.query_rows if as_messages else self.document_rows
        rows = torch.cat([inputs, prompt, self.reader.marker_rows])
        totals = rows.new_zeros(counts.shape[0], self.output_width, dtype=torch.float32)
        states = totals.new_zeros(rows.shape[0], self.output_width) if keep_states else None
        replayed = tokens.padded and not (self.training or torch.compiler.is_compiling())
        transformer = self.graphs if self.graphs and replayed else self.transformer
        for batch in self._batches(tokens, as_messages):
            window_keys = None if keys is None else keys.index_select(0, batch.sequences)
            hidden = transformer(self._place(rows, batch), batch.layout, window_keys).float()
            pooled = pool(hidden, batch.layout, self.config.pooling)
            if self.head is not None:
                pooled = F.normalize(self.head(pooled).float(), dim=1)  # as the reference does
            totals = totals.index_add(0, batch.sequences, pooled * batch.counts[:, None])
            if states is not None:
                outputs = hidden if self.head is None else self.head(hidden).float()
                states.index_copy_(0, batch.sources, outputs)
        states = None if states is None else states[: inputs.shape[0]]
        return Pooled(totals / counts.clamp(min=1)[:, None], states, inputs)

    def outlined(self, tokens: Tokens, as_messages: bool = True) -> Tokens:
        """`tokens` with the outline of its present sizes."""
        sizes = (tokens.pieces.slots, tokens.per_message)
        return replace(tokens, outline=outline(*sizes, self._framing(as_messages)))

    def follows_outline(self, tokens: Tokens) -> bool:
        """Whether a pass must work from tensors alone, as it may be compiled or replayed."""
        wanted = torch.compiler.is_compiling() or (self.training and tokens.padded)
        return wanted and tokens.outline is not None

    def _framing(self, as_messages: bool) -> Framing:
        prompt = self.query_rows if as_messages else self.document_rows
        return Framing(self.config.window, self.reader.markers, len(prompt))

    def _batches(self, tokens: Tokens, as_messages: bool) -> Iterable[PackedWindows]:
        pieces, framing = tokens.pieces, self._framing(as_messages)
        if tokens.outline and self.follows_outline(tokens):
            secret = tokens.padded and not self.training
            count = pieces.ids.shape[0]
            return [rectangle(tokens.outline, count, pieces.counts, framing, padded=secret)]
        on_cpu = pieces.ids.is_cpu
        return batches(
            pieces.slots,
            pieces.counts,
            framing,
            padded=tokens.padded,
            spare_rows=_CPU_SPARE_ROWS if on_cpu else _GPU_SPARE_ROWS,
            max_rows=_CPU_ROWS if on_cpu and not self.training else _GPU_ROWS,
        )

    def _place(self, rows: Tensor, batch: PackedWindows) -> Tensor:
        """Tokens, prompt and markers `[n, width]` -> the batch's `[rows, width]`."""
        placed = rows.index_select(0, batch.sources)
        if batch.closes is not None:
            closes = batch.closes[:, None].to(placed.dtype)  # on a CPU, `where` would branch on it
            placed = torch.addcmul(placed * (1 - closes), closes, rows[-1])
        return placed + self.reader.positions.index_select(0, batch.positions)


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
            used = torch.arange(rows.shape[1], device=rows.device) < lengths[:, None]
            kept = rows * used[..., None].to(rows.dtype)
            if mode == "mean":
                pooled.append(kept.sum(1) / lengths[:, None])
            else:
                pooled.append((kept + penalty(~used, rows.dtype)[..., None]).amax(1))
    return torch.cat(pooled)


def chunks(sizes: Sequence[int], *, on_gpu: bool = False) -> Iterator[slice]:
    """Runs of texts whose token rows fit comfortably in memory together."""
    return runs_within(sizes, _GPU_CHUNK_BYTES if on_gpu else _CHUNK_BYTES)
