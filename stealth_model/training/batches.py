"""Freshly encrypted batches. Each is a function of the seed and its number, and of nothing else."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from stealth_kernels.graphs import map_tensors
from stealth_model.crypto import SCHEMES, Unlocked
from stealth_model.crypto.chosen import seal_chosen
from stealth_model.encoder import Encoder
from stealth_model.encoder.network.readers import Tokens
from stealth_model.training.config import TrainConfig
from stealth_model.training.distributed import Ranks
from stealth_model.training.noise import roughened
from stealth_model.training.splits import Part
from stealth_model.training.targets import Targets

_SMALLEST_BUCKET = 16


@dataclass(frozen=True)
class PieceTargets:
    states: Tensor
    """`[pieces, dim]` for the whole global batch, in float16."""
    phrases: Tensor
    """`[pieces]` the phrase that each is part of, numbered from 0."""
    phrase_count: int
    mine: range
    """The pieces of this rank's texts."""
    my_phrases: range
    tokens: Tensor
    """`[n]` the tokens that my pieces cover, in each text's first variant."""
    owners: Tensor
    """`[n]` which of my pieces each belongs to."""
    count: Tensor | None = None
    """In a batch of a fixed shape, how many pieces are real."""


@dataclass(frozen=True)
class TrainingBatch:
    """On the host, so that nothing about its size has to be read back from a device."""

    tokens: Tokens
    """This rank's share."""
    samples: Tensor
    """`[batch]` each text's number, for the whole global batch."""
    targets: Tensor
    """`[batch, dim]`"""
    pieces: PieceTargets | None

    def pin_memory(self) -> "TrainingBatch":
        """`DataLoader` calls this on a thread of its own."""
        return map_tensors(Tensor.pin_memory, self)


def seal(
    text: str, config: TrainConfig, part: Part, step: int, sample: int, variants: int
) -> Unlocked:
    """Keys come from the part's own seed, so no two parts share one (unless the key is fixed)."""
    return seal_chosen(
        text.encode(),
        _scheme(config, step, sample),
        seed=config.seed if config.fixed_key else f"{config.seed}/{part}",
        step=step,
        sample=sample,
        variants=variants,
        fixed_key=config.fixed_key,
    )


class Batches(Dataset[TrainingBatch]):
    def __init__(
        self,
        texts: Sequence[str],
        targets: Targets,
        config: TrainConfig,
        encoder: Encoder,
        ranks: Ranks,
    ) -> None:
        """`encoder` is on the CPU. It only reads messages, for which its weights do not matter."""
        self.texts, self.targets, self.config, self.ranks = texts, targets, config, ranks
        self.encoder, model = encoder, encoder.config
        self.variants = 1 if model.reader == "lexicon" else config.variants or model.variants
        self.per_epoch = len(texts) // config.batch_size

    def __getitem__(self, number: int) -> TrainingBatch:
        size = self.config.batch_size
        epoch, place = divmod(number, self.per_epoch)
        samples = _order(self.config.seed, epoch, len(self.texts))[place * size :][:size]
        share = self.ranks.share(size)
        messages = [
            seal(self._text(sample, number), self.config, "train", number, sample, self.variants)
            for sample in samples[share].tolist()
        ]
        tokens, pieces = self.encoder.read(messages, "table"), None
        if self.config.cuda_graphs:
            tokens = self.encoder.backbone.outlined(_with_equal_slots(tokens))
        if self.targets.with_pieces:
            pieces = self._piece_targets(samples.tolist(), share, tokens, number)
            pieces = _in_fixed_shape(pieces) if self.config.cuda_graphs else pieces
        targets = torch.tensor(self.targets.sentences[samples])
        return TrainingBatch(tokens, torch.tensor(samples), targets, pieces)

    def _text(self, sample: int, number: int) -> str:
        """Roughened, it keeps the clean text's target. Piece-level terms need the clean text."""
        text, rng = self.texts[sample], random.Random(f"{self.config.seed}/{number}/{sample}")
        noisy = rng.random() < self.config.noise and not self.targets.with_pieces
        return roughened(text, rng) if noisy else text

    def _piece_targets(
        self, samples: list[int], share: slice, tokens: Tokens, number: int
    ) -> PieceTargets:
        states = [self.targets.states(sample) for sample in samples]
        places = np.concatenate([np.arange(len(rows)) for rows in states])
        bounds = np.cumsum([0, *map(len, states)])
        phrases = np.cumsum(places % self.config.loss.phrase_pieces == 0) - 1
        mine = range(bounds[share.start], bounds[share.stop])

        starts = np.cumsum([0, *tokens.pieces.slots])[: -1 : self.variants]
        texts = zip(samples[share], starts, strict=True)
        spans = np.concatenate([self._spans(sample, number) + start for sample, start in texts])
        sizes = (spans[:, 1] - spans[:, 0]).clip(min=1)
        owners = np.repeat(np.arange(len(spans)), sizes)
        covered = np.arange(len(owners)) + (spans[:, 0] - sizes.cumsum() + sizes)[owners]
        return PieceTargets(
            states=torch.from_numpy(np.concatenate(states)),
            phrases=torch.tensor(phrases),
            phrase_count=int(phrases[-1]) + 1,
            mine=mine,
            my_phrases=range(phrases[mine[0]], phrases[mine[-1]] + 1),
            tokens=torch.tensor(covered),
            owners=torch.tensor(owners),
        )

    def _spans(self, sample: int, number: int) -> np.ndarray:
        """`[pieces, 2]` where each of a text's pieces begins and ends among its tokens."""
        spans, reader = self.targets.spans(sample), self.encoder.config.reader
        if reader == "lexicon":
            return np.arange(len(spans))[:, None] + [0, 1]
        if reader == "wire":
            return spans + SCHEMES[_scheme(self.config, number, sample)].nonce_bytes
        return spans


def _with_equal_slots(tokens: Tokens) -> Tokens:
    """Give every sequence the slots of the longest one's bucket, as padded envelopes have."""
    own = tokens.pieces.slots
    slots = _bucket(max(own))
    ids = tokens.pieces.ids.new_zeros(len(own), slots)
    ids[torch.arange(slots) < torch.tensor(own)[:, None]] = tokens.pieces.ids
    pieces = replace(tokens.pieces, ids=ids.flatten(), slots=[slots] * len(own))
    return replace(tokens, pieces=pieces, padded=True)


def _in_fixed_shape(pieces: PieceTargets) -> PieceTargets:
    """Fill one rank's pieces up to a bucket. The first spare piece takes the spare tokens."""
    count, covered = len(pieces.states), len(pieces.tokens)
    size, spare_tokens = _bucket(count + 1), _bucket(covered + 1) - covered
    return PieceTargets(
        states=F.pad(pieces.states, (0, 0, 0, size - count)),
        phrases=F.pad(pieces.phrases, (0, size - count), value=pieces.phrase_count - 1),
        phrase_count=size,
        mine=range(size),
        my_phrases=range(size),
        tokens=F.pad(pieces.tokens, (0, spare_tokens)),
        owners=F.pad(pieces.owners, (0, spare_tokens), value=count),
        count=torch.tensor(count),
    )


def _bucket(size: int) -> int:
    return max(_SMALLEST_BUCKET, 1 << (size - 1).bit_length())


def _scheme(config: TrainConfig, step: int, sample: int) -> str:
    return config.schemes[hash((step, sample)) % len(config.schemes)]  # stable for integers


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
