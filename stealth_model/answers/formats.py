"""Results as JSON Lines or CSV."""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from stealth_model.answers.results import Candidate, NoteFinding, Result, codes_key
from stealth_model.data.labels import spelling
from stealth_model.data.sender_table import Cells, Columns
from stealth_model.data.spreadsheets import csv_line
from stealth_model.errors import StealthError, UsageError

_CODE_COLUMNS = ("codes", "codes_description", "codes_confidence", "codes_to_review")
_LONGEST_REPEATED = 64  # enough for a record number, a name or a date


class Layout(Protocol):
    """How a job writes its results."""

    def line(self, result: Result) -> bytes:
        """All that the file needs of a result, which is kept so that a killed job can resume."""

    def file(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """The file, from all those lines."""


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
        codes_only = codes_only and spelling(codes_only, ["id", *columns])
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

    def file(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        return chain([self.header()], lines)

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
        return csv_header(Columns({}, separator=self.separator), self.names())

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
        note = {"id": result.id} | code_cells(result)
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


class Joined:
    """Writes a sender's cells, and then an answer's as `layout` has them."""

    def __init__(self, columns: Columns, layout: JsonLines) -> None:
        self._columns = replace(columns, separator="\t") if isinstance(layout, Tsv) else columns
        self._layout = layout
        self._names = columns.free_names(name for name in layout.names() if name != "id")

    def header(self) -> bytes:
        is_table = isinstance(self._layout, Csv)
        return csv_header(self._columns, self._names.values()) if is_table else b""

    def lines(self, cells: Cells, result: Result) -> bytes:
        """Only the first of a note's rows has the note, and any other long cell."""
        first, *others = self._layout.rows(result)
        short = {key: cell for key, cell in cells.items() if len(cell) <= _LONGEST_REPEATED}
        short |= dict.fromkeys(self._columns.note, "")
        return self._line(cells, first) + b"".join(self._line(short, row) for row in others)

    def _line(self, cells: Cells, answer: dict[str, Any]) -> bytes:
        if isinstance(self._layout, Csv):
            own = [cells.get(key, "") for key in self._columns.titles]
            return csv_line(map(answer.get, self._names), self._columns.separator, own=own)
        added = {self._names[name]: value for name, value in answer.items() if name != "id"}
        return json.dumps(cells | added).encode() + b"\n"


def csv_header(columns: Columns, added: Iterable[str]) -> bytes:
    """Without the byte-order mark, Excel reads UTF-8 as the local code page."""
    stated = f"sep={columns.separator}\r\n".encode() if columns.has_sep_line else b""
    titles = list(columns.titles.values())
    return codecs.BOM_UTF8 + stated + csv_line(added, columns.separator, own=titles)


def code_cells(result: Result) -> dict[str, str | None]:
    """A visit's codes side by side, in the same order in each cell."""
    codes = result.codes or ()
    places = [code.evidence for code in codes]
    doubts = [[one.code, *dict(one.alternatives)] for one in codes if one.review]
    return {
        "codes": " ".join(code.code for code in codes),
        "codes_description": " | ".join(code.description for code in codes),
        "codes_confidence": " | ".join(str(code.confidence) for code in codes),
        "codes_to_review": " | ".join(" or ".join(choices) for choices in doubts),
        "codes_evidence": " | ".join(p.words or str(p) if p else "" for p in places),
        "code_set": result.code_set,
        "more_findings": "true" if result.more_findings else None,
    }


def format_for(path: Path) -> type[JsonLines]:
    formats = {".csv": Csv, ".tsv": Tsv, ".jsonl": JsonLines}
    if path.suffix.lower() not in formats:
        raise UsageError(f"Cannot tell a format from {path.name}. End the name in .csv or .jsonl.")
    return formats[path.suffix.lower()]


def needs_codes() -> UsageError:
    return UsageError(
        "A worklist or a FHIR file holds a visit's codes, which only a built-in corpus and its "
        "default model give. End the name in .csv or .jsonl."
    )
