"""How often an index's first answers are right, and the calibration that follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from stealth_kernels.layer import largest
from stealth_model._io import digest
from stealth_model.data import Record
from stealth_model.data.labels import agree, alternatives
from stealth_model.encoder import Encoder
from stealth_model.encoder.spaces.calibration import Calibration, are_enough
from stealth_model.retrieval.index import Hit, Index
from stealth_model.retrieval.labelled import answer_of

RIVAL_DEPTH = 512
"""How far `Index.search` looks for a second entry. Calibrations were fitted with this limit."""


@dataclass(frozen=True)
class Judged:
    """An index's answers to labelled texts."""

    column: str
    length: int | None
    scores: np.ndarray
    """`[texts, 2]`, as from `contest`."""
    right: np.ndarray
    answerable: np.ndarray
    """Whether the index holds the text's label. If not, any answer to it is wrong."""

    @property
    def accuracy(self) -> float:
        return float(self.right.sum() / max(self.answerable.sum(), 1))

    def calibration(self, level: float, unrelated: float) -> Calibration:
        """From the answers that reach `level`. `unrelated` is what unrelated texts score."""
        given = self.scores[:, 0] >= level
        answers = self.column, self.length, self.scores[given], self.right[given]
        if are_enough(self.right[given]):
            return Calibration.fit(*answers)
        return Calibration.estimate(*answers, unrelated)


def calibration_for(index: Index, encoder: Encoder) -> Calibration | None:
    """The index's own, or else the one that a tuned model brings for the labels that it learnt."""
    settings, tuning = index.settings, index.space.tuning
    if settings.calibration and settings.calibration.model == model_digest(encoder):
        return settings.calibration
    if encoder.config.preset != "full":
        return None
    learnt = tuning.calibration if tuning and not settings.estimate else None
    if learnt and learnt.column == settings.group_by:
        return learnt if not learnt.corpora or settings.builtin in learnt.corpora else None
    return settings.estimate


def model_digest(encoder: Encoder) -> str:
    """Tells apart the models of one space, in any precision. Each has thresholds of its own."""
    return "" if encoder.config.preset == "full" else digest(asdict(encoder.config))


def off_topic_scores(index: Index, vectors: Tensor) -> Tensor:
    """`[queries]` cosines to a tuned model's nearest vector for off-topic text, or else -1."""
    tuning = index.space.tuning
    if not (tuning and tuning.off_topic and tuning.column == index.settings.group_by):
        return torch.full((len(vectors),), -1.0)
    return largest(vectors @ tuning.off_topic_vectors.T + 2) - 2


def rivals(
    index: Index, vectors: np.ndarray, firsts: Sequence[Hit], column: str, length: int | None
) -> list[float]:
    """The score of the nearest row with another answer than each first hit's.

    It is -1 if that row is not among the nearest `RIVAL_DEPTH`.
    """

    def answer(hit: Hit) -> str | int:
        return answer_of(hit.record, column, length) or hit.position

    return [
        next((hit.score for hit in hits if answer(hit) != answer(first)), -1)
        for first, hits in zip(firsts, index.search(vectors, 2, entry_of=answer), strict=True)
    ]


def contest(best: Tensor, rival: Tensor, off_topic: Tensor) -> Tensor:
    """`[queries, 2]`. Off-topic text counts as a rival, and where it wins, both scores are 0."""
    nearer = rival + (off_topic - rival).clamp(min=0)  # `torch.maximum` branches on its operands
    return torch.stack([best, nearer], 1) * (best >= off_topic)[:, None]


def labels_held(rows: Iterable[Record], column: str, length: int | None) -> set[str]:
    return {name for row in rows for name in alternatives(row.fields.get(column, ""), length)}


def judge(
    index: Index, vectors: np.ndarray, labels: Sequence[str], column: str, length: int | None
) -> Judged:
    """`vectors` `[texts, dim]` are finite, and `column` holds the index's own labels."""
    firsts = [hits[0] for hits in index.search(vectors, 1)]
    answers = [hit.record.fields.get(column, "") for hit in firsts]
    held = labels_held(index, column, length)
    scores = [hit.score for hit in firsts], rivals(index, vectors, firsts, column, length)
    best, rival = torch.tensor(scores, dtype=torch.float64)
    off_topic = off_topic_scores(index, torch.tensor(vectors).float())
    return Judged(
        column,
        length,
        contest(best, rival, off_topic).numpy(),
        right=np.array([agree(*pair, length) for pair in zip(labels, answers, strict=True)], bool),
        answerable=np.array([not held.isdisjoint(alternatives(x, length)) for x in labels], bool),
    )
