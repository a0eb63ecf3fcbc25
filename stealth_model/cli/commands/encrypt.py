"""`stealth encrypt`."""

from pathlib import Path
from typing import Annotated

import typer

from stealth_model.cli import reading
from stealth_model.cli.envelope_output import (
    IdColumnOption,
    OutOption,
    SchemeOption,
    note_caution,
    write_and_report,
)
from stealth_model.cli.options import MaxBytesOption
from stealth_model.crypto import (
    DEFAULT_SCHEME,
    MAX_TEXT_BYTES,
    MAX_VARIANTS,
    encrypt_records,
    load_key,
)
from stealth_model.data import read_records
from stealth_model.errors import UsageError


def encrypt(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=reading.MESSAGES)],
    key: Annotated[list[Path], typer.Option(help="The master key file.")],
    out: OutOption,
    scheme: SchemeOption = DEFAULT_SCHEME,
    column: reading.NoteColumnsOption = None,
    id_column: IdColumnOption = None,
    variants: Annotated[
        int, typer.Option(min=1, max=MAX_VARIANTS, help="Encryptions of each text (K).")
    ] = 1,
    pad: Annotated[
        bool, typer.Option("--pad/--no-pad", help="Hide each text's length within a power of two.")
    ] = True,
    max_bytes: MaxBytesOption = MAX_TEXT_BYTES,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Encrypt each row's text and id into an envelope."""
    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    if len(key) > 1:
        raise UsageError("A message is encrypted under one key. Give --key once.")
    note_caution(scheme)
    records = read_records(tables.source(file), column=column, id_column=id_column, notes=True)
    rows = encrypt_records(
        records, load_key(key[0]), scheme=scheme, variants=variants, pad=pad, max_bytes=max_bytes
    )
    write_and_report(file, out, rows)
