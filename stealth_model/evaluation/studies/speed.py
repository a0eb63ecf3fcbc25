"""Ciphertext to answer, beside decrypt-then-embed on the same index and threads."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch

from stealth_model._io import StrPath
from stealth_model.encoder import Encoder, Lookup
from stealth_model.errors import UsageError
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.studies.speed_default import default_rows
from stealth_model.evaluation.studies.speed_runtimes import runtime_rows
from stealth_model.progress import Progress

__all__ = ["measure_speed"]

PARTS = ("default", "runtimes")
_COUNTS = {"batch_size", "texts", "bytes", "index_rows", "peak_mb", "matches_lost"}


def measure_speed(
    data: Mapping[str, Sequence[str]],
    *,
    notes: StrPath | None = None,
    only: Sequence[str] = (),
    models: Sequence[str | Encoder] = ("full", "fast"),
    lookups: Sequence[Lookup] = ("scan", "table"),
    limit: int | None = None,
    repeats: int = 3,
    coding: StrPath | None = None,
    index: StrPath = "icd10",
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """The rows of both `PARTS`, or `only` of one; see docs/design/speed.md.

    `default` is the default job against `index`, on a file of `notes` and on the first `limit`
    texts of each set of `data`. `runtimes` races `models` and `lookups` with every peer, and checks
    int8 on `coding`, a file of labelled messages. Contenders take turns for `repeats` rounds, so
    that a slow spell of the machine falls on all of them.
    """
    if not (data and models and lookups) or repeats < 1 or (limit is not None and limit < 1):
        raise UsageError("There is nothing to time. Give texts, a model, and counts of 1 or more.")
    parts = [part for part in PARTS if part in (only or PARTS)]
    if set(only) - set(parts):
        raise UsageError(f"The speed study has no such part. Give `only` {' or '.join(PARTS)}.")
    for option, given, part in ("notes", notes, "default"), ("coding", coding, "runtimes"):
        if given and part not in parts:
            raise UsageError(f"`{option}` belongs to the part {part}. Leave it or `only` out.")

    def report(part: str, done: int, total: int | None) -> None:
        if progress and total:
            progress(parts.index(part) * total + done, len(parts) * total)

    texts = {name: some[:limit] for name, some in data.items()}
    rows: list[dict[str, Any]] = []
    if "default" in parts:
        samples = [Sample.of(some, name=name) for name, some in texts.items()]
        visits = Sample.load(notes) if notes else None
        share = partial(report, "default")
        rows += default_rows(
            samples, visits, index, repeats, device, dtype, share, needs_peer=len(parts) == 1
        )
    if "runtimes" in parts:
        share = partial(report, "runtimes")
        rows += runtime_rows(texts, models, lookups, repeats, coding, index, device, dtype, share)
    table = pd.DataFrame(rows).assign(threads=torch.get_num_threads())
    return table.astype(dict.fromkeys(_COUNTS & {*table}, "Int64"))
