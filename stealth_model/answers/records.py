"""The record: an answer in bytes whose number does not depend on it. See docs/hidden.md."""

import json
import struct
from dataclasses import dataclass
from typing import get_args

from stealth_model.answers.results import (
    SCORE_DIGITS,
    Assertion,
    Candidate,
    NoteFinding,
    Result,
    Status,
)
from stealth_model.errors import StealthError

VERSION = 1
ERROR_BYTES = 384
STATUSES: tuple[Status, ...] = get_args(Status)
ASSERTIONS: tuple[Assertion | None, ...] = (None, *get_args(Assertion))

_SHAPE = struct.Struct("<4i")  # the version, then `Shape`
_ANSWER = struct.Struct(f"<6i{ERROR_BYTES}s")
_FINDING = struct.Struct("<3i")
_SCORE = struct.Struct("<i")


@dataclass(frozen=True)
class Shape:
    """All that a record's size depends on."""

    width: int
    """Bytes for the text of one corpus row."""
    rows: int
    slots: int
    """For findings. There are none unless findings were asked for."""

    @property
    def size(self) -> int:
        row = _SCORE.size + self.width
        return _SHAPE.size + _ANSWER.size + self.rows * row + self.slots * (_FINDING.size + row)

    def header(self) -> bytes:
        return _SHAPE.pack(VERSION, self.width, self.rows, self.slots)

    def failure(self, error: str) -> bytes:
        answer = _ANSWER.pack(STATUSES.index("error"), 0, 0, 0, 0, 0, error.encode())
        return (self.header() + answer).ljust(self.size, b"\0")


def unpack(record: bytes, id: str | None = None) -> Result:
    """This is the first step whose work depends on the answer."""
    try:
        version, *sizes = _SHAPE.unpack_from(record)
        if version > VERSION:
            raise StealthError("This answer is in a newer format. Upgrade STEALTH to read it.")
        if version < 1 or min(sizes) < 0 or Shape(*sizes).size != len(record):
            raise ValueError
        return _read(record, Shape(*sizes), id)
    except (struct.error, ValueError, TypeError, LookupError, RecursionError):
        raise StealthError("An answer's record is damaged. Ask for it again.") from None


def _read(record: bytes, shape: Shape, name: str | None) -> Result:
    def candidate(at: int) -> Candidate:
        cell = record[at + _SCORE.size : at + row_size]
        row_id, text, fields = json.loads(cell.strip(b"\0"))
        score = _SCORE.unpack_from(record, at)[0] / 10**SCORE_DIGITS
        return Candidate(row_id, text, score, dict(fields))

    status, confidence, shown, tied, found, more, error = _ANSWER.unpack_from(record, _SHAPE.size)
    if STATUSES[status] == "error":
        return Result(name, "error", error=error.rstrip(b"\0").decode(errors="ignore"))
    start, row_size = _SHAPE.size + _ANSWER.size, _SCORE.size + shape.width
    rows = [candidate(start + n * row_size) for n in range(max(shown, tied + bool(tied)))]
    findings = []
    for slot in range(found):
        at = start + shape.rows * row_size + slot * (_FINDING.size + row_size)
        kind, grade, sureness = _FINDING.unpack_from(record, at)
        if (assertion := ASSERTIONS[kind]) is None:
            raise ValueError
        entry = None if STATUSES[grade] == "no_match" else candidate(at + _FINDING.size)
        findings.append(NoteFinding(assertion, STATUSES[grade], entry, sureness / 100 or None))
    return Result(
        name,
        STATUSES[status],
        tuple(rows[:shown]),
        confidence=confidence / 100 or None,
        tied=tuple(rows[1 : tied + 1]),
        findings=tuple(findings) if shape.slots else None,
        more_findings=bool(more),
    )
