"""The `stealth` entry point."""

import importlib
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from stealth_model import __version__
from stealth_model.cli.console import emit, note
from stealth_model.cli.terms import in_flags
from stealth_model.errors import StealthError, UsageError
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
    "serve": "serve",
    "token": None,
    "send": None,
    "export": None,
    "demo": "app",
    "prepare": "reconstruct",
    "doctor": "reconstruct",
    "train": "train",
    "calibrate": "reconstruct",
    "evaluate": "studies",
    "replicate": "studies",
    "attack": "studies",
    "audit": None,
    "vault": "reconstruct",
}

app = typer.Typer(
    help="Map encrypted text to the nearest entry of a public corpus.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback prints local variables, and those can hold keys.
    pretty_exceptions_enable=False,
)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Left to itself, the parser lets a second value replace the first without a word."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            may_repeat = option.multiple or getattr(option, "is_flag", False)
            if given.count(option) > 1 and not may_repeat:
                raise UsageError(f"{option.opts[0]} takes one value here. Give it once.")
        return super().parse_args(ctx, args)


# A module has a function of its own name, or else a group of `COMMANDS`.
for _name in _COMMANDS:
    _module = importlib.import_module(f"stealth_model.cli.commands.{_name}")
    if hasattr(_module, "COMMANDS"):
        app.add_typer(_group := typer.Typer(help=_module.HELP, no_args_is_help=True), name=_name)
        for _command in _module.COMMANDS:
            _group.command(_command.__name__.rstrip("_"), cls=_Command)(_command)
    else:
        app.command(_name.rstrip("_"), cls=_Command)(getattr(_module, _name))


def _print_version(asked: bool) -> None:
    if asked:
        emit(f"stealth {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def _exit_on_signals() -> None:
    """Unwinding removes half-written files, which these signals would otherwise leave behind."""
    for name in ("SIGTERM", "SIGHUP"):
        with suppress(AttributeError, ValueError):  # Windows has no SIGHUP, and threads no signals
            if signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))


def main() -> None:
    command = "".join(sys.argv[1:2])
    _exit_on_signals()
    try:
        with needing(_COMMANDS.get(command), f"`stealth {command}`"):
            app(prog_name="stealth")
    except StealthError as error:
        note(f"error: {in_flags(str(error))}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # already reported, and Python would print it again on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
