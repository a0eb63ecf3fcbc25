"""The `stealth` entry point."""

import importlib
import sys
from functools import cache
from typing import Annotated

import typer

from stealth_model import __version__
from stealth_model.cli.console import note
from stealth_model.cli.tables import reading_tables
from stealth_model.cli.terms import flag_for
from stealth_model.errors import StealthError, UsageError, wording
from stealth_model.extras import needing

# Each command with the extra that it needs, in the order that a new user meets them, which is how
# --help lists them.
_COMMANDS = {
    "keygen": None,
    "encrypt": None,
    "import_": None,
    "index": "reconstruct",
    "reconstruct": "reconstruct",
    "embed": "reconstruct",
    "demo": "app",
    "prepare": "reconstruct",
    "doctor": "reconstruct",
    "train": "train",
    "calibrate": "train",
    "evaluate": "studies",
    "replicate": "studies",
    "attack": "studies",
    "audit": None,
    "vault": "reconstruct",
}
# The commands that read a user's table, by their functions' names. `add` is the vault's.
_READ_TABLES = {"keygen", "encrypt", "import_", "index", "reconstruct", "train", "calibrate"}
_READ_TABLES |= {"evaluate", "replicate", "attack", "add"}
# The functions that the library's errors recommend, as the commands that call them.
_FUNCTIONS = {
    "read_raw_key": "`stealth keygen --from`",
    "read_keyring": "`stealth keygen --keyring`",
}

app = typer.Typer(
    help="Map encrypted text to the nearest entry of a public corpus.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback prints local variables, and those can hold keys.
    pretty_exceptions_enable=False,
)

for _name in _COMMANDS:
    importlib.import_module(f"stealth_model.cli.commands.{_name}").register(app)
for _group in (app, *(group.typer_instance for group in app.registered_groups)):
    for _command in _group.registered_commands if _group else ():
        if _command.callback and _command.callback.__name__ in _READ_TABLES:
            _command.callback = reading_tables(_command.callback)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stealth {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@cache
def command_line_term(name: str, value: str | None) -> str | None:
    return _FUNCTIONS.get(name) or flag_for(typer.main.get_command(app), name, value)


@wording(command_line_term)
def main() -> None:
    command = "".join(sys.argv[1:2])
    try:
        with needing(_COMMANDS.get(command), f"`stealth {command}`"):
            app(prog_name="stealth")
    except StealthError as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
