"""Results as JSON Lines or CSV."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stealth_model.answers.results import Candidate, NoteFinding, Result, codes_key
from stealth_model.data.spreadsheets import csv_line
from stealth_model.errors import StealthError, UsageError

_CODE_COLUMNS = ("codes", "codes_description", "codes_confidence", "codes_to_review")


class JsonLines:
    def __init__(
        self,
        columns: Sequence[str],
        codes_only: str | None = None,
        calibrated: bool = False,
        findings: bool = False,
        coded: bool = False,
        evidence: Sequence[str] = (),
    ) -> None:
        """`columns` are the corpus's; `codes_only` names the one of them to keep.

        Results have codes if they are `coded`, and `evidence` names the parts that theirs has.
        """
        if codes_only is not None and codes_only not in ("id", *columns):
            raise StealthError(
                f"The index has no column {codes_only!r} to report. "
                f"Choose from: {', '.join(['id', *columns])}."
            )
        self.columns = columns
        self.codes_only = codes_only
        self.calibrated = calibrated
        self.findings = findings
        self.coded = coded
        self.evidence = evidence

    def header(self) -> bytes:
        return b""

    def line(self, result: Result) -> bytes:
        # ASCII escapes read the same on any terminal, and keep control characters away from it.
        return json.dumps(self._row(result)).encode() + b"\n"

    def names(self) -> list[str]:
        """Every key that a row can have."""
        answer = ["text", "score", "confidence", "candidates"]
        if self.codes_only is not None:
            answer = [codes_key(self.codes_only, self.findings), "confidence"]
        note = [*["codes", "code_set"] * self.coded, *["findings"] * self.findings]
        return ["id", "status", *answer, "error", "tied", *note, *["more_findings"] * bool(note)]

    def rows(self, result: Result) -> list[dict[str, Any]]:
        return [self._row(result)]

    def _row(self, result: Result) -> dict[str, Any]:
        return result.to_dict() if self.codes_only is None else result.codes_only(self.codes_only)


class Csv(JsonLines):
    """A row an envelope, or else a finding. A corpus row is spread over the `entry` columns."""

    separator = ","

    def header(self) -> bytes:
        # Without the byte-order mark, Excel reads UTF-8 as the local code page.
        return "\ufeff".encode() + csv_line(self.names(), self.separator)

    def line(self, result: Result) -> bytes:
        cells = (map(row.get, self.names()) for row in self.rows(result))
        return b"".join(csv_line(row, self.separator) for row in cells)

    def names(self) -> list[str]:
        if self.codes_only is None:
            answer = ["text", "score", "entry", *(f"entry_{column}" for column in self.columns)]
        else:
            answer = [codes_key(self.codes_only, self.findings)]
        if self.findings:
            rest = ["confidence", "more_findings", "error", "addressed", *self.evidence]
            codes = ["codes", "code_set"] * self.coded
            return ["id", "finding", "assertion", "status", *answer, *rest, *codes]
        codes = [*_CODE_COLUMNS, *["codes_evidence"] * bool(self.evidence), "code_set"]
        codes = [*codes, "more_findings"] * self.coded
        if self.codes_only is None:
            return ["id", "status", *answer, "error", "candidates", "tied", "confidence", *codes]
        return ["id", "status", *answer, "error", "tied", *["confidence"] * self.calibrated, *codes]

    def rows(self, result: Result) -> list[dict[str, Any]]:
        """Cells by the names above. A note with no finding keeps one row, so that none is lost."""
        note = {"id": result.id, "more_findings": "true" if result.more_findings else None}
        note |= _code_cells(result)
        if self.findings and result.status != "error":
            numbered = enumerate(result.findings or (), 1)
            rows = [note | {"finding": number} | self._cells(one) for number, one in numbered]
            return rows or [note | {"status": "no_match"}]
        row = self._row(result) | self._spread(result.entry) | note
        for name in row.keys() & {"candidates", "tied"}:
            # Escaped, a semicolon needs no apostrophe, so the list keeps its values.
            row[name] = json.dumps(row[name], ensure_ascii=False).replace(";", r"\u003b")
        return [row]

    def _cells(self, finding: NoteFinding) -> dict[str, Any]:
        cells = finding.to_dict(self.codes_only) | self._spread(finding.entry)
        return cells | {"addressed": json.dumps(finding.addressed)}

    def _spread(self, entry: Candidate | None) -> dict[str, Any]:
        if self.codes_only is not None or entry is None:
            return {}
        fields = {f"entry_{column}": value for column, value in entry.fields.items()}
        return {"text": entry.text, "score": entry.score, "entry": entry.id, **fields}


class Tsv(Csv):
    separator = "\t"


def _code_cells(result: Result) -> dict[str, str | None]:
    """A visit's codes side by side, in the same order in each cell."""
    codes = result.codes or ()
    places = [code.evidence for code in codes]
    doubts = [[one.code, *dict(one.alternatives)] for one in codes if one.review]
    return {
        "codes": " ".join(code.code for code in codes),
        "codes_description": " | ".join(code.description for code in codes),
        "codes_confidence": " | ".join(str(code.confidence) for code in codes),
        "codes_to_review": " | ".join(" or ".join(choices) for choices in doubts),
        "codes_evidence": " | ".join(
            p.words or f"{p.start} to {p.end}" if p else "" for p in places
        ),
        "code_set": result.code_set,
    }


def format_for(path: Path) -> type[JsonLines]:
    formats = {".csv": Csv, ".tsv": Tsv, ".jsonl": JsonLines, ".ndjson": JsonLines}
    if path.suffix.lower() not in formats:
        raise UsageError(f"Cannot tell a format from {path.name}. End the name in .csv or .jsonl.")
    return formats[path.suffix.lower()]
