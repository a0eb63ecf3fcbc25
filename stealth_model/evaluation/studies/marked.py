"""The kinds of marked text that the findings study reads. A file's columns say which it is."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from stealth_model._io import StrPath
from stealth_model.crypto import MAX_TEXT_BYTES
from stealth_model.data import Record, column_names, load_records
from stealth_model.data.labels import label_of
from stealth_model.data.tables import fold
from stealth_model.errors import StealthError
from stealth_model.evaluation.samples import MAX_LIMIT, Sample, source_name

BASELINE = "baseline"
"""An optional column, or key of a span, with another system's verdict. It names its rows too."""
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TIMES = {"historical": True, "recent": False}


class Marked(NamedTuple):
    """A sentence, one of its conditions, and whether that is negated, or else historical."""

    sentence: str
    condition: str
    truth: bool
    baseline: bool | None = None


class Span(NamedTuple):
    """In bytes, as evidence is."""

    start: int
    end: int
    is_finding: bool
    negated: bool
    baseline: bool | None


@dataclass(frozen=True)
class MarkedSentences:
    name: str
    asks: Literal["negated", "time"]
    rows: list[Marked] = field(repr=False)


@dataclass(frozen=True)
class MarkedNotes:
    name: str
    spans: dict[str, list[Span]] = field(repr=False)


Source = MarkedSentences | MarkedNotes | Sample


def load_source(
    source: StrPath, *, column: str | None = None, limit: int = MAX_LIMIT, seed: int = 0
) -> Source:
    """A file with no `spans`, `condition` or `negated` is of names, or of coded notes."""
    name = source_name(source)
    columns = set(map(fold, column_names(source))) if Path(source).is_file() else set()
    if columns.isdisjoint({"spans", "condition", "negated"}):
        names = Sample.load(source, column=column, limit=limit, seed=seed)
        if len(names.texts) < 2:
            raise StealthError(f"{name} has too few names to make a list. Give two or more.")
        return names
    records = list(load_records(source, column=column))
    if not records:
        raise StealthError(f"{name} has no sentences. Put one in each row's text column.")
    records = random.Random(seed).sample(records, min(limit, len(records)))
    if "spans" in columns:
        return MarkedNotes(name, {record.text: _spans(record, name) for record in records})
    asks: Literal["negated", "time"] = "time" if "time" in columns else "negated"
    rows = []
    for record in records:
        condition = label_of(record, "condition", name)
        if not condition or max(len(t.encode()) for t in (condition, record.text)) > MAX_TEXT_BYTES:
            raise StealthError(
                f"Row {record.id} of {name} has no condition, or is over {MAX_TEXT_BYTES:,} bytes. "
                "Correct it."
            )
        baseline = _truth(record, BASELINE, name) if BASELINE in columns else None
        if asks == "negated":
            rows.append(Marked(record.text, condition, _truth(record, asks, name), baseline))
        elif (is_past := _TIMES.get(label_of(record, asks, name).casefold())) is not None:
            rows.append(Marked(record.text, condition, is_past, baseline))
    return MarkedSentences(name, asks, rows)


def _spans(record: Record, name: str) -> list[Span]:
    """The file counts characters. A span with no `type` is a finding."""
    try:
        return [
            Span(
                len(record.text[: span["start"]].encode()),
                len(record.text[: span["end"]].encode()),
                span.get("type") not in ("History", "Family_history"),
                span.get("polarity") == "NEG",
                span.get(BASELINE),
            )
            for span in json.loads(label_of(record, "spans", name) or "[]")
        ]
    except (ValueError, TypeError, KeyError):
        raise StealthError(
            f"Row {record.id} of {name} has faulty spans. List each one's start and end."
        ) from None


def _truth(record: Record, column: str, name: str) -> bool:
    truth = _TRUTHS.get(label_of(record, column, name).casefold())
    if truth is None:
        raise StealthError(f"Row {record.id} of {name} needs true or false as its {column}.")
    return truth
