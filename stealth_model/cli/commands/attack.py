"""`stealth attack`"""

from pathlib import Path
from shutil import get_terminal_size
from typing import Annotated, Any

import typer

from stealth_model._io import atomic_write
from stealth_model.attacks import ATTACKS
from stealth_model.attacks.catalogue import PRINTED_CANDIDATES, get_attack
from stealth_model.cli import messages, options, reading
from stealth_model.cli.console import emit, note, progress_bar
from stealth_model.crypto import DEFAULT_SCHEME
from stealth_model.errors import UsageError


def attack(
    data: Annotated[str, typer.Option(metavar="FILE", help="Your texts, or a built-in corpus.")],
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help=f"Any of {', '.join(ATTACKS)}. By default, all."),
    ] = None,
    column: options.ColumnOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write an HTML report.")
    ] = None,
    include_examples: Annotated[
        bool, typer.Option("--include-examples", help="Quote texts in the report and the JSON.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(help="Texts to draw.", show_default="2,000, or 256 KiB")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Weaker attackers, in less time.")] = False,
    scheme: Annotated[str, typer.Option(help="The scheme under attack.")] = DEFAULT_SCHEME,
    model: options.ModelOption = "full",
    index: Annotated[
        str | None,
        typer.Option(help="The corpus for `output`.", show_default="four fifths of the texts"),
    ] = None,
    top_k: Annotated[int, typer.Option(help="Candidates that `output` sees.")] = PRINTED_CANDIDATES,
    bits: Annotated[
        int | None, typer.Option(help="The most bits that a key is off.", show_default="16")
    ] = None,
    layers: Annotated[
        int | None, typer.Option(help="The decoder's; 6 in the paper.", show_default="2")
    ] = None,
    beam: Annotated[
        int | None, typer.Option(help="The decoder's; 4 in the paper.", show_default="2")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="The decoder's.", show_default="12 or more")
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes the draw and the attackers.")] = 0,
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Measure what each kind of adversary gets from your own texts. All of it runs locally."""
    from stealth_model.attacks import Settings

    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    for name in names or ():
        get_attack(name)
    given: dict[str, Any] = {"bits": bits, "layers": layers, "beam": beam, "epochs": epochs}
    given = {name: value for name, value in given.items() if value is not None}
    settings = (Settings.quick if quick else Settings)(scheme=scheme, top_k=top_k, **given)
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"The report is a web page. End {report.name} in .html.")
        messages.refuse_to_overwrite(report, Path(data))
    elif include_examples and not as_json:
        raise UsageError("The tables never quote a text. Add --report FILE.html or --json.")

    from stealth_model.attacks import AuditSample, html_report, run_attacks, text_report
    from stealth_model.data import load_records
    from stealth_model.encoder import load_encoder
    from stealth_model.evaluation.samples import source_name
    from stealth_model.retrieval import open_index

    with progress_bar("Indexing") as progress:
        corpus = None if index is None else open_index(index, device=device, progress=progress)
    space = None if corpus is None else corpus.space
    encoder = load_encoder(model, space=space, device=device, dtype=dtype)
    note(f"Model {model} on {encoder.runtime}.")
    texts = (record.text for record in load_records(tables.source(data), column=column))
    sample = AuditSample(
        texts, encoder, index=corpus, name=source_name(data), limit=limit, seed=seed
    )
    tables.report_unfinished()
    note(f"Auditing {len(sample.texts):,} texts; {len(sample.held_out):,} are held out as targets.")
    with progress_bar("Attacking") as progress:
        found = run_attacks(sample, names, settings, progress=progress)

    if as_json:
        emit(found.figures(examples=include_examples).to_json(), end="")
    else:
        emit(text_report(found, get_terminal_size((120, 0)).columns))
    if report:
        with atomic_write(report, private=include_examples) as file:
            file.write(html_report(found, examples=include_examples).encode(errors="replace"))
        note(f"Wrote {report}.")
