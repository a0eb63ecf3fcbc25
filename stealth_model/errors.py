"""The errors that users are meant to see, each in the terms of the program that shows it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Terms = Callable[[str, str | None], str | None]
"""From an argument's name, and its value if one is given, to a program's own words for it."""

_ARGUMENT = re.compile(r'`([a-z_]+)(?:="?([\w.+-]+)"?)?`')
_terms: ContextVar[Terms] = ContextVar("terms", default=lambda name, value: None)


class StealthError(Exception):
    """Bad input or a missing resource.

    The message is one line that names the cause and the fix. It never holds private text or a key.
    It names the library's arguments in backticks: `column`, `dtype="float32"` or `pad=True`.
    """

    def __str__(self) -> str:
        return worded(super().__str__())


class UsageError(StealthError):
    """A setting that is wrong whatever the data. The command line exits with status 2."""


def worded(message: str) -> str:
    """`message` with its arguments in the terms that are in force."""
    return _ARGUMENT.sub(lambda found: _terms.get()(found[1], found[2]) or found[0], message)


@contextmanager
def wording(terms: Terms) -> Iterator[None]:
    token = _terms.set(terms)
    try:
        yield
    finally:
        _terms.reset(token)
