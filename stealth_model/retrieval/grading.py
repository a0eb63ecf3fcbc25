"""From a cosine to a status."""

from stealth_model.answers.results import Status


def grade(score: float, match_threshold: float, related_threshold: float) -> Status:
    """`match` at or above the first level, `related` at or above the second, else `no_match`."""
    if score >= match_threshold:
        return "match"
    return "related" if score >= related_threshold else "no_match"
