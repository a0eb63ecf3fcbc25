"""`stealth token add | revoke | list`."""

import re
from datetime import UTC, datetime, timedelta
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
    expires: Annotated[
        str | None,
        typer.Option(help="When it ends: in days, as in 90d, or in UTC, as in 2030-06-30T18:00."),
    ] = None,
) -> None:
    """Make a sender's token. A running server accepts it at once."""
    if str(out) == "-":
        raise UsageError("A token is never printed. Give --out the name of a file.")
    if out.resolve().is_relative_to(tokens.resolve()):
        raise UsageError(f"{tokens} is for hashes alone. Give an --out that is outside it.")
    end = None if expires is None else _expiry(expires.strip())
    TokenFolder(tokens).add(sender, out, end)
    note(f"Wrote the token of {sender} to {out}, and its hash to {tokens}.")
    if end:
        note(f"It expires at {_shown(end)}.")


def revoke(sender: SenderArgument, tokens: TokensOption) -> None:
    """End a sender's token. A running server refuses its next request."""
    TokenFolder(tokens).revoke(sender)
    note(f"Revoked the token of {sender}.")


def list_(tokens: TokensOption) -> None:
    """Print the senders that are admitted, and say when tokens expire."""
    folder = TokenFolder(tokens)
    for sender in folder.senders():
        if not (grant := folder.grant(sender)):
            note(f"The file of {sender} cannot be read, and admits nobody.")
            continue
        if not grant.has_expired:
            emit(sender)
        if grant.expires:
            verb = "expired" if grant.has_expired else "expires"
            note(f"The token of {sender} {verb} at {_shown(grant.expires)}.")


def _expiry(text: str) -> datetime:
    now = datetime.now(UTC).replace(microsecond=0)
    try:
        days = re.fullmatch(r"([0-9]+)d", text)
        end = now + timedelta(int(days[1])) if days else datetime.fromisoformat(text)
        end = end.astimezone(UTC) if end.tzinfo else end.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--expires is {text!r}. Give days, such as 90d, or a date, such as 2030-06-30."
        ) from None
    if end <= now:
        raise UsageError(f"--expires is {_shown(end)}, which has passed. Give a later time.")
    return end


def _shown(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


COMMANDS = (add_, revoke, list_)
HELP = "Say who may send to `stealth serve`, with a token for each sender."
