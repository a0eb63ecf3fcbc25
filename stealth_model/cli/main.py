"""The `stealth` entry point."""

import importlib
import sys
from functools import cache

import typer

from stealth_model.cli.console import note
from stealth_model.cli.terms import flag_for
from stealth_model.errors import StealthError, UsageError, wording

# In the order that a new user meets them, which is how --help lists them.
_COMMANDS = """keygen encrypt import_ index reconstruct embed demo prepare doctor
train calibrate evaluate replicate attack audit vault"""

app = typer.Typer(
    help="Map encrypted text to the nearest entry of a public corpus.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback prints local variables, and those can hold keys.
    pretty_exceptions_enable=False,
)

for _name in _COMMANDS.split():
    importlib.import_module(f"stealth_model.cli.commands.{_name}").register(app)


@wording(cache(lambda name, value: flag_for(typer.main.get_command(app), name, value)))
def main() -> None:
    try:
        app(prog_name="stealth")
    except StealthError as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
