"""What is known of each slot for a finding. All of it is as secret as the notes."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Slots(NamedTuple):
    """Room for the findings of many notes, end to end. Each note's used slots come first."""

    assertions: Tensor
    """`[slots]` a `Kind` up to `POSSIBLE`, and 0 for an empty slot."""
    addressed: Tensor
    starts: Tensor
    ends: Tensor
    numbers: Tensor
    """How many of its note's findings come before it."""
    reworded: Tensor
    """Whether the glossary changed its words, or a known code stands for them."""
    spellings: Tensor
    """As it was typed, if it is short enough to be a code."""
    typed: Tensor
    pieces: Tensor
    """`[slots, LEADING_PIECES]` before the glossary, and after."""


class Names(NamedTuple):
    """What each slot's own words say."""

    meanings: Tensor
    """`[slots, most meanings]`. What a mention says is lacking has a negative number."""
    sides: Tensor
    """0, an index into `SIDES` from 1, or one more for a typed code, which has its own."""
    words: Tensor
    """How many it has, besides its side and small words."""
    known: Tensor
    """The spelling of the code that it types or is a known name of, or 0."""
    is_settled: Tensor
    """Whether only a side may change that code. With no code, the name is too vague for any."""
    has_entry: Tensor
    """Whether the index has an entry for that code."""
    vectors: Tensor
    """`[slots, dim]` that entry's, or zeros."""


@dataclass(frozen=True, repr=False)
class Mentions:
    """What the head found in a run of messages."""

    counts: list[int]
    """Each message's slots. These alone are public."""
    slots: Slots
    names: Names | None
    """If there is a code list to look them up in."""
    vectors: Tensor
    """`[slots, dim]` what to search for, or zeros."""
    assessed: Tensor
    """`[messages]` whether each has an assessment."""
    asides: Tensor
    """`[messages]` whether each names something that is not reported."""
    lost: Tensor
    """`[messages]` 1 if some mentions found no room, and 2 if addressed ones are among them."""
