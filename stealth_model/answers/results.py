"""What reconstruction returns, and how it is written out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeVar

from stealth_model.data import Record

Status = Literal["match", "related", "no_match", "error", "review"]
Assertion = Literal["present", "absent", "family", "historical", "possible"]

SCORE_DIGITS = 5
"""Scores are rounded to this. Past it lies float32 noise, which would fail a threshold of 1."""
LEAST_CONFIDENCE = 0.5
"""By default, an answer that is more likely wrong than right is held back for review."""
DOUBTFUL_CODE = 0.75
"""By default, a code with less confidence is marked for review. It is still given."""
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
class Evidence:
    """Where a finding stands in its note, in bytes of UTF-8."""

    start: int
    end: int
    words: str | None = field(default=None, repr=False)
    """Only a sender has these, from its own copy of the note."""

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"

    def quoting(self, note: bytes) -> "Evidence":
        return replace(self, words=note[self.start : self.end].decode(errors="ignore"))

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Proposal:
    """The code that a finding's own words suggest, before any rule that looks at the others."""

    code: str
    side: str | None
    """The one that its words name, or "typed" if they are the code itself."""
    confidence: float
    alternatives: tuple[str, ...]
    is_chronic: bool = False
    """Whether its words say so."""


@dataclass(frozen=True)
class NoteFinding:
    """One thing that a note mentions."""

    assertion: Assertion
    status: Status
    entry: Candidate | None = field(default=None, repr=False)
    confidence: float | None = None
    """The probability that the entry's label or category is right. It is not the assertion's."""
    addressed: bool = False
    """Whether it is in the visit's assessment or, in a note that has none, is not absent."""
    evidence: Evidence | None = field(default=None, repr=False)
    proposal: Proposal | None = field(default=None, repr=False)

    def to_dict(self, codes_only: str | None = None) -> dict[str, Any]:
        row = {"assertion": self.assertion, "status": self.status, "confidence": self.confidence}
        answer: dict[str, Any] = {"entry": self.entry and self.entry.to_dict()}
        if codes_only is not None:
            answer = {codes_key(codes_only, True): self.entry and self.entry.cell(codes_only)}
        return row | answer | {"addressed": self.addressed} | _evidence(self.evidence)


@dataclass(frozen=True)
class Code:
    """One code for a visit's claim."""

    code: str = field(repr=False)
    description: str = field(repr=False)
    billable: bool
    confidence: float
    """The probability that the whole code is right."""
    review: bool = False
    """Whether it is in doubt, so that a person should choose between it and its `alternatives`."""
    alternatives: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Other codes that the same words may mean, each with its description."""
    evidence: Evidence | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        names = ("code", "description", "billable", "confidence", "review")
        others = [{"code": code, "description": text} for code, text in self.alternatives]
        doubt = {"alternatives": others} if self.review else {}
        return {name: getattr(self, name) for name in names} | doubt | _evidence(self.evidence)


Placed = TypeVar("Placed", NoteFinding, Code)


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
    """Whether there was no room for some of those, or for some that might have had a code."""
    codes: tuple[Code, ...] | None = field(default=None, repr=False)
    """The visit's, with its main diagnosis first, if the corpus has a code set."""
    code_set: str | None = None
    """The release that they belong to."""
    assessed: bool = field(default=False, repr=False)
    """Whether the note has an assessment."""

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
        """The same, but with what has less than this confidence marked for review."""
        level, doubt = (LEAST_CONFIDENCE, DOUBTFUL_CODE) if least is None else (least, least)

        def is_unsure(answer: Result | NoteFinding) -> bool:
            return bool(answer.entry) and (answer.confidence or 1) < level

        findings = self.findings and tuple(
            replace(one, status="review", entry=None) if is_unsure(one) else one
            for one in self.findings
        )
        codes = self.codes and tuple(
            replace(one, review=one.review or one.confidence < doubt) for one in self.codes
        )
        held = replace(self, findings=findings, codes=codes)
        return replace(held, status="review", tied=()) if is_unsure(self) else held

    def quoting(self, note: str) -> "Result":
        """The same, with the words of all its evidence cut out of `note`."""
        octets = note.encode()

        def quoted(some: Iterable[Placed]) -> tuple[Placed, ...]:
            return tuple(
                replace(o, evidence=o.evidence and o.evidence.quoting(octets)) for o in some
            )

        findings, codes = self.findings and quoted(self.findings), self.codes and quoted(self.codes)
        return replace(self, findings=findings, codes=codes)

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
        row: dict[str, Any] = {}
        if self.codes is not None:
            row |= {"codes": [code.to_dict() for code in self.codes], "code_set": self.code_set}
        if self.findings is not None:
            row["findings"] = [finding.to_dict(codes_only) for finding in self.findings]
        return row | ({"more_findings": True} if self.more_findings else {})

    def _row(self, /, **content: Any) -> dict[str, Any]:
        cause = {"error": self.error} if self.status == "error" else {}
        return {"id": self.id, "status": self.status, **content, **cause}


Outcome = tuple[Status, str | None, bool, int | None, int]
"""A result's status, error and `more_findings`, its codes, and those of them for review."""


@dataclass
class Tally:
    """How a run went. `resumed` counts the results that an earlier, unfinished run supplied."""

    counts: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(_ALWAYS_COUNTED, 0))
    first_error: str | None = None
    resumed: int = 0
    overfull: int = 0
    """Notes with more findings than slots."""
    codes: int | None = None
    to_review: int = 0
    """Of those codes."""
    visits_to_review: int = 0
    """Those with such a code, with no code, with an error, or with more findings than slots."""
    uncoded: int = 0
    """Visits that got no code, and had no error."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @staticmethod
    def outcome(result: Result) -> Outcome:
        """All that is counted of a result, which a resumable job keeps."""
        codes = None if result.codes is None else len(result.codes)
        doubtful = sum(code.review for code in result.codes or ())
        return result.status, result.error, result.more_findings, codes, doubtful

    def add(self, outcome: Outcome) -> None:
        status, error, more_findings, codes, to_review = outcome
        self.overfull += more_findings
        self.counts[status] = self.counts.get(status, 0) + 1
        self.first_error = self.first_error or error
        self.codes = self.codes if codes is None else (self.codes or 0) + codes
        self.to_review += to_review
        self.visits_to_review += bool(to_review or not codes or more_findings)
        self.uncoded += codes == 0


def codes_key(column: str, findings: bool = False) -> str:
    more = (
        "findings",
        "more_findings",
        "finding",
        "assertion",
        "addressed",
        "start",
        "end",
        "words",
    )
    return _free_name(column, ("id", "status", "error", "confidence", "tied", *more * findings))


def _evidence(evidence: Evidence | None) -> dict[str, Any]:
    return evidence.to_dict() if evidence else {}


def _free_name(column: str, taken: Collection[str]) -> str:
    """A corpus column that is called `score`, say, must not pass for ours."""
    while column in taken:
        column = f"entry_{column}"
    return column
