"""`stealth keygen`."""

import getpass
import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from stealth_model.cli.console import note
from stealth_model.cli.envelope_output import note_caution
from stealth_model.crypto import Key, read_keyring, read_raw_key
from stealth_model.errors import UsageError


def register(app: typer.Typer) -> None:
    app.command()(keygen)


def keygen(
    out: Annotated[Path, typer.Option(help="The key file to write. It is never overwritten.")],
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            help="Convert another tool's key, from a file or from - (a pipe or a hidden prompt).",
        ),
    ] = None,
    scheme: Annotated[
        str | None, typer.Option(help="With --from: the one scheme that the key opens.")
    ] = None,
    keyring: Annotated[
        bool, typer.Option("--keyring", help="With --from: it is a table of key_id and key.")
    ] = False,
    encoding: Annotated[
        Literal["auto", "hex", "base64", "binary"],
        typer.Option(help="With --from: how the key is written."),
    ] = "auto",
) -> None:
    """Make a random master key, or convert the key of imported ciphertext."""
    if str(out) == "-":
        raise UsageError("A key is never printed. Give --out the name of a file.")
    if source is None:
        if scheme or keyring or encoding != "auto":
            raise UsageError("A master key serves every scheme. Give --out alone, or add --from.")
        Key.generate().save(out)
        note(f"Wrote a master key to {out}. Back it up: nothing else opens its envelopes.")
    elif keyring:
        if encoding == "binary":
            raise UsageError("A table cannot hold binary keys. Write them in hex or base64.")
        ring = read_keyring(source, scheme, encoding=encoding)
        for used in sorted({key.scheme for key in ring.keys.values()}):
            note_caution(used)
        ring.save(out)
        note(f"Wrote a keyring to {out}. Keys: {len(ring.keys):,}.")
    elif scheme is None:
        raise UsageError("A raw key is pinned to one scheme. Give --scheme.")
    else:
        note_caution(scheme)
        prompt = str(source) == "-" and sys.stdin.isatty()
        written = io.BytesIO(getpass.getpass("Key: ").encode()) if prompt else source
        read_raw_key(written, scheme, encoding=encoding).save(out)
        note(f"Wrote a raw {scheme} key to {out}.")
