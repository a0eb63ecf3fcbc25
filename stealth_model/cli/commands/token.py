"""`stealth token add | revoke | list`."""

from pathlib import Path
from typing import Annotated

import typer

from stealth_model.cli.console import emit, note
from stealth_model.errors import UsageError
from stealth_model.service.tokens import TokenFolder

SenderArgument = Annotated[str, typer.Argument(metavar="SENDER", help="A name, such as clinic-a.")]
TokensOption = Annotated[
    Path, typer.Option("--tokens", help="The folder of hashes that `stealth serve` reads.")
]


def add_(
    sender: SenderArgument,
    tokens: TokensOption,
    out: Annotated[Path, typer.Option(help="The file to give the sender. It is the only copy.")],
) -> None:
    """Make a sender's token. A running server accepts it at once."""
    if str(out) == "-":
        raise UsageError("A token is never printed. Give --out the name of a file.")
    if out.resolve().is_relative_to(tokens.resolve()):
        raise UsageError(f"{tokens} is for hashes alone. Give an --out that is outside it.")
    TokenFolder(tokens).add(sender, out)
    note(f"Wrote the token of {sender} to {out}, and its hash to {tokens}.")


def revoke(sender: SenderArgument, tokens: TokensOption) -> None:
    """End a sender's token. A running server refuses its next request."""
    TokenFolder(tokens).revoke(sender)
    note(f"Revoked the token of {sender}.")


def list_(tokens: TokensOption) -> None:
    """Print the senders that have a token."""
    for sender in TokenFolder(tokens).senders():
        emit(sender)


COMMANDS = (add_, revoke, list_)
HELP = "Say who may send to `stealth serve`, with a token for each sender."
