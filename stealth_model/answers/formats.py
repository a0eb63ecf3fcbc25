"""Results as JSON Lines or CSV."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stealth_model.answers.results import Candidate, NoteFinding, Result, codes_key
from stealth_model.data.spreadsheets import csv_line
from stealth_model.errors import StealthError, UsageError


class JsonLines:
    def __init__(
        self,
        columns: Sequence[str],
        codes_only: str | None = None,
        calibrated: bool = False,
        findings: bool = False,
    ) -> None:
        """`columns` are the corpus's; `codes_only` names the one of them to keep."""
        if codes_only is not None and codes_only not in ("id", *columns):
            raise StealthError(
                f"The index has no column {codes_only!r} to report. "
                f"Choose from: {', '.join(['id', *columns])}."
            )
        self.columns = columns
        self.codes_only = codes_only
        self.calibrated = calibrated
        self.findings = findings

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
        findings = ["findings", "more_findings"] if self.findings else []
        return ["id", "status", *answer, "error", "tied", *findings]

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
            rest = ["confidence", "more_findings", "error"]
            return ["id", "finding", "assertion", "status", *answer, *rest]
        if self.codes_only is None:
            return ["id", "status", *answer, "error", "candidates", "tied", "confidence"]
        return ["id", "status", *answer, "error", "tied", *["confidence"] * self.calibrated]

    def rows(self, result: Result) -> list[dict[str, Any]]:
        """Cells by the names above. A note with no finding keeps one row, so that none is lost."""
        if self.findings and result.status != "error":
            note = {"id": result.id, "more_findings": "true" if result.more_findings else None}
            numbered = enumerate(result.findings or (), 1)
            rows = [note | {"finding": number} | self._cells(one) for number, one in numbered]
            return rows or [note | {"status": "no_match"}]
        row = self._row(result) | self._spread(result.entry)
        for name in row.keys() & {"candidates", "tied"}:
            # Escaped, a semicolon needs no apostrophe, so the list keeps its values.
            row[name] = json.dumps(row[name], ensure_ascii=False).replace(";", r"\u003b")
        return [row]

    def _cells(self, finding: NoteFinding) -> dict[str, Any]:
        return finding.to_dict(self.codes_only) | self._spread(finding.entry)

    def _spread(self, entry: Candidate | None) -> dict[str, Any]:
        if self.codes_only is not None or entry is None:
            return {}
        fields = {f"entry_{column}": value for column, value in entry.fields.items()}
        return {"text": entry.text, "score": entry.score, "entry": entry.id, **fields}


class Tsv(Csv):
    separator = "\t"


def format_for(path: Path) -> type[JsonLines]:
    formats = {".csv": Csv, ".tsv": Tsv, ".jsonl": JsonLines, ".ndjson": JsonLines}
    if path.suffix.lower() not in formats:
        raise UsageError(f"Cannot tell a format from {path.name}. End the name in .csv or .jsonl.")
    return formats[path.suffix.lower()]
