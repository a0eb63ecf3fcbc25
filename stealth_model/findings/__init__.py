"""The conditions that a note mentions, and what it says of each, found without a string."""

from stealth_model.findings.finder import Finder, Mentions
from stealth_model.findings.slots import slots_for

__all__ = ["Finder", "Mentions", "slots_for"]
