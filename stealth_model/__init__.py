"""Map encrypted text to the nearest entry of a public corpus."""

__version__ = "0.1.0"
