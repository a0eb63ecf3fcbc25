"""`stealth reconstruct`"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from stealth_model.cli import messages, options, reading
from stealth_model.cli.console import emit, note, progress_bar
from stealth_model.cli.summary import summarise
from stealth_model.cli.terms import in_flags
from stealth_model.crypto import MAX_TEXT_BYTES, BadEnvelope, Envelope, load_key


def reconstruct(
    envelopes: options.EnvelopesArgument,
    key: options.KeyOption,
    index: Annotated[str, typer.Option(help="An index folder, or a built-in corpus: icd10.")],
    out: Annotated[
        Path | None,
        typer.Option(help="A .csv, .tsv or .jsonl file to write instead. A killed run resumes."),
    ] = None,
    top_k: Annotated[int, typer.Option(help="Candidates for each envelope.")] = 5,
    threshold: Annotated[
        float | None, typer.Option(help="The least cosine of a match.", show_default="the model's")
    ] = None,
    min_confidence: options.MinConfidenceOption = None,
    codes_only: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Report only the status, the confidence and this corpus column."
        ),
    ] = None,
    findings: options.FindingsOption = False,
    evidence: Annotated[
        bool,
        typer.Option("--evidence", help="Say where each code and finding stands in its note."),
    ] = False,
    rerank: Annotated[
        Literal["none", "keywords", "cross-encoder"],
        typer.Option(help="Reorder the ten nearest entries. Scores stay cosines."),
    ] = "none",
    cross_encoder: Annotated[
        str, typer.Option(help="The model of --rerank cross-encoder, by hub id or folder.")
    ] = "cross-encoder/ms-marco-MiniLM-L6-v2",
    model: options.SearchModelOption = None,
    terms: options.TermsOption = None,
    code_set: options.CodeSetOption = None,
    reference: options.ReferenceOption = None,
    lookup: options.LookupOption = "scan",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    max_bytes: options.MaxBytesOption = MAX_TEXT_BYTES,
    file_format: reading.FileFormatOption = None,
    text_encoding: reading.TextEncodingOption = None,
    sheet: reading.SheetOption = None,
    header_row: reading.HeaderRowOption = None,
    separator: reading.SeparatorOption = None,
    quoting: reading.QuotingOption = None,
) -> None:
    """Find each envelope's nearest corpus entry. Prints a JSON line an envelope, in order."""
    tables = reading.Tables(file_format, text_encoding, sheet, header_row, separator, quoting)
    live = str(envelopes) == "-" and out is None
    secret, stream = load_key(*key), iter(()) if live else messages.open_envelopes(envelopes)

    from stealth_model.answers.formats import JsonLines, format_for
    from stealth_model.answers.results import Tally
    from stealth_model.pipeline import Reconstructor, write_results
    from stealth_model.pipeline.jobs import layout_for
    from stealth_model.pipeline.reconstructor import check_settings

    check_settings(top_k, threshold, min_confidence)
    if out:
        messages.refuse_to_overwrite(out, envelopes, *key, *filter(None, [terms, code_set]))
    output = format_for(out) if out else JsonLines
    with progress_bar("Indexing") as progress:
        reconstructor = Reconstructor(
            index,
            model,
            lookup=lookup,
            rerank=rerank,
            cross_encoder=cross_encoder,
            device=device,
            dtype=dtype,
            max_bytes=max_bytes,
            terms=tables.source(terms) if terms else None,
            code_set=code_set,
            reference=reference,
            progress=progress,
        )
    encoder = reconstructor.encoder
    layout = layout_for(reconstructor, output, codes_only, findings, evidence)
    note(f"Model {model or encoder.name} ({lookup}) on {encoder.runtime}; {reconstructor.backend}.")
    if exposure := reconstructor.exposure:
        note(in_flags(exposure))
    levels: dict[str, Any] = {
        "top_k": top_k,
        "threshold": threshold,
        "min_confidence": min_confidence,
        "findings": findings,
        "evidence": evidence,
    }

    with messages.envelope_progress("Reconstructing", envelopes) as progress:
        if out:
            tally = write_results(
                reconstructor,
                stream,
                secret,
                out,
                codes_only=codes_only,
                progress=progress,
                reword=in_flags,
                **levels,
            )
        else:
            tally = Tally()

            def answer(some: Iterable[Envelope | BadEnvelope]) -> None:
                for result in reconstructor.reconstruct(some, secret, **levels):
                    if result.error:
                        result = replace(result, error=in_flags(result.error))
                    emit(layout.line(result).decode(), end="")
                    tally.add(Tally.outcome(result))
                    progress(tally.total, None)

            if live:
                messages.StandardInput(answer).answer_all()
            else:
                answer(stream)
    summarise(tally, f"{out} and its manifest" if out else None)
    messages.raise_for_failures(tally.counts["error"], tally.total, tally.first_error)
