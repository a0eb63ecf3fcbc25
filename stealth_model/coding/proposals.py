"""What was proposed for a visit, as JSON: all that a worklist needs of a `Result`."""

from dataclasses import asdict
from typing import Any

from stealth_model.answers.results import Candidate, Code, Evidence, NoteFinding, Result


def to_json(result: Result, note: bytes = b"") -> dict[str, Any]:
    """It has no word of the note. Given `note`, its places count each line end as one byte.

    Spreadsheet programs change line ends when they save.
    """

    def placed(one: Code | NoteFinding) -> dict[str, Any]:
        ends = (one.evidence.start, one.evidence.end) if one.evidence else ()
        row = asdict(one) | {"evidence": [at - note.count(b"\r\n", 0, at) for at in ends]}
        return {name: value for name, value in row.items() if name != "proposal"}

    return {
        "id": result.id,
        "error": result.error,
        "more_findings": result.more_findings,
        "code_set": result.code_set,
        "codes": result.codes and list(map(placed, result.codes)),
        "findings": result.findings and list(map(placed, result.findings)),
    }


def from_json(stored: dict[str, Any]) -> Result:
    def placed(row: dict[str, Any], **more: Any) -> dict[str, Any]:
        return row | more | {"evidence": Evidence(*row["evidence"]) if row["evidence"] else None}

    def code(row: dict[str, Any]) -> Code:
        return Code(**placed(row, alternatives=tuple(map(tuple, row["alternatives"]))))

    def finding(row: dict[str, Any]) -> NoteFinding:
        return NoteFinding(**placed(row, entry=row["entry"] and Candidate(**row["entry"])))

    codes, findings = stored["codes"], stored["findings"]
    return Result(
        stored["id"],
        "error" if stored["error"] else "no_match",
        error=stored["error"],
        more_findings=stored["more_findings"],
        code_set=stored["code_set"],
        codes=None if codes is None else tuple(map(code, codes)),
        findings=None if findings is None else tuple(map(finding, findings)),
    )
