"""The conditions that a note mentions, and what it says of each, found without a string."""
