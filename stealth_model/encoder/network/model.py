"""The encoder `f`: backbone, multi-key aggregation (Eq. 5) and projection (Eq. 6)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Self, cast, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_kernels import graphs
from stealth_model._io import digest
from stealth_model.crypto import DAMAGED, Keyed, Unlocked
from stealth_model.crypto.ciphers import xor
from stealth_model.encoder.lexicon import Lookup, Pieces
from stealth_model.encoder.network.backbone import Backbone, chunks
from stealth_model.encoder.network.config import EncoderConfig
from stealth_model.encoder.network.fixed_shapes import FixedShapes
from stealth_model.encoder.network.readers import Tokens
from stealth_model.encoder.network.runtime import Runtime
from stealth_model.encoder.spaces.space import Space
from stealth_model.encoder.spaces.tuning import LabelPull
from stealth_model.errors import StealthError, UsageError

AGGREGATION_WIDTH = 256
NOTHING_TO_READ = "The text is empty or has nothing that the model reads. Send a text with words."
NOT_FINITE = "The model's output is not finite. Use `dtype=float32`."


@dataclass(frozen=True)
class Encoded:
    """The network's outputs. All rows have unit length."""

    messages: Tensor
    """`[messages, dim]`"""
    variants: Tensor
    """`[sequences, dim]` each variant on its own."""
    states: Tensor | None
    """`[tokens, width]` the last layer's output, not normalised, if it was asked for."""
    inputs: Tensor
    """`[tokens, width]` the row that each token was read as."""


@dataclass(frozen=True, repr=False)
class Chunk:
    """A run of messages that went through the network together."""

    span: slice
    tokens: Tokens
    encoded: Encoded
    errors: dict[int, str]
    """By place in the run. What is wrong with a message is no secret."""


@dataclass(frozen=True)
class Embeddings:
    vectors: np.ndarray = field(repr=False)
    """`[messages, dim]` unit rows, and NaN for each message in `errors`."""
    errors: dict[int, str]
    pieces: Pieces | None
    """One sequence a message, from the lexicon presets."""


class Encoder(nn.Module):
    """Ciphertext and keystream in, a unit vector of `space` out. Presets differ only in config."""

    def __init__(self, config: EncoderConfig, space: Space) -> None:
        super().__init__()
        self.config = config
        self.space = space
        self.runtime = Runtime(torch.device("cpu"), torch.float32)
        lexicon = config.reader == "lexicon"
        self.backbone = Backbone(config, space.reference if lexicon else None, space.prompts)
        # All variants cancel to the same pieces, so the lexicon presets read only the first.
        self.aggregation = None if lexicon else VariantAggregation(config.width)
        self.projection = nn.Linear(self.backbone.output_width, space.dim)
        if lexicon:
            state = {"weight": space.projection.T, "bias": torch.zeros(space.dim)}
            self.projection.load_state_dict(state)
        tuning = space.tuning if config.preset == "full" else None  # others learn the pulled space
        self.pull = tuning.label_pull() if tuning else nn.Identity()

    @property
    def name(self) -> str:
        """The preset, or the name of the tuned model that this is."""
        tuning = self.space.tuning
        return tuning.name if tuning and self.config.preset == "full" else self.config.preset

    def use(self, runtime: Runtime) -> Self:
        """Move to `runtime` for inference. Only the large products run in its precision."""
        self.runtime = runtime
        self.to(runtime.device).backbone.use(runtime)
        if isinstance(self.pull, LabelPull):  # its blend would lose the many small chances
            self.pull.cosines.int8 = runtime.dtype == torch.int8
        return self.eval()

    def use_cuda_graphs(self) -> Self:
        """Until the next `use`, replay the transformer for padded envelopes. Not tried on a GPU."""
        if not graphs.can_capture(self.runtime.device):
            raise UsageError("CUDA graphs need a GPU. Use `device=cuda`, or leave them off.")
        backbone = self.backbone
        shape = (self.config.window, backbone.reader.markers)
        backbone.graphs = FixedShapes(backbone.transformer, *shape)
        return self

    def count_parameters(self) -> int:
        """Not counting frozen tables, which come from the reference."""
        return sum(parameter.numel() for parameter in self.parameters())

    def weights_digest(self) -> str:
        """A hash of the trained weights, and of the precision in which they run."""
        tensors = (tensor.cpu().reshape(-1) for tensor in self.state_dict().values())
        # Under int8 they are still held in float32, so their bytes do not show it.
        quantised = ["int8"] if self.runtime.dtype == torch.int8 else []
        return digest([*(tensor.view(torch.uint8).numpy() for tensor in tensors), *quantised])

    def read(
        self,
        messages: Sequence[Unlocked],
        lookup: Lookup,
        *,
        as_messages: bool = True,
        locate: bool = False,
    ) -> Tokens:
        """The network's input. Unlike `embed`, this refuses no message."""
        limit = 1 if self.aggregation is None else None
        per_message = [message.variants[:limit] for message in messages]
        variants = [variant for some in per_message for variant in some]
        padded = [m.padded for m, some in zip(messages, per_message, strict=True) for _ in some]
        key_encoder = self.backbone.key_encoder
        tokens = Tokens(
            pieces=self.backbone.reader.read(variants, padded, lookup, locate),
            per_message=[len(some) for some in per_message],
            padded=any(padded),
            key_bits=None if key_encoder is None else key_encoder.read(variants),
        )
        return self.backbone.outlined(tokens, as_messages)

    def forward(
        self, tokens: Tokens, lookup: Lookup, *, keep_states: bool = False, as_messages: bool = True
    ) -> Encoded:
        pooled = self.backbone(tokens, lookup, keep_states=keep_states, as_messages=as_messages)
        with torch.autocast(pooled.sequences.device.type, enabled=False):
            messages = variants = self.project(pooled.sequences)
            if self.aggregation is not None:
                if (outline := tokens.outline) and self.backbone.follows_outline(tokens):
                    counts, most = outline.per_message, outline.most_per_message
                else:
                    counts, most = torch.tensor(tokens.per_message), max(tokens.per_message)
                messages = self.project(self.aggregation(pooled.sequences, counts, most))
        return Encoded(messages, variants, pooled.states, pooled.inputs)

    @torch.no_grad()
    def encode(
        self,
        messages: Sequence[Unlocked],
        lookup: Lookup,
        *,
        keep_states: bool = False,
        as_messages: bool = True,
    ) -> Iterator[Chunk]:
        """Like `embed`, but a run at a time, and everything secret stays in tensors.

        With `keep_states`, a WordPiece model keeps each piece's last state, and where it stands.
        """
        if lookup not in get_args(Lookup):
            raise UsageError(f"Unknown lookup {lookup!r}. Use scan or table.")
        sizes = [sum(len(variant.wire) for variant in message.variants) for message in messages]
        for span in chunks(sizes, on_gpu=self.runtime.device.type == "cuda"):
            tokens = self.read(messages[span], lookup, as_messages=as_messages, locate=keep_states)
            encoded = self(tokens, lookup, keep_states=keep_states, as_messages=as_messages)
            errors: dict[int, str] = {}
            starts = accumulate(tokens.per_message[:-1], initial=0)
            for place, (message, start) in enumerate(zip(messages[span], starts, strict=True)):
                first, *others = message.variants
                agree = all(_same_text(first, other) for other in others)
                if not (agree and tokens.pieces.valid[start]):
                    errors[place] = DAMAGED
                elif not tokens.pieces.slots[start]:
                    errors[place] = NOTHING_TO_READ
            yield Chunk(span, tokens, encoded, errors)

    def embed(
        self, messages: Sequence[Unlocked], lookup: Lookup = "scan", *, as_messages: bool = True
    ) -> Embeddings:
        """Embed any number of messages. One that cannot be read gets an error, not a vector.

        Without `as_messages` they get the document prompt, as corpus rows do.
        """
        errors: dict[int, str] = {}
        pieces, parts = [], [self.projection.weight.new_empty(0, self.space.dim)]
        for chunk in self.encode(messages, lookup, as_messages=as_messages):
            pieces.append(chunk.tokens.pieces)
            parts.append(chunk.encoded.messages)
            errors |= {chunk.span.start + place: cause for place, cause in chunk.errors.items()}
        vectors = torch.cat(parts).cpu().numpy()
        if np.isnan(np.delete(vectors, [*errors], 0)).any():
            raise StealthError(NOT_FINITE)
        vectors[[*errors]] = np.nan
        return Embeddings(vectors, errors, _join(pieces) if self.aggregation is None else None)

    def project(self, vectors: Tensor) -> Tensor:
        return self.pull(F.normalize(self.projection(vectors), dim=1))


class VariantAggregation(nn.Module):
    """Eq. 5: a learned weighted mean over the variants of each message."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(width, AGGREGATION_WIDTH),
            nn.Tanh(),
            nn.Linear(AGGREGATION_WIDTH, 1, bias=False),
        )

    def forward(self, variants: Tensor, per_message: Tensor, most: int) -> Tensor:
        """`[sum(per_message), width]` -> `[messages, width]`. `most` is the largest count."""
        counts = per_message.to(variants.device, non_blocking=True)[:, None]
        places = torch.arange(most, device=variants.device)
        grid = counts.cumsum(0) - counts + torch.minimum(places, counts - 1)
        scores = torch.where(places < counts, self.score(variants)[grid, 0], -math.inf)
        return (scores.softmax(1)[..., None] * variants[grid]).sum(1)


def _same_text(one: Keyed, other: Keyed) -> bool:
    """Two texts are equal just when their ciphertexts differ as their keystreams do."""
    return len(one.ciphertext) == len(other.ciphertext) and (
        xor(one.ciphertext, other.ciphertext) == xor(one.keystream, other.keystream)
    )


def _join(parts: list[Pieces]) -> Pieces | None:
    if not parts:
        return None
    return Pieces(
        ids=torch.cat([part.ids for part in parts]),
        slots=[slots for part in parts for slots in part.slots],
        counts=torch.cat([part.counts for part in parts]),
        valid=[valid for part in parts for valid in part.valid],
        unknown=torch.cat([cast(Tensor, part.unknown) for part in parts]),
    )
