"""One envelope through decrypt-then-embed, graded as a model's answer is."""

from stealth_model.crypto import AnyKey, BadEnvelope, Envelope
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder import EncoderConfig
from stealth_model.encoder.baseline import PlaintextEmbedder
from stealth_model.encoder.model import NOTHING_TO_READ
from stealth_model.errors import StealthError
from stealth_model.pipeline import Candidate, Result
from stealth_model.retrieval import Index, grade
from stealth_model.retrieval.grading import SCORE_DIGITS


def decrypt_then_embed(
    envelope: Envelope | BadEnvelope,
    key: AnyKey,
    index: Index,
    embedder: PlaintextEmbedder,
    levels: EncoderConfig,
) -> Result:
    """The nearest entry, graded at the thresholds of `levels`. The plaintext becomes a string."""
    if isinstance(envelope, BadEnvelope):
        return Result(envelope.id, "error", error=envelope.error)
    try:
        text = decrypt(envelope, key)
    except StealthError as error:
        return Result(envelope.id, "error", error=str(error))
    if not text.strip():
        return Result(envelope.id, "error", error=NOTHING_TO_READ)
    [[hit]] = index.search(embedder.embed([text]), 1)
    score, record = round(hit.score, SCORE_DIGITS), hit.record
    status = grade(score, levels.match_threshold, levels.related_threshold)
    return Result(envelope.id, status, (Candidate(record.id, record.text, score, record.fields),))
