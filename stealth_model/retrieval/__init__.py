"""Indexes of public corpora, their search, and the reranking of what it finds."""

from stealth_model.answers.results import Status
from stealth_model.retrieval.builtin import builtin_index
from stealth_model.retrieval.index import Hit, Index
from stealth_model.retrieval.resolve import open_index

__all__ = ["Hit", "Index", "Status", "builtin_index", "open_index"]
