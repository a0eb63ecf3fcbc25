"""One row of a corpus or a message file."""

import re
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


def spreadsheet_safe(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula.

    One that splits rows at semicolons or tabs starts a cell after those, and after a line break.
    """
    inner = re.sub(r'(?<=[;\t\r\n])(?=[^\S\t\r\n]*"*[=+@-])', "'", cell)
    risky = cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@"))
    return f"'{inner}" if risky else inner
