"""A.11's attack model: a transformer that writes a text from a vector, by beam search."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model.attacks.settings import Settings
from stealth_model.attacks.words import ModelWords, Texts, words

MAX_WORDS = 24
"""A decoder learns, writes and is scored on only this many first words of a text."""

_END = 0  # also what the first position reads
_IGNORED = -1
_WIDTH = 128
_MAX_VOCABULARY = 8_000
_BATCH = 32
_LEARNING_RATE = 6e-3
_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 12, 50, 400
_FEATURE_NOISE = 0.6
_SEARCH_ROWS = 512


def opening(text: str) -> str:
    """The part of a text that a decoder is asked for."""
    return " ".join(words(text)[:MAX_WORDS])


class Decoder:
    def __init__(
        self,
        texts: Texts,
        features: np.ndarray,
        model: ModelWords,
        settings: Settings,
        seed: int,
    ) -> None:
        """Learn `texts` from their `features` [texts, any]. A tenth of them picks the epoch."""
        sentences = [opening(text).split() for text in texts]
        self.vocabulary = ["", *by_frequency(sentences)[:_MAX_VOCABULARY]]
        places = {word: place for place, word in enumerate(self.vocabulary)}
        rows = [torch.tensor([*(places[w] for w in s if w in places), _END]) for s in sentences]
        labels = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=_IGNORED)

        self._beam = settings.beam
        self._mean, self._spread = features.mean(0), features.std(0) + 1e-6
        generator = torch.Generator().manual_seed(seed)
        self._network = _Network(features.shape[1], len(self.vocabulary), settings.layers)
        reseed(self._network, generator)
        self._network.start_from(torch.from_numpy(model.vectors(self.vocabulary)), generator)
        self._train(self._standardised(features), labels, settings.epochs, generator)

    @torch.no_grad()
    def write(self, features: np.ndarray) -> list[str]:
        distinct, which = np.unique(features, axis=0, return_inverse=True)
        chunks = self._standardised(distinct).split(_SEARCH_ROWS // self._beam)
        rows = [row for chunk in chunks for row in beam_search(self._network, chunk, self._beam)]
        return [" ".join(self.vocabulary[word] for word in rows[row]) for row in which.ravel()]

    def _standardised(self, features: np.ndarray) -> Tensor:
        return torch.from_numpy((features - self._mean) / self._spread).float().clamp(-5, 5)

    @torch.enable_grad()
    def _train(
        self, features: Tensor, labels: Tensor, epochs: int | None, generator: torch.Generator
    ) -> None:
        network, spare = self._network, max(1, len(labels) // 10)
        lengths = (labels != _IGNORED).sum(1)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
        per_epoch = math.ceil((len(labels) - spare) / _BATCH)
        epochs = epochs or min(max(_EPOCHS, _LEAST_STEPS // per_epoch), _MOST_EPOCHS)
        steps = epochs * per_epoch
        best, best_state, step = -1.0, network.state_dict(), 0
        for _ in range(epochs):
            # Batches of like length waste no work on padding.
            jitter = 2 * torch.rand(len(labels) - spare, generator=generator)
            batches = (spare + (lengths[spare:] + jitter).argsort()).split(_BATCH)
            for number in torch.randperm(len(batches), generator=generator).tolist():
                rows, step = batches[number], step + 1
                rate = min(10 * step / steps, 1.05 - step / steps)
                optimizer.param_groups[0]["lr"] = _LEARNING_RATE * rate
                noise = _FEATURE_NOISE * torch.randn(features[rows].shape, generator=generator)
                loss = F.cross_entropy(*network.teach(features[rows] + noise, labels[rows]))
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
            with torch.no_grad():
                checked = slice(min(spare, _SEARCH_ROWS))
                logits, wanted = network.teach(features[checked], labels[checked])
            if (accuracy := (logits.argmax(1) == wanted).float().mean().item()) >= best:
                best, best_state = accuracy, copy.deepcopy(network.state_dict())
        network.load_state_dict(best_state)


class _Network(nn.Module):
    def __init__(self, features: int, vocabulary: int, layers: int) -> None:
        super().__init__()
        self.condition = nn.Linear(features, _WIDTH)
        self.positions = nn.Parameter(torch.zeros(MAX_WORDS + 1, _WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(_WIDTH, 4, 2 * _WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(_WIDTH)
        self.words = nn.Linear(_WIDTH, vocabulary)  # its weight is also the input embedding

    @torch.no_grad()
    def start_from(self, word_vectors: Tensor, generator: torch.Generator) -> None:
        """The reference already knows which words are alike."""
        mixing = torch.randn(word_vectors.shape[1], _WIDTH, generator=generator)
        self.words.weight.copy_(F.normalize(word_vectors @ mixing, dim=1))

    def forward(self, features: Tensor, written: Tensor) -> Tensor:
        """`[batch, features]`, `[batch, length]` -> `[batch, length + 1, width]`"""
        read = F.pad(written, (1, 0), value=_END)
        length = read.shape[1]
        states = F.embedding(read, self.words.weight) * _WIDTH**0.5 + self.positions[:length]
        states = states + self.condition(features)[:, None]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for layer in self.layers:
            states = layer(states, mask, is_causal=True)
        return self.norm(states)

    def teach(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and labels of every real position, given the true words before it."""
        labels = labels[:, (labels != _IGNORED).any(0)]
        real = labels != _IGNORED
        return self.words(self(features, labels[:, :-1].clamp(min=0))[real]), labels[real]

    def next_word(self, features: Tensor, written: Tensor) -> Tensor:
        return self.words(self(features, written)[:, -1]).log_softmax(1)


def beam_search(network: _Network, features: Tensor, beam: int) -> list[list[int]]:
    """For each row, the sequence found whose words have the highest mean log-probability."""
    count, vocabulary = len(features), network.words.out_features
    written = torch.zeros(count, beam, 0, dtype=torch.int64)
    totals = torch.full((count, beam), -torch.inf)
    totals[:, 0] = 0
    best_means = torch.full((count,), -torch.inf)
    best: list[list[int]] = [[] for _ in range(count)]
    for length in range(1, MAX_WORDS + 1):
        live = totals.isfinite()
        if not live.any():
            break
        extended = torch.full((count, beam, vocabulary), -torch.inf)
        chances = network.next_word(features[live.nonzero()[:, 0]], written[live])
        # No text is empty, and none has the same word twice running.
        chances.scatter_(1, F.pad(written[live], (1, 0), value=_END)[:, -1:], -torch.inf)
        extended[live] = totals[live][:, None] + chances
        totals, choices = extended.flatten(1).topk(beam)
        parents, last = choices // vocabulary, choices % vocabulary
        written = torch.cat([written.take_along_dim(parents[..., None], 1), last[..., None]], 2)
        ended = (last == _END) | (length == MAX_WORDS)
        means, slots = torch.where(ended, totals / length, -torch.inf).max(1)
        for row in (means > best_means).nonzero()[:, 0].tolist():
            best[row] = [word for word in written[row, slots[row]].tolist() if word != _END]
        best_means = torch.maximum(best_means, means)
        # A beam that is already behind a finished one seldom catches up.
        totals = totals.masked_fill(ended | (totals / length < best_means[:, None]), -torch.inf)
    return best


def by_frequency(sentences: Sequence[Sequence[str]]) -> list[str]:
    return [word for word, _ in Counter(chain.from_iterable(sentences)).most_common()]


@torch.no_grad()
def reseed(module: nn.Module, generator: torch.Generator) -> None:
    """Draw the weights from `generator`. Torch's own seed is shared with every other thread."""
    for name, parameter in module.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, parameter.shape[1] ** -0.5, generator=generator)
        elif name.endswith("weight"):
            parameter.fill_(1)
        else:
            parameter.zero_()
