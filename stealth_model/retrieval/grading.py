"""From a cosine to a status."""

from typing import Literal

Status = Literal["match", "related", "no_match", "error", "review"]
"""`review` is given only where a least confidence was asked for."""

SCORE_DIGITS = 5
"""Scores are rounded to this. Past it lies float32 noise, which would fail a threshold of 1."""


def grade(score: float, match_threshold: float, related_threshold: float) -> Status:
    """`match` at or above the first level, `related` at or above the second, else `no_match`."""
    if score >= match_threshold:
        return "match"
    return "related" if score >= related_threshold else "no_match"
