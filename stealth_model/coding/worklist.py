"""Visits with their proposed codes, and what a coder has decided about each."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from stealth_model.answers.results import Code, Result
from stealth_model.coding.code_set import CodeSet, dotted
from stealth_model.coding.filing import Filing
from stealth_model.data.sender_table import Cells, Columns
from stealth_model.errors import StealthError

Decision = Literal["accept", "reject", "replace", "add"]

_CODE = re.compile(r"[A-Z]\d[A-Z\d](\.[A-Z\d]{1,4})?")


@dataclass(frozen=True)
class Line:
    """One code of a visit."""

    proposed: Code | None
    """None if the coder added it."""
    decision: Decision | None
    code: str | None = field(repr=False)
    """The one that stands now. None if it was rejected."""
    description: str = field(repr=False)
    words: str | None = field(repr=False)
    """Those of the note that it stands for."""

    @classmethod
    def of(cls, code: Code) -> "Line":
        return cls(
            code, None, code.code, code.description, code.evidence.words if code.evidence else None
        )

    @property
    def needs_review(self) -> bool:
        return bool(self.proposed and self.proposed.review and not self.decision)


@dataclass
class Visit:
    cells: Cells = field(repr=False)
    """The sender's own."""
    note: str | None = field(repr=False)
    """None where the codes were made from an envelope."""
    result: Result
    lines: list[Line] = field(init=False)
    is_passed: bool = False
    """Whether the coder has accepted that it has no code."""

    def __post_init__(self) -> None:
        self.lines = list(map(Line.of, self.result.codes or ()))

    def accept(self, index: int) -> None:
        self._decide(index, "accept")

    def reject(self, index: int) -> None:
        self._decide(index, "reject")

    def undo(self, index: int) -> None:
        self._decide(index, None)

    def replace(self, index: int, typed: str, code_set: CodeSet) -> None:
        """The other code may be one that the visit has already, which then stands once."""
        line = self.lines[index]
        if line.proposed and dotted(typed.strip()) == line.proposed.code:
            return self.accept(index)
        code, description = _billable(typed, code_set)
        decision: Decision = "replace" if line.proposed else "add"
        self.lines[index] = replace(line, decision=decision, code=code, description=description)
        return None

    def add(self, typed: str, code_set: CodeSet, words: str | None = None) -> None:
        code, description = _billable(typed, code_set)
        proposed = {one.code for one in self.result.codes or ()}
        if code in proposed or code in self.standing:
            raise StealthError("The visit has a line for this code already. Decide on that one.")
        self.lines.append(Line(None, "add", code, description, words))

    @property
    def standing(self) -> dict[str, Line]:
        """The lines of the claim as it is now, by their codes."""
        lines: dict[str, Line] = {}
        for line in self.lines:
            if line.code and (line.decision or line.code not in lines):
                lines[line.code] = line
        return lines

    @property
    def dropped(self) -> list[Code]:
        """The proposed codes that no longer stand."""
        standing = self.standing
        return [code for code in self.result.codes or () if code.code not in standing]

    @property
    def is_decided(self) -> bool:
        return all(line.decision for line in self.lines) if self.lines else self.is_passed

    @property
    def is_touched(self) -> bool:
        return self.is_passed or any(line.decision for line in self.lines)

    @property
    def problem(self) -> str | None:
        """Why a coder has to read the note itself."""
        if self.result.error:
            return self.result.error
        if self.result.more_findings:
            return "The note has more findings than there was room for, so codes may be missing."
        return None if self.result.codes else "No code was found."

    @property
    def needs_review(self) -> bool:
        is_unread = bool(self.problem) and not self.is_touched
        return is_unread or any(line.needs_review for line in self.lines)

    def _decide(self, index: int, decision: Decision | None) -> None:
        line = self.lines[index]
        if line.proposed:
            code = None if decision == "reject" else line.proposed.code
            self.lines[index] = Line(
                line.proposed, decision, code, line.proposed.description, line.words
            )
        elif decision != "accept":
            del self.lines[index]


@dataclass
class Worklist:
    columns: Columns
    visits: list[Visit]
    filing: Filing = field(default_factory=Filing)
    code_set: CodeSet = field(default_factory=CodeSet.load)


def is_code(typed: str) -> bool:
    """Whether it has the shape of one."""
    return bool(_CODE.fullmatch(dotted(typed.strip())))


def _billable(typed: str, code_set: CodeSet) -> tuple[str, str]:
    """The code and its description. A patient's code is private, so no error repeats it."""
    code = dotted(typed.strip())
    if (description := code_set.description(code)) is None:
        raise StealthError(f"ICD-10-CM of {code_set.release} has no such code. Correct it.")
    if not code_set.is_billable(code):
        raise StealthError(
            "This code is not billable, since it lacks characters or was withdrawn. "
            "Give a whole code that is in use."
        )
    return code, description
