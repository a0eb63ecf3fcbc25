"""Rebuilds the projection of the default embedding space."""
