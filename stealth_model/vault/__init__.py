"""Embeddings at rest, sealed under a key per subject so that a subject can be erased.

This much needs no model. `stealth_model.vault.envelopes` fills and searches a vault from envelopes.
"""

from stealth_model.vault.entries import Entry, Neighbour
from stealth_model.vault.storage import sealed_records
from stealth_model.vault.subjects import read_subjects
from stealth_model.vault.vault import NOT_SHREDDED, Vault

__all__ = ["NOT_SHREDDED", "Entry", "Neighbour", "Vault", "read_subjects", "sealed_records"]
