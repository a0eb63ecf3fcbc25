"""Answers as records, as Python objects and as files. A sender needs these, so none uses torch."""
