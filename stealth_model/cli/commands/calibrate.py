"""`stealth calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from stealth_model.cli import options, reading
from stealth_model.cli.console import note, progress_bar
from stealth_model.errors import UsageError


def calibrate(
    data: Annotated[
        str, typer.Argument(help="A file of real messages, each with its right label.")
    ],
    index: Annotated[str, typer.Option(help="An index folder, or a built-in corpus: icd10.")],
    out: Annotated[
        Path | None, typer.Option(help="Save the calibrated index here.", show_default="in place")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Write over another index that is in --out.")
    ] = False,
    column: options.ColumnOption = None,
    label_column: options.LabelColumnOption = None,
    index_label: Annotated[
        str | None, typer.Option(help="The index's column of labels.", show_default="its groups")
    ] = None,
    category_length: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="An answer is right if this many leading characters are.",
            show_default="3 for ICD-10-CM, else all",
        ),
    ] = None,
    model: options.SearchModelOption = None,
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Fit an index's confidence to your own labelled messages, and store it in the index."""
    from stealth_model.pipeline import Reconstructor
    from stealth_model.retrieval.manifest import holds_index
    from stealth_model.retrieval.resolve import is_builtin

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    if is_builtin(index) and out is None:
        raise UsageError("A built-in corpus is never changed. Give --out a folder for your copy.")
    elsewhere = out and (is_builtin(index) or out.resolve() != Path(index).resolve())
    if out and elsewhere and not replace and holds_index(out):
        raise UsageError(
            f"{out} already holds an index. Give it as --index to calibrate it, or give "
            "--replace to lose it."
        )
    with progress_bar("Indexing") as progress:
        reconstructor = Reconstructor(index, model, device=device, dtype=dtype, progress=progress)
    accuracy = reconstructor.calibrate(
        tables.source(data),
        column=column,
        label_column=label_column,
        index_label=index_label,
        category_length=category_length,
    )
    reconstructor.index.save(out or index, device=device)
    note(f"{accuracy:.1%} of the answers were right. {out or index} now gives a confidence.")
