"""`stealth export`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from stealth_model.cli import filing, messages, options, reading
from stealth_model.cli.console import note
from stealth_model.cli.envelope_output import IdColumnOption
from stealth_model.cli.summary import summarise_decisions
from stealth_model.errors import UsageError


def export(
    worklist: Annotated[
        Path, typer.Argument(metavar="WORKLIST", help="The .xlsx file, with a coder's decisions.")
    ],
    out: Annotated[Path, typer.Option(help="The .csv, .tsv, .xlsx or FHIR .ndjson file to write.")],
    code_set: options.CodeSetOption = None,
    patient_column: filing.PatientOption = None,
    encounter_column: filing.EncounterOption = None,
    date_column: filing.DateOption = None,
    date_order: filing.DateOrderOption = None,
    patient_system: filing.PatientSystemOption = None,
    encounter_system: filing.EncounterSystemOption = None,
    resource_ids: filing.ResourceIdsOption = False,
    visits: filing.VisitsOption = None,
    column: reading.NoteColumnsOption = None,
    id_column: IdColumnOption = None,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Write a worklist's codes, as the coder decided them, as a table or as FHIR."""
    from stealth_model.coding import handover
    from stealth_model.coding.code_set import CodeSet
    from stealth_model.coding.joining import Register
    from stealth_model.coding.worklist_reading import read_worklist

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    if (column or id_column) and not visits:
        raise UsageError("--column and --id-column are for the table of --visits. Give that too.")
    messages.refuse_to_overwrite(out, worklist, *filter(None, [visits, code_set]))
    decided = read_worklist(worklist, CodeSet.load(code_set))
    if visits:
        decided = Register.with_notes(tables.source(visits), column, id_column).added_to(decided)
    given: dict[str, Any] = {
        "patient_column": patient_column,
        "encounter_column": encounter_column,
        "date_column": date_column,
        "date_order": date_order,
        "patient_system": patient_system,
        "encounter_system": encounter_system,
        "resource_ids": resource_ids or None,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    decided.filing = replace(decided.filing, **changes)
    handover.export(decided, out, note)
    summarise_decisions(decided, out)
