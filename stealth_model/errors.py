"""The errors that users are meant to see, and how a program puts one in its own terms."""

import re
from collections.abc import Callable

Terms = Callable[[str, str | None], str | None]
"""From an argument's name, and its value if one is given, to a program's own words for it."""

_ARGUMENT = re.compile(r'`([a-z_]+)(?:="?([\w.+-]+)"?)?`')


class StealthError(Exception):
    """Bad input or a missing resource.

    The message is one line that names the cause and the fix. It never holds private text or a key.
    It names the library's arguments in backticks: `column`, `dtype="float32"` or `pad=True`.
    """


class UsageError(StealthError):
    """A setting that is wrong whatever the data. The command line exits with status 2."""


def worded(message: str, terms: Terms) -> str:
    """`message` with the library's arguments in `terms`. Call it where the message is shown."""
    return _ARGUMENT.sub(lambda found: terms(found[1], found[2]) or found[0], message)
