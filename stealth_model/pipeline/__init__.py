"""Envelopes to embeddings to graded results, in memory or as jobs that write files."""

from stealth_model.pipeline.embedding import Embedded, embed_envelopes
from stealth_model.pipeline.jobs import write_embeddings, write_results
from stealth_model.pipeline.reconstructor import Reconstructor
from stealth_model.pipeline.results import Candidate, Result

__all__ = [
    "Candidate",
    "Embedded",
    "Reconstructor",
    "Result",
    "embed_envelopes",
    "write_embeddings",
    "write_results",
]
