"""Measures of embeddings, answers and uncertainty. None of them knows about a study."""
