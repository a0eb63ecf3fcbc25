"""Score a model on held-out texts, and calibrate its two thresholds."""

from collections.abc import Sequence

import numpy as np

from stealth_model.encoder import Encoder, EncoderConfig
from stealth_model.training.batches import seal
from stealth_model.training.config import TrainConfig
from stealth_model.training.splits import Part

MATCH_PRECISION = 0.99
NEVER = 1.0
_MAX_DISTRACTORS = 50_000
_MIN_ANSWERS = 10  # fewer than this above a threshold say nothing about its precision


def embed_held_out(
    encoder: Encoder, texts: Sequence[str], config: TrainConfig, part: Part, variants: int
) -> np.ndarray:
    messages = [seal(text, config, part, 0, n, variants) for n, text in enumerate(texts)]
    return encoder.eval().embed(messages, "table").vectors


def scores(vectors: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """The mean cosine to `g`, and how often the nearest of `targets` is the text's own."""
    similarities = vectors @ targets.T
    own = similarities.argmax(1) == np.arange(len(vectors))
    return {"cosine": float(similarities.diagonal().mean()), "recall_at_1": float(own.mean())}


def calibrate(vectors: np.ndarray, targets: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The model's (match, related) thresholds, which mean what the reference's do.

    The corpus is every second held-out text among `others`, so half the queries have no answer.
    An answer is right at a level if the reference itself scores it at that level or above.
    """
    corpus = np.concatenate([targets[::2], others[:_MAX_DISTRACTORS]])
    similarities = vectors @ corpus.T
    order = np.argsort(-similarities.max(1))
    ours = similarities.max(1)[order]
    reference = (targets * corpus[similarities.argmax(1)]).sum(1)[order]
    answered = np.arange(1, len(ours) + 1)
    enough = answered >= _MIN_ANSWERS

    # A match is relied on, so take the lowest score that keeps the precision.
    precision = np.cumsum(reference >= EncoderConfig.match_threshold) / answered
    precise = enough & (precision >= MATCH_PRECISION)
    match = (
        min(float(ours[precise].min()), EncoderConfig.match_threshold) if precise.any() else NEVER
    )
    # A related answer is reviewed, so take the score that grades the fewest answers wrongly.
    gain = np.cumsum(np.where(reference >= EncoderConfig.related_threshold, 1, -1)) * enough
    related = float(ours[gain.argmax()]) if gain.max() > 0 else NEVER
    return round(match, 4), round(min(related, match), 4)
