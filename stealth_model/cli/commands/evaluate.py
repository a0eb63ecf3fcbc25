"""`stealth evaluate`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from stealth_model.cli import reading
from stealth_model.cli.console import emit, note, progress_bar
from stealth_model.cli.options import ColumnOption, DeviceOption, DtypeOption, LabelColumnOption
from stealth_model.cli.terms import in_flags
from stealth_model.crypto import MAX_TEXT_BYTES
from stealth_model.data.options import ReadOptions

_STUDIES = (
    "accuracy, findings, visits, benchmark, coverage, thresholds, clustering, downstream, "
    "alignment, keys, losses, architecture or speed."
)
_REPEATABLE = ("model", "scheme", "metric", "coverage", "threshold", "lookup")
_TABLES = ("train", "known", "coding", "notes")
_NOT_FOR_A_STUDY = ("study", "data", "more_data", "as_json", *ReadOptions.__annotations__)


def _for(studies: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=f"{text} For {studies}.", rich_help_panel="Some studies")


def evaluate(
    context: typer.Context,
    study: Annotated[str, typer.Argument(metavar="STUDY", help=_STUDIES)],
    data: Annotated[
        list[str],
        typer.Option(metavar="FILE...", help="Files, icd10, a data set's name, or hub:owner/name."),
    ],
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every figure, with settings and hardware.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the figures. A killed run resumes from it.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="A preset, folder or hub id. Repeat it for more.")
    ] = None,
    scheme: Annotated[
        list[str] | None, typer.Option(help="Repeat it for more, or give all.")
    ] = None,
    column: ColumnOption = None,
    label_column: LabelColumnOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Texts drawn from each source.")] = None,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Only texts that no training run sees.")
    ] = False,
    variants: Annotated[int | None, typer.Option(help="Variants of each text (K).")] = None,
    seed: Annotated[int, typer.Option(help="Fixes the sample, the keys and the weights.")] = 0,
    device: DeviceOption = "auto",
    dtype: DtypeOption = "auto",
    queries: Annotated[
        int | None, _for("benchmark, coverage and thresholds", "Texts that are searched for.")
    ] = None,
    metric: Annotated[
        list[str] | None, _for("benchmark and coverage", "Only bleu, rouge, meteor or bertscore.")
    ] = None,
    bertscore_model: Annotated[
        str | None, _for("benchmark and coverage", "A hub id or folder; MiniLM by default.")
    ] = None,
    coverage: Annotated[
        list[float] | None, _for("coverage and thresholds", "A fraction, from 0 to 1.")
    ] = None,
    seeds: Annotated[int | None, _for("coverage and clustering", "Repetitions.")] = None,
    threshold: Annotated[list[float] | None, _for("thresholds", "A cosine to try.")] = None,
    precision: Annotated[
        float | None, _for("accuracy and thresholds", "Find the threshold that reaches it.")
    ] = None,
    index: Annotated[
        str | None,
        _for(
            "accuracy, findings, visits, thresholds, downstream and speed",
            "Search this index folder, or icd10.",
        ),
    ] = None,
    index_label: Annotated[
        str | None, _for("accuracy, thresholds and downstream", "The index's column of labels.")
    ] = None,
    train: Annotated[
        str | None,
        _for("accuracy and downstream", "Labelled texts that a baseline or probe learns."),
    ] = None,
    known: Annotated[str | None, _for("accuracy", "Also score without this file's texts.")] = None,
    min_confidence: Annotated[
        float | None, _for("accuracy, findings and visits", "What counts as confident.")
    ] = None,
    clusters: Annotated[int | None, _for("clustering", "The k of k-means.")] = None,
    plots: Annotated[
        bool, _for("alignment", "Add the data of its plots to --json.", "--plots")
    ] = False,
    size: Annotated[
        str | None, _for("keys, losses and architecture", "tiny, small or base.")
    ] = None,
    steps: Annotated[int | None, _for("keys, losses and architecture", "Updates a trial.")] = None,
    only: Annotated[
        list[str] | None,
        _for("keys, losses, architecture and speed", "A trial's name, or default or runtimes."),
    ] = None,
    notes: Annotated[Path | None, _for("speed", "Visit notes, to time with findings.")] = None,
    lookup: Annotated[list[str] | None, _for("speed", "scan or table.")] = None,
    repeats: Annotated[int | None, _for("speed", "Timed rounds.")] = None,
    coding: Annotated[
        Path | None, _for("speed", "Labelled messages: also time and check the search of --index.")
    ] = None,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Run one of the paper's experiments on your data, beside decrypt-then-embed and chance."""
    from stealth_model.encoder import resolve_runtime
    from stealth_model.evaluation.running import run_study, summary

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    note(f"Running on {resolve_runtime(device, dtype)}.")
    sources = [*map(tables.source, [*data, *(more_data or ())])]
    with progress_bar(study) as progress:
        figures = run_study(study, sources, progress=progress, **_study_options(context, tables))
    tables.report_unfinished()
    for reason in figures.settings.get("unavailable", {}).values():
        note(in_flags(reason))
    for name, count in figures.settings.get("too_long", {}).items():
        note(f"Left out {count:,} of {name}'s texts, which are over {MAX_TEXT_BYTES:,} bytes.")
    if as_json:
        emit(figures.to_json(), end="")
        return
    # A threshold is there to be copied, so it keeps every digit that `reconstruct` compares.
    table = summary(figures).to_string(
        index=False,
        na_rep="-",
        float_format="{:.3f}".format,
        formatters={"threshold": lambda value: "-" if value != value else f"{value:.5f}"},
    )
    emit(table)


def _study_options(context: typer.Context, tables: reading.Tables) -> dict[str, Any]:
    """The flags that were given, under the names that `run_study` has for them."""
    options = {}
    for name, value in context.params.items():
        if name in _NOT_FOR_A_STUDY or value is False or value == ():
            continue
        if name in _TABLES and value:
            value = tables.source(value)
        if isinstance(value, tuple):
            value = list(value)
        options[f"{name}s" if name in _REPEATABLE else name] = value
    return options
