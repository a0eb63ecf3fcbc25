"""Freshly encrypted batches. Each is a function of the seed and its number, and of nothing else."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from stealth_model.crypto import SCHEMES, Unlocked
from stealth_model.crypto.chosen import seal_chosen
from stealth_model.encoder import EncoderConfig
from stealth_model.training.config import TrainConfig
from stealth_model.training.distributed import Ranks
from stealth_model.training.noise import roughened
from stealth_model.training.splits import Part
from stealth_model.training.targets import Targets


@dataclass(frozen=True)
class PieceTargets:
    states: Tensor
    """`[pieces, dim]` for the whole global batch, in float16."""
    phrases: Tensor
    """`[pieces]` the phrase that each is part of, numbered from 0."""
    mine: slice
    """The pieces of this rank's texts."""
    spans: Tensor
    """`[my pieces, 2]` where each lies among this rank's tokens, in its text's first variant."""


@dataclass(frozen=True)
class TrainingBatch:
    messages: list[Unlocked]
    """This rank's share."""
    samples: Tensor
    """`[batch]` each text's number, for the whole global batch."""
    targets: Tensor
    """`[batch, dim]`"""
    pieces: PieceTargets | None

    def pin_memory(self) -> "TrainingBatch":
        """`DataLoader` calls this on a thread of its own. Only the piece states are large."""
        if self.pieces is None:
            return self
        return replace(self, pieces=replace(self.pieces, states=self.pieces.states.pin_memory()))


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
        model: EncoderConfig,
        ranks: Ranks,
    ) -> None:
        self.texts, self.targets, self.config, self.ranks = texts, targets, config, ranks
        self.reader = model.reader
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
        pieces = None
        if self.targets.with_pieces:
            pieces = self._piece_targets(samples.tolist(), share, messages, number)
        targets = torch.tensor(self.targets.sentences[samples])
        return TrainingBatch(messages, torch.tensor(samples), targets, pieces)

    def _text(self, sample: int, number: int) -> str:
        """Roughened, it keeps the clean text's target. Piece-level terms need the clean text."""
        text, rng = self.texts[sample], random.Random(f"{self.config.seed}/{number}/{sample}")
        noisy = rng.random() < self.config.noise and not self.targets.with_pieces
        return roughened(text, rng) if noisy else text

    def _piece_targets(
        self, samples: list[int], share: slice, messages: list[Unlocked], number: int
    ) -> PieceTargets:
        states = [self.targets.states(sample) for sample in samples]
        places = np.concatenate([np.arange(len(rows)) for rows in states])
        bounds = np.cumsum([0, *map(len, states)])

        spans, start = [], 0
        for sample, message in zip(samples[share], messages, strict=True):
            own, first = self.targets.spans(sample), message.variants[0]
            if self.reader == "lexicon":
                own, tokens = np.arange(len(own))[:, None] + [0, 1], len(own)
            elif self.reader == "bytes":
                tokens = len(first.ciphertext)
            else:
                own = own + SCHEMES[_scheme(self.config, number, sample)].nonce_bytes
                tokens = len(first.wire)
            spans.append(own + start)
            start += tokens * self.variants
        return PieceTargets(
            states=torch.from_numpy(np.concatenate(states)),
            phrases=torch.tensor(np.cumsum(places % self.config.loss.phrase_pieces == 0) - 1),
            mine=slice(int(bounds[share.start]), int(bounds[share.stop])),
            spans=torch.tensor(np.concatenate(spans)).long(),
        )


def _scheme(config: TrainConfig, step: int, sample: int) -> str:
    return config.schemes[hash((step, sample)) % len(config.schemes)]  # stable for integers


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
