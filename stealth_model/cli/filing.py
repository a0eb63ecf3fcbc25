"""For the commands that write a worklist or FHIR: where each visit belongs in the record system."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stealth_model.coding.filing import DateOrder


def _option(text: str, default: str | bool = False, *names: str) -> Any:
    return typer.Option(
        *names, help=text, show_default=default, rich_help_panel="Worklists and FHIR"
    )


PatientOption = Annotated[str | None, _option("The column of patients.", "mrn or patient_id")]
EncounterOption = Annotated[
    str | None, _option("The column of encounters.", "encounter_id or visit_id")
]
DateOption = Annotated[
    str | None, _option("The column of the visits' dates.", "date or visit_date")
]
DateOrderOption = Annotated[DateOrder | None, _option("How to read a date such as 01/02/2026.")]
PatientSystemOption = Annotated[str | None, _option("The URI of the patients' identifiers.")]
EncounterSystemOption = Annotated[str | None, _option("The URI of the encounters' identifiers.")]
ResourceIdsOption = Annotated[
    bool,
    _option("The cells are the FHIR server's own ids, as in Patient/ID.", False, "--resource-ids"),
]
VisitsOption = Annotated[
    Path | None, _option("The table that was encrypted. Its rows are matched by id.")
]
