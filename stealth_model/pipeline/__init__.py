"""Envelopes to embeddings to graded results, in memory or as jobs that write files."""

from stealth_model.answers.results import Candidate, NoteFinding, Result
from stealth_model.pipeline.embedding import Embedded, embed_envelopes
from stealth_model.pipeline.jobs import write_embeddings, write_results
from stealth_model.pipeline.reconstructor import Reconstructor

__all__ = [
    "Candidate",
    "Embedded",
    "NoteFinding",
    "Reconstructor",
    "Result",
    "embed_envelopes",
    "write_embeddings",
    "write_results",
]
