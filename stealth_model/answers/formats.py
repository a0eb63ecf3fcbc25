"""Results as JSON Lines or CSV."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from stealth_model.data import spreadsheet_safe
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline.results import Result, codes_key


class JsonLines:
    def __init__(
        self, columns: Sequence[str], codes_only: str | None = None, calibrated: bool = False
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

    def header(self) -> bytes:
        return b""

    def line(self, result: Result) -> bytes:
        # ASCII escapes read the same on any terminal, and keep control characters away from it.
        return json.dumps(self._row(result)).encode() + b"\n"

    def _row(self, result: Result) -> dict[str, Any]:
        return result.to_dict() if self.codes_only is None else result.codes_only(self.codes_only)


class Csv(JsonLines):
    """A row an envelope. The answer's corpus row is spread over the `entry` columns."""

    def header(self) -> bytes:
        # Without the byte-order mark, Excel reads UTF-8 as the local code page.
        return "\ufeff".encode() + _csv_line(self._names())

    def line(self, result: Result) -> bytes:
        row = self._row(result)
        for name in row.keys() & {"candidates", "tied"}:
            # Escaped, a semicolon needs no apostrophe, so the list keeps its values.
            row[name] = json.dumps(row[name], ensure_ascii=False).replace(";", r"\u003b")
        if self.codes_only is None and (entry := result.entry):
            row["entry"] = entry.id
            row |= {f"entry_{column}": value for column, value in entry.fields.items()}
        return _csv_line(row.get(name) for name in self._names())

    def _names(self) -> list[str]:
        if self.codes_only is not None:
            sureness = ["confidence"] if self.calibrated else []
            return ["id", "status", codes_key(self.codes_only), "error", "tied", *sureness]
        entry = ["entry", *(f"entry_{column}" for column in self.columns)]
        return [
            "id",
            "status",
            "text",
            "score",
            *entry,
            "error",
            "candidates",
            "tied",
            "confidence",
        ]


def format_for(path: Path) -> type[JsonLines]:
    formats = {".csv": Csv, ".jsonl": JsonLines, ".ndjson": JsonLines}
    if path.suffix.lower() not in formats:
        raise UsageError(f"Cannot tell a format from {path.name}. End the name in .csv or .jsonl.")
    return formats[path.suffix.lower()]


def _csv_line(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(spreadsheet_safe(c) if isinstance(c, str) else c for c in cells)
    return line.getvalue().encode(errors="backslashreplace")
