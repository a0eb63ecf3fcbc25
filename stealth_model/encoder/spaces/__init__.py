"""Embedding spaces, and the reference encoders that define them."""
