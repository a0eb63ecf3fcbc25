"""What `encrypt` and `import` share: their options, and writing envelopes with a summary."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from stealth_model.cli.console import note, progress_bar, writing_results
from stealth_model.cli.messages import refuse_to_overwrite
from stealth_model.cli.terms import in_flags
from stealth_model.crypto import SCHEMES, BadEnvelope, Envelope, get_scheme, write_envelopes
from stealth_model.errors import StealthError

SchemeOption = Annotated[str, typer.Option("--scheme", help=f"One of {', '.join(SCHEMES)}.")]
OutOption = Annotated[
    Path, typer.Option("--out", help="The envelope file to write, or - for standard output.")
]
IdColumnOption = Annotated[
    str | None,
    typer.Option(
        "--id-column",
        help="The column of row ids, which come back with the results.",
        show_default="id, or else the row number",
    ),
]

_REFUSALS_SHOWN = 5


def warn(message: str) -> None:
    note(f"warning: {in_flags(message)}")


def note_caution(scheme: str, *, imported: bool = False) -> None:
    if caution := get_scheme(scheme, imported=imported).caution:
        warn(caution)


def write_and_report(source: Path, out: Path, rows: Iterator[Envelope | BadEnvelope]) -> None:
    """Write every row, then exit with status 1 if any was refused."""
    refuse_to_overwrite(out, source)
    if (first := next(rows, None)) is None:
        raise StealthError("The input has no rows. Give a file with at least one.")
    counts: Counter[str] = Counter()
    refusals: list[str] = []

    def counted() -> Iterator[Envelope | BadEnvelope]:
        with progress_bar("Writing envelopes") as progress:
            for number, row in enumerate(chain([first], rows), start=1):
                counts["refused" if isinstance(row, BadEnvelope) else "written"] += 1
                if isinstance(row, BadEnvelope):
                    row = replace(row, error=in_flags(row.error))
                    if len(refusals) < _REFUSALS_SHOWN:
                        refusals.append(f"Row {number}: {row.error}")
                progress(number, None)
                yield row
        # A wrong setting refuses every row. That must not replace an earlier result.
        if not counts["written"]:
            raise StealthError(f"{refusals[0]} Every row was refused.")

    with writing_results():
        write_envelopes(out, counted())
    for refusal in refusals:
        note(f"error: {refusal}")
    summary = f"Envelopes written: {counts['written']:,}."
    if counts["refused"]:
        note(f"{summary} Rows refused, each kept as an error line: {counts['refused']:,}.")
        raise typer.Exit(1)
    note(summary)
