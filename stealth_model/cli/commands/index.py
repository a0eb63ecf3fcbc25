"""`stealth index`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stealth_model.cli import options, reading
from stealth_model.cli.console import note, progress_bar
from stealth_model.errors import StealthError, UsageError

if TYPE_CHECKING:
    from stealth_model.retrieval.manifest import IndexSettings


def index(
    out: Annotated[Path, typer.Option(help="The index folder.")],
    corpus: Annotated[
        str | None,
        typer.Argument(help="A file, - for standard input, or a built-in corpus such as icd10."),
    ] = None,
    column: options.ColumnOption = None,
    id_column: Annotated[str | None, typer.Option(help="The column of row ids.")] = None,
    group_by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Rows with the same value here are one candidate."),
    ] = None,
    label_column: Annotated[
        str | None,
        typer.Option(
            help="The rows are private messages. Keep only this column, and answer with it.",
            show_default="label, intent or the model's",
        ),
    ] = None,
    show_texts: Annotated[
        bool, typer.Option("--show-texts", help="Keep labelled rows whole, for any sender to see.")
    ] = False,
    kind: Annotated[
        Literal["auto", "flat", "hnsw", "hnsw-pq", "ivf-pq"] | None,
        typer.Option(
            help="The search structure. Only the search of a flat index is hidden from the host.",
            show_default="flat",
        ),
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="Add CORPUS to the existing index.")] = False,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Build over an index. With --add, replace the rows of the same id."
        ),
    ] = False,
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="Remove rows from the existing index. Repeatable."),
    ] = None,
    remove_by: Annotated[
        str, typer.Option(metavar="COLUMN", help="What --remove names: id, text or a column.")
    ] = "id",
    terms: options.TermsOption = None,
    code_set: options.CodeSetOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="Use the embedding space that this model was trained for.",
            show_default="clinical for a built-in corpus, else full",
        ),
    ] = None,
    reference: options.ReferenceOption = None,
    query_prompt: Annotated[
        str | None,
        typer.Option(help="Words to put before each message.", show_default="the reference's"),
    ] = None,
    document_prompt: Annotated[
        str | None,
        typer.Option(help="Words to put before each row.", show_default="the reference's"),
    ] = None,
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Embed a public corpus into a folder, or update one. A killed run resumes."""
    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    if corpus is None and (add or not (remove or kind or group_by or terms)):
        raise UsageError("Name a corpus: a file, - for standard input, or icd10.")
    if corpus is not None and remove and not add:
        raise UsageError("--remove changes an existing index. Leave out the corpus, or give --add.")
    if replace and corpus is None:
        raise UsageError("--replace needs new rows. Name a corpus.")
    if model not in (None, "full") and (corpus is None or add):
        raise UsageError("An existing index keeps its embedding space. Leave out --model.")
    if (label_column and add) or (corpus is None and (label_column or show_texts)):
        raise UsageError(
            "An existing index keeps what it shows. Leave out --label-column and --show-texts, "
            "or build it again with --replace."
        )
    prompted = (query_prompt, document_prompt) != (None, None)
    if prompted and (corpus is None or add):
        raise UsageError(
            "An existing index keeps its prompts. Leave out --query-prompt and --document-prompt."
        )

    from stealth_model.data import BUILTIN_CORPORA
    from stealth_model.encoder import Space, resolve_runtime
    from stealth_model.retrieval import Index, builtin_index, open_index
    from stealth_model.retrieval.builtin import with_terms
    from stealth_model.retrieval.manifest import holds_index
    from stealth_model.retrieval.resolve import default_model

    if corpus is not None and not (add or replace) and holds_index(out):
        raise UsageError(
            f"{out} already holds an index. Give --add to extend it, or --replace to lose it "
            "and build another."
        )
    note(f"Running on {resolve_runtime(device, dtype)}.")
    own_space = reference or prompted
    space = Space.of_model(model or (default_model(corpus) if corpus and not own_space else "full"))
    cached = (
        corpus in BUILTIN_CORPORA
        and not (own_space or column or id_column or label_column)
        and dtype in ("auto", "float32")
    )
    if (terms or code_set) and corpus and not (add or cached):
        raise UsageError(
            "--terms and --code-set need a built-in corpus as it is, or an index made from one."
        )
    was_calibrated = False
    with progress_bar("Indexing") as progress:
        if corpus is not None and not add and not cached:
            built = Index.build(
                tables.source(corpus),
                out=out,
                column=column,
                id_column=id_column,
                group_by=group_by,
                label_column=label_column,
                show_texts=show_texts,
                kind=kind or "auto",
                space=space,
                reference=reference,
                query_prompt=query_prompt,
                document_prompt=document_prompt,
                device=device,
                dtype=dtype,
                progress=progress,
            )
        else:
            if corpus is None or add:
                built = open_index(out, reference=reference, device=device)
                was_calibrated = built.settings.calibration is not None
            else:
                built = builtin_index(
                    corpus, progress, space=space, device=device, code_set=code_set
                )
            if terms:
                built = with_terms(built, tables.source(terms), code_set=code_set, device=device)
            if remove:
                # A mistyped value beside a right one would leave its row answering.
                found = built.find(remove, column=remove_by)
                if missing := [value for value in remove if not found[value]]:
                    raise StealthError(
                        f"No row has the {remove_by} {missing[0]!r}. Check it, and --remove-by."
                    )
                note(f"Removing {built.remove(remove, column=remove_by):,} rows.")
            built.save(
                out,
                adding=tables.source(corpus) if corpus and add else (),
                replace=replace and add,
                show_texts=show_texts and add,
                column=column,
                id_column=id_column,
                group_by=group_by,
                kind=kind,
                device=device,
                dtype=dtype,
                progress=progress,
            )
    if built.skipped:
        cause = "whose text is empty or has no word pieces"
        if built.settings.labelled:
            cause = "that have no label, or whose text the model cannot read"
        note(f"Left out {built.skipped:,} rows {cause}.")
    if was_calibrated and not built.settings.calibration:
        note("So many rows have changed that the calibration is dropped. Calibrate it again.")
    if not built.settings.builtin:
        note(_what_it_answers(built.settings))
    if corpus is not None and not cached and (unreadable := built.count_unreadable()):
        note(
            f"warning: the model cannot read the script or symbols of {unreadable:,} of "
            f"{len(built):,} rows, so they are never an answer. " + built.space.legibility.advice
        )
    source = f" of {built.settings.source}" if built.settings.source else ""
    note(f"{out} holds a {built.kind} index{source} with {len(built):,} rows; {built.backend}.")


def _what_it_answers(settings: "IndexSettings") -> str:
    level = f" An answer needs a score of {settings.related:.2f}." if settings.related else ""
    if settings.labelled:
        return f"It answers with the column {settings.group_by!r}, and stores no other.{level}"
    return f"It answers with whole rows, which any sender can see.{level}"
