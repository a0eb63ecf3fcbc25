"""`stealth send`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from stealth_model.cli import filing, messages, options, reading
from stealth_model.cli.console import progress_bar, writing_results
from stealth_model.cli.summary import summarise
from stealth_model.cli.terms import in_flags
from stealth_model.coding.filing import Filing
from stealth_model.errors import StealthError
from stealth_model.service.client import RETRIES, TIMEOUT, Client
from stealth_model.service.tokens import read_token


def send(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=reading.MESSAGES)],
    to: Annotated[str, typer.Option(help="The server's address, such as http://127.0.0.1:8700.")],
    server_key: Annotated[
        Path, typer.Option(help="The server's .pub file. No other key's holder can answer.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .csv, .tsv, .jsonl, .xlsx worklist or FHIR .ndjson. A killed run resumes.",
            show_default="print JSON Lines",
        ),
    ] = None,
    column: reading.NoteColumnsOption = None,
    findings: options.FindingsOption = False,
    code_set: options.CodeSetOption = None,
    codes_only: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Add only the status, the confidence and this corpus column."
        ),
    ] = None,
    top_k: Annotated[int, typer.Option(help="Candidates for each row.")] = 5,
    min_confidence: options.MinConfidenceOption = None,
    token_file: Annotated[
        Path | None,
        typer.Option(help="Your file from `stealth token add`.", show_default="$STEALTH_TOKEN"),
    ] = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(help="For https: the certificates to trust.", show_default="the system's"),
    ] = None,
    retries: Annotated[int, typer.Option(help="Times to send a failed request again.")] = RETRIES,
    timeout: Annotated[
        float, typer.Option(help="Seconds to wait for a server that is busy or silent.")
    ] = TIMEOUT,
    patient_column: filing.PatientOption = None,
    encounter_column: filing.EncounterOption = None,
    date_column: filing.DateOption = None,
    date_order: filing.DateOrderOption = None,
    patient_system: filing.PatientSystemOption = None,
    encounter_system: filing.EncounterSystemOption = None,
    resource_ids: filing.ResourceIdsOption = False,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Send each row's text to a server, and write the table again with the answers added."""
    from tqdm import tqdm

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    filed = Filing(
        patient_column,
        encounter_column,
        date_column,
        date_order,
        patient_system,
        encounter_system,
        resource_ids,
    )
    out = None if str(out) == "-" else out
    if out:
        messages.refuse_to_overwrite(out, file, server_key, *filter(None, [token_file, code_set]))
    token = read_token(token_file) if token_file else os.environ.get("STEALTH_TOKEN") or None
    client = Client(
        to,
        server_key,
        token=token,
        code_set=code_set,
        ca_file=ca_file,
        retries=retries,
        timeout=timeout,
        note=lambda message: tqdm.write(in_flags(message), file=sys.stderr),  # above the bar
    )
    with client, progress_bar("Sending") as progress, writing_results():
        tally = client.send_table(
            tables.source(file),
            out or sys.stdout.buffer,
            column=column,
            top_k=top_k,
            findings=findings,
            codes_only=codes_only,
            min_confidence=min_confidence,
            filing=filed,
            progress=progress,
        )
        sys.stdout.flush()
    summarise(tally, str(out) if out else None)
    if failed := tally.counts["error"]:
        raise StealthError(
            f"{failed:,} of {tally.total:,} rows failed, and each has its cause in the output. "
            f"The first: {tally.first_error}"
        )
