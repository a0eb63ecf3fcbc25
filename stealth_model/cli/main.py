"""The `stealth` entry point."""

import importlib
import pkgutil
import sys

import typer

from stealth_model.cli import commands
from stealth_model.cli.console import note
from stealth_model.errors import StealthError, UsageError

app = typer.Typer(
    help="Map encrypted text to the nearest entry of a public corpus.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback prints local variables, and those can hold keys.
    pretty_exceptions_enable=False,
)

for _module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{_module.name}").register(app)


def main() -> None:
    try:
        app(prog_name="stealth")
    except StealthError as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
