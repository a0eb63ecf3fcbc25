"""`stealth reconstruct`"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from stealth_model.cli import filing, messages, options, reading
from stealth_model.cli.console import emit, note, progress_bar
from stealth_model.cli.envelope_output import IdColumnOption
from stealth_model.cli.summary import summarise
from stealth_model.cli.terms import in_flags
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.filing import Filing
from stealth_model.coding.handover import FHIR, Handover, is_handover
from stealth_model.coding.joining import IDS_ALONE, Register, by_id_alone
from stealth_model.crypto import MAX_TEXT_BYTES, BadEnvelope, Envelope, load_key
from stealth_model.data.options import TableSource
from stealth_model.errors import UsageError


def reconstruct(
    envelopes: options.EnvelopesArgument,
    key: options.KeyOption,
    index: Annotated[str, typer.Option(help="An index folder, or a built-in corpus: icd10.")],
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .csv, .tsv, .jsonl, .xlsx worklist or FHIR .ndjson. A killed run resumes."
        ),
    ] = None,
    top_k: Annotated[int, typer.Option(help="Candidates for each envelope.")] = 5,
    threshold: Annotated[
        float | None, typer.Option(help="The least cosine of a match.", show_default="the model's")
    ] = None,
    related_threshold: options.RelatedThresholdOption = None,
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
    dtype: options.SearchDtypeOption = "auto",
    max_bytes: options.MaxBytesOption = MAX_TEXT_BYTES,
    visits: filing.VisitsOption = None,
    id_column: IdColumnOption = None,
    patient_column: filing.PatientOption = None,
    encounter_column: filing.EncounterOption = None,
    date_column: filing.DateOption = None,
    date_order: filing.DateOrderOption = None,
    patient_system: filing.PatientSystemOption = None,
    encounter_system: filing.EncounterSystemOption = None,
    resource_ids: filing.ResourceIdsOption = False,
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
    filed = Filing(
        patient_column,
        encounter_column,
        date_column,
        date_order,
        patient_system,
        encounter_system,
        resource_ids,
    )
    if id_column and not visits:
        raise UsageError("--id-column is for the table of --visits. Give that too.")
    handover = None
    if out:
        inputs = filter(None, [terms, code_set, visits])
        messages.refuse_to_overwrite(out, envelopes, *key, *inputs)
    if out and is_handover(out):
        table = tables.source(visits) if visits else None
        handover = _handover(out, table, id_column, filed, CodeSet.load(code_set))
        evidence = evidence or not handover.is_fhir
    elif visits or filed != Filing():
        raise UsageError("The options for visits need an --out that ends in .xlsx or .ndjson.")

    from stealth_model.answers.formats import JsonLines, format_for, needs_codes
    from stealth_model.answers.results import Tally
    from stealth_model.pipeline import Reconstructor, write_results
    from stealth_model.pipeline.jobs import layout_for
    from stealth_model.pipeline.reconstructor import check_settings

    check_settings(top_k, threshold, min_confidence)
    output = format_for(out) if out and not handover else JsonLines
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
            related_threshold=related_threshold,
            progress=progress,
        )
    if handover and not reconstructor.code_set:
        raise needs_codes()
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
                layout=handover,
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


def _handover(
    out: Path, table: TableSource | None, id_column: str | None, filed: Filing, code_set: CodeSet
) -> Handover:
    is_fhir = out.suffix.lower() == FHIR
    if table:
        register = Register.without_notes(table, id_column, filed, is_fhir)
        return Handover(out, register.columns, filed, code_set, register.visits, note)
    if (is_fhir and not filed.patient_column) or set(filed.keys) - {"id"}:
        raise UsageError(
            "An envelope holds no patient, encounter or date. Give the table that was encrypted "
            "as --visits or, if the envelopes' ids are the patients, give --patient-column id."
        )
    return Handover(out, IDS_ALONE, filed, code_set, by_id_alone, note)
