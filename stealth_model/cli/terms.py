"""The library's arguments as the command line's flags, for error messages."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import typer

from stealth_model.errors import worded

# Most arguments have a flag of their own name. These are the others.
_RENAMED = {
    "coverages": "coverage",
    "lookups": "lookup",
    "metrics": "metric",
    "models": "model",
    "schemes": "scheme",
    "thresholds": "threshold",
}
# The functions that the library's errors recommend, as the commands that call them.
_FUNCTIONS = {
    "read_raw_key": "`stealth keygen --from`",
    "read_keyring": "`stealth keygen --keyring`",
}


def in_flags(message: str) -> str:
    return worded(message, _term)


def _term(name: str, value: str | None) -> str | None:
    flag = "--" + _RENAMED.get(name, name).replace("_", "-")
    if flag not in _all_flags():
        return _FUNCTIONS.get(name)
    return flag if value in (None, "True") else f"{flag} {value}"


@cache
def _all_flags() -> frozenset[str]:
    from stealth_model.cli.main import app  # which imports this module

    return frozenset(_flags(typer.main.get_command(app)))


def _flags(command: Any) -> Iterator[str]:
    for parameter in command.params:
        yield from parameter.opts
    for subcommand in getattr(command, "commands", {}).values():
        yield from _flags(subcommand)
