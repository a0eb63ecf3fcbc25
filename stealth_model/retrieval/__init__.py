"""Indexes of public corpora, and grading and reranking of what they find."""

from stealth_model.answers.results import Status
from stealth_model.retrieval.builtin import builtin_index
from stealth_model.retrieval.grading import grade
from stealth_model.retrieval.index import Hit, Index
from stealth_model.retrieval.resolve import open_index

__all__ = ["Hit", "Index", "Status", "builtin_index", "grade", "open_index"]
