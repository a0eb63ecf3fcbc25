"""`stealth import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from stealth_model.cli import reading
from stealth_model.cli.console import note
from stealth_model.cli.envelope_output import (
    IdColumnOption,
    OutOption,
    note_caution,
    warn,
    write_and_report,
)
from stealth_model.crypto import IMPORT_SCHEMES, ImportSettings, import_envelopes, load_key
from stealth_model.errors import UsageError


def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table of ciphertext, or - for a pipe.")
    ],
    scheme: Annotated[str, typer.Option(help=f"One of {', '.join(IMPORT_SCHEMES)}.")],
    out: OutOption,
    key: Annotated[
        list[Path] | None,
        typer.Option(help="That tool's key, from `keygen --from`. It checks rows and seals ids."),
    ] = None,
    clear_ids: Annotated[
        bool, typer.Option("--clear-ids", help="With no --key: leave ids for anyone to read.")
    ] = False,
    encoding: Annotated[
        Literal["auto", "hex", "base64"], typer.Option(help="How the bytes are written.")
    ] = "auto",
    column: Annotated[
        str | None, typer.Option(help="The column of ciphertext.", show_default="ciphertext")
    ] = None,
    id_column: IdColumnOption = None,
    nonce: Annotated[
        str | None,
        typer.Option(metavar="HEX", help="The nonce or IV, if the file has none (openssl's -iv)."),
    ] = None,
    nonce_column: Annotated[
        str | None, typer.Option(help="The column of nonces.", show_default="nonce or iv")
    ] = None,
    nonce_encoding: Annotated[
        Literal["hex", "base64"] | None,
        typer.Option(help="How the nonces are written.", show_default="as --encoding"),
    ] = None,
    tag_column: Annotated[
        str | None, typer.Option(help="The column of tags.", show_default="tag, mac or authTag")
    ] = None,
    aad_column: Annotated[
        str | None, typer.Option(help="The column of associated data.", show_default="aad")
    ] = None,
    aad_encoding: Annotated[
        Literal["text", "hex", "base64"] | None,
        typer.Option(help="How that column is written.", show_default="as --encoding"),
    ] = None,
    key_id_column: Annotated[
        str | None,
        typer.Option(help="The column that names a keyring's key.", show_default="key_id"),
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(
            help="The order of the parts that are joined in the ciphertext's column.",
            show_default="with a tag, nonce+ciphertext+tag less those that have a column",
        ),
    ] = None,
    nonce_bytes: Annotated[
        int | None, typer.Option(min=0, help="A joined nonce's size.", show_default="the scheme's")
    ] = None,
    tag_bytes: Annotated[
        int | None, typer.Option(min=0, help="A joined tag's size.", show_default="16")
    ] = None,
    aad_bytes: Annotated[
        int | None, typer.Option(min=0, help="The size of joined associated data.")
    ] = None,
    lines: Annotated[
        Literal["joined", "separate"] | None,
        typer.Option(help="Whether the lines are one wrapped message (openssl's -a) or one each."),
    ] = None,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Wrap another tool's ciphertext in envelopes."""
    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    note_caution(scheme, imported=True)
    try:
        nonce_given = None if nonce is None else bytes.fromhex(nonce)
    except ValueError:
        raise UsageError("--nonce is not hex. Write it with two digits for each byte.") from None
    settings = ImportSettings(
        scheme=scheme,
        encoding=encoding,
        column=column,
        id_column=id_column,
        nonce_column=nonce_column,
        tag_column=tag_column,
        aad_column=aad_column,
        aad_encoding=aad_encoding,
        key_id_column=key_id_column,
        layout=layout,
        nonce_bytes=nonce_bytes,
        tag_bytes=tag_bytes,
        aad_bytes=aad_bytes,
        nonce=nonce_given,
        nonce_encoding=nonce_encoding,
        lines=lines,
        clear_ids=clear_ids,
    )
    secret = load_key(*key) if key else None
    rows = import_envelopes(tables.source(file), settings, key=secret, note=note, warn=warn)
    write_and_report(file, out, rows)
