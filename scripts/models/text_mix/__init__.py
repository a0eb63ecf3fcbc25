"""Rebuilds the text that `fast`, `byte` and `paper` learn from."""
