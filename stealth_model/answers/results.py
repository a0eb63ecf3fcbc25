"""What reconstruction returns, and how it is written out."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from stealth_model.data import Record

Status = Literal["match", "related", "no_match", "error", "review"]
"""`review` is given only where a least confidence was asked for."""
Assertion = Literal["present", "absent", "family"]

SCORE_DIGITS = 5
"""Scores are rounded to this. Past it lies float32 noise, which would fail a threshold of 1."""
_ANSWERED: tuple[Status, ...] = ("match", "related")
_ALWAYS_COUNTED: tuple[Status, ...] = (*_ANSWERED, "no_match", "error")


class ScoredRow(Protocol):
    @property
    def record(self) -> Record: ...
    @property
    def score(self) -> float: ...


@dataclass(frozen=True)
class Candidate:
    """A corpus entry, with its cosine to the message and its row's other columns."""

    id: str
    text: str
    score: float
    fields: dict[str, str]

    @classmethod
    def of(cls, hit: ScoredRow) -> "Candidate":
        row = hit.record
        return cls(row.id, row.text, round(hit.score, SCORE_DIGITS), dict(row.fields))

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = {"id": self.id, "text": self.text, "score": self.score}
        for column, value in self.fields.items():
            row[_free_name(column, row)] = value
        return row

    def cell(self, column: str) -> str | None:
        return {"id": self.id, **self.fields}.get(column)


@dataclass(frozen=True)
class NoteFinding:
    """One thing that a note mentions. It holds no word of the note, nor where that stood."""

    assertion: Assertion
    status: Status
    entry: Candidate | None = field(default=None, repr=False)
    confidence: float | None = None
    """The probability that the entry's label or category is right. It is not the assertion's."""

    def to_dict(self, codes_only: str | None = None) -> dict[str, Any]:
        row = {"assertion": self.assertion, "status": self.status, "confidence": self.confidence}
        if codes_only is None:
            return row | {"entry": self.entry and self.entry.to_dict()}
        return row | {
            codes_key(codes_only, findings=True): self.entry and self.entry.cell(codes_only)
        }


@dataclass(frozen=True)
class Result:
    """The answer for one envelope. A `match` discloses the message, so the repr holds no text."""

    id: str | None
    status: Status
    candidates: tuple[Candidate, ...] = field(default=(), repr=False)
    error: str | None = None
    confidence: float | None = None
    """The probability that the first candidate's label or category is right, if calibrated."""
    tied: tuple[Candidate, ...] = field(default=(), repr=False)
    """The other entries that score the same as the answer, whatever `top_k` is."""
    findings: tuple[NoteFinding, ...] | None = field(default=None, repr=False)
    """In the note's order, if they were asked for."""
    more_findings: bool = False
    """Whether the note has more findings than there were slots for."""

    @property
    def entry(self) -> Candidate | None:
        """The first candidate, if it is good enough to be the answer."""
        return self.candidates[0] if self.status in _ANSWERED else None

    @property
    def text(self) -> str | None:
        return self.entry.text if self.entry else None

    @property
    def score(self) -> float | None:
        return self.candidates[0].score if self.candidates else None

    def held_back(self, least: float | None) -> "Result":
        """The same, but with the status `review` for what has less than this confidence."""

        def is_unsure(answer: Result | NoteFinding) -> bool:
            return least is not None and bool(answer.entry) and (answer.confidence or 0) < least

        findings = self.findings and tuple(
            replace(one, status="review", entry=None) if is_unsure(one) else one
            for one in self.findings
        )
        if is_unsure(self):
            return replace(self, status="review", tied=(), findings=findings)
        return replace(self, findings=findings) if findings else self

    def to_dict(self) -> dict[str, Any]:
        candidates = [candidate.to_dict() for candidate in self.candidates]
        row = self._row(
            text=self.text, score=self.score, confidence=self.confidence, candidates=candidates
        )
        tied = {"tied": [other.id for other in self.tied]} if self.tied else {}
        return row | tied | self._findings(None)

    def codes_only(self, column: str) -> dict[str, Any]:
        """The status and one column of the answer's row (`id` included), with no text or score.

        It keeps any confidence, and lists as `tied` the other values that score the same.
        """
        entries = [self.entry, *self.tied] if self.entry else []
        values = [entry.cell(column) for entry in entries]
        answer, *others = dict.fromkeys(values or [None])
        optional = {"confidence": self.confidence, "tied": others or None}
        given = {name: value for name, value in optional.items() if value is not None}
        name = codes_key(column, self.findings is not None)
        return self._row(**{name: answer}, **given) | self._findings(column)

    def _findings(self, codes_only: str | None) -> dict[str, Any]:
        if self.findings is None:
            return {}
        findings = [finding.to_dict(codes_only) for finding in self.findings]
        return {"findings": findings} | ({"more_findings": True} if self.more_findings else {})

    def _row(self, /, **content: Any) -> dict[str, Any]:
        cause = {"error": self.error} if self.status == "error" else {}
        return {"id": self.id, "status": self.status, **content, **cause}


@dataclass
class Tally:
    """How a run went. `resumed` counts the results that an earlier, unfinished run supplied."""

    counts: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(_ALWAYS_COUNTED, 0))
    first_error: str | None = None
    resumed: int = 0
    overfull: int = 0
    """Notes with more findings than slots."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def add(self, status: Status, error: str | None, more_findings: bool = False) -> None:
        self.overfull += more_findings
        self.counts[status] = self.counts.get(status, 0) + 1
        self.first_error = self.first_error or error


def codes_key(column: str, findings: bool = False) -> str:
    more = ("findings", "more_findings", "finding", "assertion") if findings else ()
    return _free_name(column, ("id", "status", "error", "confidence", "tied", *more))


def _free_name(column: str, taken: Collection[str]) -> str:
    """A corpus column that is called `score`, say, must not pass for ours."""
    while column in taken:
        column = f"entry_{column}"
    return column
