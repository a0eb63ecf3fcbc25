"""`stealth replicate`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from stealth_model.cli import reading
from stealth_model.cli.console import emit, note, progress_bar
from stealth_model.cli.options import ColumnOption, DeviceOption, DtypeOption


def replicate(
    scale: Annotated[
        Literal["smoke", "paper"], typer.Option(help="smoke runs on a CPU; paper is for one A100.")
    ] = "smoke",
    out: Annotated[
        Path | None,
        typer.Option(help="Its folder. A run that is there resumes.", show_default="runs/SCALE"),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE...", help="Train and benchmark on these sources instead."),
    ] = None,
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    column: ColumnOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the claims as JSON.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what time and memory to expect.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Fixes the samples, the keys and the weights.")] = 0,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Train paper and byte, run the studies, and set the figures beside the paper's."""
    from stealth_model.encoder import resolve_runtime
    from stealth_model.evaluation.paper import replication

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    note(replication.describe(scale))
    if dry_run:
        return
    note(f"Running on {resolve_runtime(device, dtype)}.")
    out = out or Path("runs", scale)
    with progress_bar("replicating") as progress:
        figures = replication.replicate(
            scale,
            out,
            data=[*map(tables.source, [*(data or ()), *(more_data or ())])],
            column=column,
            seed=seed,
            device=device,
            dtype=dtype,
            progress=progress,
            notify=note,
        )
    note(f"The models and each study's figures are in {out}.")
    if as_json:
        emit(figures.to_json(), end="")
        return
    table = figures.rows[["claim", "paper", "as_published", "ours", "model", "verdict"]]
    emit(table.to_string(index=False, na_rep="-", float_format="{:.4g}".format))
