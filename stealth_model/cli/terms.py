"""The library's arguments as the command line's flags, for error messages."""

from collections.abc import Iterator
from typing import Any

# Most arguments have a flag of their own name. These are the others.
_RENAMED = {
    "coverages": "coverage",
    "lookups": "lookup",
    "metrics": "metric",
    "models": "model",
    "schemes": "scheme",
    "thresholds": "threshold",
}


def flag_for(command: Any, name: str, value: str | None) -> str | None:
    """The flag, with its value, if `command` or one of its subcommands has it."""
    flag = "--" + _RENAMED.get(name, name).replace("_", "-")
    if flag not in _flags(command):
        return None
    return flag if value in (None, "True") else f"{flag} {value}"


def _flags(command: Any) -> Iterator[str]:
    for parameter in command.params:
        yield from parameter.opts
    for subcommand in getattr(command, "commands", {}).values():
        yield from _flags(subcommand)
