"""Rebuilds the model `clinical`: `make clinical`."""
