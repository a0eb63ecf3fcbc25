"""What reconstruction returns, and how it is written out."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from stealth_model.retrieval import Hit, Status
from stealth_model.retrieval.grading import SCORE_DIGITS

_ALWAYS_COUNTED: tuple[Status, ...] = ("match", "related", "no_match", "error")


@dataclass(frozen=True)
class Candidate:
    """A corpus entry, with its cosine to the message and its row's other columns."""

    id: str
    text: str
    score: float
    fields: dict[str, str]

    @classmethod
    def of(cls, hit: Hit) -> "Candidate":
        row = hit.record
        return cls(row.id, row.text, round(hit.score, SCORE_DIGITS), dict(row.fields))

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = {"id": self.id, "text": self.text, "score": self.score}
        for column, value in self.fields.items():
            row[_free_name(column, row)] = value
        return row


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

    @property
    def entry(self) -> Candidate | None:
        """The first candidate, if it is good enough to be the answer."""
        return self.candidates[0] if self.status in ("match", "related") else None

    @property
    def text(self) -> str | None:
        return self.entry.text if self.entry else None

    @property
    def score(self) -> float | None:
        return self.candidates[0].score if self.candidates else None

    def to_dict(self) -> dict[str, Any]:
        candidates = [candidate.to_dict() for candidate in self.candidates]
        row = self._row(
            text=self.text, score=self.score, confidence=self.confidence, candidates=candidates
        )
        return row | ({"tied": [other.id for other in self.tied]} if self.tied else {})

    def codes_only(self, column: str) -> dict[str, Any]:
        """The status and one column of the answer's row (`id` included), with no text or score.

        It keeps any confidence, and lists as `tied` the other values that score the same.
        """
        entries = [self.entry, *self.tied] if self.entry else []
        values = [{"id": entry.id, **entry.fields}.get(column) for entry in entries]
        answer, *others = dict.fromkeys(values or [None])
        optional = {"confidence": self.confidence, "tied": others or None}
        given = {name: value for name, value in optional.items() if value is not None}
        return self._row(**{codes_key(column): answer}, **given)

    def _row(self, /, **content: Any) -> dict[str, Any]:
        cause = {"error": self.error} if self.status == "error" else {}
        return {"id": self.id, "status": self.status, **content, **cause}


@dataclass
class Tally:
    """How a run went. `resumed` counts the results that an earlier, unfinished run supplied."""

    counts: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(_ALWAYS_COUNTED, 0))
    first_error: str | None = None
    resumed: int = 0

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def add(self, status: Status, error: str | None) -> None:
        self.counts[status] = self.counts.get(status, 0) + 1
        self.first_error = self.first_error or error


def codes_key(column: str) -> str:
    return _free_name(column, ("id", "status", "error", "confidence", "tied"))


def _free_name(column: str, taken: Collection[str]) -> str:
    """A corpus column that is called `score`, say, must not pass for ours."""
    while column in taken:
        column = f"entry_{column}"
    return column
