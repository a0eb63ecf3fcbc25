"""One row of a corpus or a message file."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Record:
    """`id` is the id column's value, or else the row's number from 1. `fields` are the rest."""

    id: str
    text: str = field(repr=False)
    fields: dict[str, str] = field(default_factory=dict, repr=False)


def text_identity(text: str) -> str:
    """Texts that differ only in case or spacing count as the same."""
    return " ".join(text.casefold().split())
