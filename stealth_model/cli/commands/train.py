"""`stealth train`"""

import json
import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from stealth_model.cli import reading
from stealth_model.cli.console import note, progress_bar
from stealth_model.cli.options import ColumnOption, ReferenceOption
from stealth_model.cli.terms import in_flags
from stealth_model.errors import UsageError


def train(
    out: Annotated[Path, typer.Option(help="The model's folder. A run that is there resumes.")],
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    preset: Annotated[str | None, typer.Option(help="fast, byte or paper.")] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE...", help="Files, icd10, or hub:owner/name."),
    ] = None,
    column: ColumnOption = None,
    label_column: Annotated[
        str | None, typer.Option(help="Learn from this column's labels. It needs no preset.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file; flags override it.")] = None,
    size: Annotated[str | None, typer.Option(help="small, or base for the paper's.")] = None,
    scheme: Annotated[
        list[str] | None, typer.Option(help="Repeat it for a mix, or give all.")
    ] = None,
    variants: Annotated[int | None, typer.Option(help="Variants of each text (K).")] = None,
    fixed_key: Annotated[bool, typer.Option("--fixed-key", help="One key throughout.")] = False,
    eq13: Annotated[bool, typer.Option("--eq13", help="Eq. 13 alone, with no anchor.")] = False,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data.")] = None,
    steps: Annotated[int | None, typer.Option(help="Updates; replaces --epochs.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The most time to train for.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Texts, over all processes.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak rate.")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes weights, order and keys.")] = None,
    reference: ReferenceOption = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
    dtype: Annotated[str | None, typer.Option(help="auto, float32, bfloat16 or float16.")] = None,
    start_from: Annotated[
        str | None,
        typer.Option(help="Begin with this model's weights: a name or a folder."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Any setting, such as loss.anchor=2."),
    ] = None,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Train a model with the SIE loss. Run it under torchrun for several GPUs."""
    from stealth_model import training

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    flags = {
        "preset": preset,
        "data": [*(data or ()), *(more_data or ())] or None,
        "column": column,
        "label_column": label_column,
        "size": size,
        "schemes": scheme,
        "variants": variants,
        "fixed_key": fixed_key or None,
        "eq13": eq13 or None,
        "epochs": epochs,
        "steps": steps,
        "minutes": minutes,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
        "reference": reference,
        "start_from": start_from,
        "device": device,
        "dtype": dtype,
    }
    settings = training.TrainConfig.create(config, **flags | _parse(assignments or []))
    with progress_bar("training") as progress:
        report = training.train(
            settings,
            out,
            source_of=tables.source,
            progress=progress,
            notify=lambda message: note(in_flags(message)),
        )
    if not report:
        return
    note(f"Took {report.steps:,} steps in {report.seconds:,.0f} s ({report.stopped}).")
    note(f"The model is in {out}, and its scores and settings are in {out / 'report.json'}.")
    if report.stopped == "time budget":
        note("Repeat the command to go on.")
    elif settings.label_column and not settings.corpus:
        labels = f"--label-column {shlex.quote(settings.label_column)}"
        labels += f" --column {shlex.quote(settings.column)}" if settings.column else ""
        source, model = shlex.quote(settings.data[0]), shlex.quote(str(out))
        note(f"Next: stealth index {source} {labels} --model {model} --out INDEX")


def _parse(assignments: list[str]) -> dict[str, Any]:
    """Values are TOML, and anything else is a string."""
    lines = []
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        try:
            tomllib.loads(f"value = {value}")
        except tomllib.TOMLDecodeError:
            value = json.dumps(value, ensure_ascii=False)
        lines.append(f"{name} = {value}")
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError:
        raise UsageError("A --set is malformed or repeated. Write --set NAME=VALUE.") from None
