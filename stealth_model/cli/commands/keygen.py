"""`stealth keygen`."""

import getpass
import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from stealth_model.cli import reading
from stealth_model.cli.console import note
from stealth_model.cli.envelope_output import note_caution, warn
from stealth_model.crypto import Key, Keyring, RawKey, load_key, read_keyring, read_raw_key
from stealth_model.crypto.server_keys import ServerKey
from stealth_model.errors import UsageError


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
        bool,
        typer.Option(
            "--keyring", help="With --from: it is a table of key_id and key, or a JWK Set."
        ),
    ] = False,
    encoding: Annotated[
        Literal["auto", "hex", "base64", "text", "binary"],
        typer.Option(help="With --from: how the key is written."),
    ] = "auto",
    combine: Annotated[
        list[Path] | None,
        typer.Option(help="A key file to put into one keyring. Repeat it for each sender's."),
    ] = None,
    server: Annotated[
        bool,
        typer.Option("--server", help="Make a key for `stealth serve`, and OUT.pub for senders."),
    ] = False,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Make a random master key or a server's key, convert another tool's, or combine key files."""
    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    if str(out) == "-":
        raise UsageError("A key is never printed. Give --out the name of a file.")
    if server:
        if combine or source or scheme or keyring or encoding != "auto":
            raise UsageError("A server's key is always made afresh. Give only --server and --out.")
        pair = ServerKey.generate()
        pair.save(out)
        note(f"Wrote a server key to {out}. Give senders {out}.pub, and keep {out} secret.")
        note(f"Its fingerprint is {pair.public.fingerprint}.")
    elif combine:
        if source or scheme or encoding != "auto":
            raise UsageError("Key files are combined as they are. Give only --combine and --out.")
        _save_keyring(Keyring.of(*map(load_key, combine)), out)
    elif source is None:
        if scheme or keyring or encoding != "auto":
            raise UsageError("A master key serves every scheme. Give --out alone, or add --from.")
        Key.generate().save(out)
        note(f"Wrote a master key to {out}. Back it up: nothing else opens its envelopes.")
    elif keyring:
        if encoding == "binary":
            raise UsageError("A table cannot hold binary keys. Write them in hex or base64.")
        ring = read_keyring(tables.source(source), scheme, encoding=encoding, note=note, warn=warn)
        _save_keyring(ring, out)
    elif scheme is None:
        raise UsageError("A raw key is pinned to one scheme. Give --scheme.")
    else:
        note_caution(scheme, imported=True)
        prompt = str(source) == "-" and sys.stdin.isatty()
        written = io.BytesIO(getpass.getpass("Key: ").encode()) if prompt else source
        read_raw_key(written, scheme, encoding=encoding, note=note, warn=warn).save(out)
        note(f"Wrote a raw {scheme} key to {out}.")


def _save_keyring(ring: Keyring, out: Path) -> None:
    keys = [*ring.keys.values(), *ring.unnamed]
    for scheme in sorted({key.scheme for key in keys if isinstance(key, RawKey)}):
        note_caution(scheme, imported=True)
    ring.save(out)
    note(f"Wrote a keyring to {out}. Keys: {len(keys):,}.")
