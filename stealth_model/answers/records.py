"""The record: an answer whose size does not depend on it. See docs/service/protocol.md."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import get_args

from stealth_model.answers.results import (
    SCORE_DIGITS,
    Assertion,
    Candidate,
    Evidence,
    NoteFinding,
    Proposal,
    Result,
    Status,
)
from stealth_model.errors import StealthError

VERSION = 2
ERROR_BYTES = 384
CODES_IN_SLOT = 4
STATUSES: tuple[Status, ...] = get_args(Status)
ASSERTIONS: tuple[Assertion, ...] = get_args(Assertion)
SIDES = (None, "left", "right", "bilateral", "typed")
CHRONIC = 8
"""Added to the side of a finding that is called chronic."""

_SHAPE = struct.Struct("<4i")  # the version, `width`, `rows` and `slots`
_ANSWER = struct.Struct(f"<6i{ERROR_BYTES}s")
_NOTE = struct.Struct("<3i")  # `asked`, `entry_size`, and whether the note has an assessment
_FINDING = {1: struct.Struct("<3i"), 2: struct.Struct("<9i" + "8s" * CODES_IN_SLOT)}
_SCORE = struct.Struct("<i")


class Asked(IntFlag):
    """What is wanted besides a message's own answer. A request's flags have these values."""

    NOTHING = 0
    FINDINGS = 1
    EVIDENCE = 2
    CODES = 4

    @classmethod
    def of(cls, *, findings: bool, evidence: bool, codes: bool) -> "Asked":
        return cls(cls.FINDINGS * findings | cls.EVIDENCE * evidence | cls.CODES * codes)

    @property
    def options(self) -> dict[str, bool]:
        """The reverse of `of`."""
        return {str(flag.name).lower(): flag in self for flag in Asked}

    @property
    def has_slots(self) -> bool:
        return bool(self & (Asked.FINDINGS | Asked.CODES))


@dataclass(frozen=True)
class Shape:
    """All that a record's size depends on."""

    width: int
    """Bytes for the text of one corpus row."""
    rows: int
    slots: int = 0
    asked: Asked = Asked.NOTHING
    entry_size: int = 0
    """Bytes for a finding's score and corpus row, if findings were asked for."""
    version: int = VERSION

    @classmethod
    def fixed(cls, width: int, rows: int, slots: int, asked: Asked) -> "Shape":
        """On the hidden path, where every row has the same `width`."""
        entry_size = (_SCORE.size + width) * (Asked.FINDINGS in asked)
        return cls(width, rows, slots * asked.has_slots, asked, entry_size)

    @property
    def row_size(self) -> int:
        return _SCORE.size + self.width

    @property
    def slot_size(self) -> int:
        return _FINDING[self.version].size + self.entry_size

    @property
    def size(self) -> int:
        note = _NOTE.size if self.slots and self.version > 1 else 0
        body = self.rows * self.row_size + note + self.slots * self.slot_size
        return _SHAPE.size + _ANSWER.size + body

    def header(self) -> bytes:
        """Version 2 changed only what follows the rows, so one that ends there is version 1."""
        return _SHAPE.pack(self.version if self.slots else 1, self.width, self.rows, self.slots)

    def failure(self, error: str) -> bytes:
        answer = _ANSWER.pack(STATUSES.index("error"), 0, 0, 0, 0, 0, error.encode())
        note = _NOTE.pack(self.asked, self.entry_size, 0) if self.slots else b""
        start = self.header() + answer + bytes(self.rows * self.row_size) + note
        return start.ljust(self.size, b"\0")


def unpack(
    record: bytes, id: str | None = None, coded: Callable[[Result], Result] | None = None
) -> Result:
    """The first step whose work depends on the answer. `coded` turns findings into codes."""
    try:
        shape, assessed = _shape(record)
        result = replace(_read(record, shape), id=id, assessed=assessed)
    except (struct.error, ValueError, TypeError, LookupError, RecursionError):
        raise StealthError("An answer's record is damaged. Ask for it again.") from None
    if coded and Asked.CODES in shape.asked and result.status != "error":
        result = coded(result)
    return result if Asked.FINDINGS in shape.asked else replace(result, findings=None)


def _shape(record: bytes) -> tuple[Shape, bool]:
    version, width, rows, slots = _SHAPE.unpack_from(record)
    if version > VERSION:
        raise StealthError("This answer is in a newer format. Upgrade STEALTH to read it.")
    asked, entry_size, assessed = Asked.FINDINGS * bool(slots), _SCORE.size + width, 0
    if slots and version > 1:
        asked, entry_size, assessed = _NOTE.unpack_from(record, Shape(width, rows).size)
    shape = Shape(width, rows, slots, Asked(asked), entry_size, version)
    if min(version - 1, width, rows, slots, entry_size) < 0 or shape.size != len(record):
        raise ValueError
    return shape, bool(assessed)


def _read(record: bytes, shape: Shape) -> Result:
    status, confidence, shown, tied, found, more, error = _ANSWER.unpack_from(record, _SHAPE.size)
    if STATUSES[status] == "error":
        return Result(None, "error", error=error.rstrip(b"\0").decode(errors="ignore"))
    rows = _split(
        record[_SHAPE.size + _ANSWER.size :], shape.row_size, max(shown, tied + bool(tied))
    )
    candidates = tuple(map(_candidate, rows))
    slots = _split(record[len(record) - shape.slots * shape.slot_size :], shape.slot_size, found)
    numbered = sorted((_finding(slot, shape) for slot in slots), key=lambda pair: pair[0])
    return Result(
        None,
        STATUSES[status],
        candidates[:shown],
        confidence=confidence / 100 or None,
        tied=candidates[1 : tied + 1],
        findings=tuple(finding for _, finding in numbered),
        more_findings=bool(more),
    )


def _finding(slot: bytes, shape: Shape) -> tuple[int, NoteFinding]:
    """Its place in the note's order, and itself."""
    cells = _FINDING[shape.version]
    kind, grade, confidence, *rest = cells.unpack_from(slot)
    number, addressed, start, end, side, sureness, *spelt = rest or [0] * 6
    if kind < 1:
        raise ValueError
    codes = [letters.rstrip(b"\0").decode() for letters in spelt if any(letters)]
    is_listed = STATUSES[grade] != "no_match" and Asked.FINDINGS in shape.asked
    return number, NoteFinding(
        ASSERTIONS[kind - 1],
        STATUSES[grade],
        _candidate(slot[cells.size :]) if is_listed else None,
        confidence / 100 or None,
        bool(addressed),
        Evidence(start, end) if Asked.EVIDENCE in shape.asked else None,
        Proposal(codes[0], SIDES[side % CHRONIC], sureness / 100, tuple(codes[1:]), side >= CHRONIC)
        if codes
        else None,
    )


def _candidate(row: bytes) -> Candidate:
    row_id, text, fields = json.loads(row[_SCORE.size :].strip(b"\0"))
    return Candidate(row_id, text, _SCORE.unpack_from(row)[0] / 10**SCORE_DIGITS, dict(fields))


def _split(octets: bytes, size: int, count: int) -> list[bytes]:
    if count * size > len(octets):
        raise ValueError
    return [octets[at : at + size] for at in range(0, count * size, size)]
