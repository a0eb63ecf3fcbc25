"""Finds a tokenizer's pieces in ciphertext, with tensor operations and no strings."""

from stealth_model.encoder.lexicon.lookups import Lookup
from stealth_model.encoder.lexicon.reader import Lexicon, Pieces, PieceTable

__all__ = ["Lexicon", "Lookup", "PieceTable", "Pieces"]
