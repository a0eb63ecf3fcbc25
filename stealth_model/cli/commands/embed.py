"""`stealth embed`"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from stealth_model.cli import messages, options
from stealth_model.cli.console import emit, note
from stealth_model.cli.terms import in_flags
from stealth_model.crypto import MAX_TEXT_BYTES, load_key


def embed(
    envelopes: options.EnvelopesArgument,
    key: options.KeyOption,
    out: Annotated[Path, typer.Option(help="The .npy file to write, with a row an envelope.")],
    index: Annotated[
        str | None, typer.Option(help="Embed in this index's space, not in the default one.")
    ] = None,
    model: options.ModelOption = "full",
    reference: options.ReferenceOption = None,
    lookup: options.LookupOption = "scan",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    max_bytes: options.MaxBytesOption = MAX_TEXT_BYTES,
) -> None:
    """Write the envelopes' embeddings. Prints each row's id and status; a failed row is NaN."""

    secret, stream = load_key(*key), messages.open_envelopes(envelopes)
    messages.refuse_to_overwrite(out, envelopes, *key)

    from stealth_model.encoder import load_encoder
    from stealth_model.pipeline import Embedded, embed_envelopes, write_embeddings
    from stealth_model.retrieval.resolve import space_of

    encoder = load_encoder(model, space=space_of(index, reference), device=device, dtype=dtype)
    note(f"Model {model} ({lookup}) on {encoder.runtime}.")
    total = failed = 0
    first_error = None

    def reported() -> Iterator[Embedded]:
        nonlocal total, failed, first_error
        with messages.envelope_progress("Embedding", envelopes) as progress:
            for row in embed_envelopes(stream, secret, encoder, lookup=lookup, max_bytes=max_bytes):
                outcome = (
                    {"status": "error", "error": in_flags(row.error)}
                    if row.error
                    else {"status": "ok"}
                )
                emit(json.dumps({"id": row.id, "row": total, **outcome}))
                total += 1
                failed += row.error is not None
                first_error = first_error or row.error
                progress(total, None)
                yield row

    write_embeddings(reported(), encoder.space.dim, out)
    note(f"Wrote {total:,} rows to {out}. Embeddings reveal their text: guard them like plaintext.")
    messages.raise_for_failures(failed, total, first_error)
