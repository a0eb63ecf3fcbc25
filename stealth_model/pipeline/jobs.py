"""Jobs that stream any number of envelopes into a file, in constant memory."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from stealth_model._io import ContentCache, StrPath, atomic_write, resumable_file
from stealth_model.answers.formats import JsonLines, Layout, format_for
from stealth_model.answers.results import Tally
from stealth_model.crypto import AnyKey, BadEnvelope, Envelope
from stealth_model.pipeline.embedding import Embedded, Envelopes, batches
from stealth_model.pipeline.reconstructor import DEFAULT_TOP_K, Reconstructor
from stealth_model.progress import Progress
from stealth_model.retrieval.storage import versions

MANIFEST_FORMAT = "stealth-results"
MANIFEST_VERSION = 1


def write_results(
    reconstructor: Reconstructor,
    envelopes: Envelopes,
    key: AnyKey,
    out: StrPath,
    *,
    top_k: int = DEFAULT_TOP_K,
    threshold: float | None = None,
    codes_only: str | None = None,
    progress: Progress | None = None,
    min_confidence: float | None = None,
    findings: bool = False,
    evidence: bool = False,
    reword: Callable[[str], str] = str,
    layout: Layout | None = None,
) -> Tally:
    """Write a CSV or JSON Lines file with a row an envelope, and `<out>.manifest.json` beside it.

    Until it is whole, the work lies in `<out>.unfinished`, from where the same call resumes.
    `reword` puts a row's error in the calling program's own terms. A `layout` replaces the
    one that the file's name shows.
    """
    out = Path(out)
    levels: dict[str, Any] = {
        "top_k": top_k,
        "min_confidence": min_confidence,
        "findings": findings,
        "evidence": evidence,
    }
    reconstructor.reconstruct([], key, threshold=threshold, **levels)  # checks them before any work
    layout = layout or layout_for(reconstructor, format_for(out), codes_only, findings, evidence)
    settings = levels | {"codes_only": codes_only} | _describe(reconstructor, threshold)
    # The key is part of the job, or a run with the right key would reuse a wrong key's errors.
    job = [settings, versions(), type(layout).__name__, key.to_json()]

    def answer(batch: list[Envelope | BadEnvelope]) -> bytes:
        made = reconstructor.reconstruct(batch, key, threshold=threshold, **levels)
        results = [replace(one, error=one.error and reword(one.error)) for one in made]
        outcomes = json.dumps(list(map(Tally.outcome, results))).encode()
        return outcomes + b"\n" + b"".join(map(layout.line, results))

    tally = Tally()
    read, written = hashlib.sha256(), hashlib.sha256()

    def answered(finished: ContentCache) -> Iterator[bytes]:
        for batch in batches(envelopes, min(top_k, len(reconstructor.index))):
            lines = [f"{envelope.to_json()}\n".encode() for envelope in batch]
            hits, chunk = finished.hits, finished.get(lines, partial(answer, batch))
            tally.resumed += len(batch) * (finished.hits - hits)
            outcomes, _, rows = chunk.partition(b"\n")
            yield rows
            read.update(b"".join(lines))
            for outcome in json.loads(outcomes):
                tally.add(outcome)
            if progress:
                progress(tally.total, None)

    with resumable_file(out, job) as (file, finished):
        for block in layout.file(answered(finished)):
            file.write(block)
            written.update(block)
    manifest = {
        "format": MANIFEST_FORMAT,
        "version": MANIFEST_VERSION,
        "envelopes": tally.total,
        "resumed": tally.resumed,
        "counts": tally.counts,
        "sha256": {"envelopes": read.hexdigest(), "results": written.hexdigest()},
        "settings": settings,
        "versions": versions(),
    }
    # Its counts and the results' hash say something of the messages.
    with atomic_write(f"{out}.manifest.json", private=True) as file:
        file.write(f"{json.dumps(manifest, indent=2)}\n".encode())
    return tally


def layout_for(
    reconstructor: Reconstructor,
    kind: type[JsonLines],
    codes_only: str | None,
    findings: bool,
    evidence: bool,
) -> JsonLines:
    return kind(
        reconstructor.index.columns,
        codes_only,
        calibrated=reconstructor.calibration is not None,
        findings=findings,
        coded=reconstructor.code_set is not None,
        evidence=("start", "end") if evidence else (),
    )


def write_embeddings(rows: Iterable[Embedded], dim: int, out: StrPath) -> None:
    """Write a float32 `.npy` array [envelopes, dim]. An envelope that failed has a row of NaN."""
    # Rows wait in a file that has no name, so that not even a kill leaves embeddings behind.
    with atomic_write(out, private=True) as file, TemporaryFile(dir=Path(out).parent) as held:
        for row in rows:
            vector = np.full(dim, np.nan) if row.vector is None else row.vector
            held.write(vector.astype("<f4").tobytes())
        header = {"descr": "<f4", "fortran_order": False, "shape": (held.tell() // (4 * dim), dim)}
        np.lib.format.write_array_header_1_0(file, header)
        held.seek(0)
        shutil.copyfileobj(held, file)


def _describe(reconstructor: Reconstructor, threshold: float | None) -> dict[str, Any]:
    """Everything that a result depends on, besides the envelope and the key."""
    encoder, index = reconstructor.encoder, reconstructor.index
    return {
        "model": encoder.name,
        "weights": reconstructor.fingerprint,
        "space": index.space.fingerprint,
        "index": index.fingerprint,
        "corpus": index.settings.source,
        "code_set": reconstructor.code_set,
        "corpus_rows": len(index),
        "search": reconstructor.backend,
        "runtime": str(encoder.runtime),
        "lookup": reconstructor.lookup,
        "rerank": reconstructor.rerank,
        "cross_encoder": reconstructor.cross_encoder,
        "threshold": encoder.config.match_threshold if threshold is None else threshold,
        "related_threshold": reconstructor.related_threshold,
        "calibration": reconstructor.calibration and asdict(reconstructor.calibration),
        "max_bytes": reconstructor.max_bytes,
    }
