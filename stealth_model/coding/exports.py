"""A worklist as each of its files: a table, a workbook for a coder, or FHIR for a record system."""

from dataclasses import replace

from stealth_model.answers.formats import code_cells, csv_header
from stealth_model.answers.results import Code
from stealth_model.coding.fhir import conditions
from stealth_model.coding.worklist import Line, Visit, Worklist
from stealth_model.coding.worklist_sheets import sheets_of
from stealth_model.data.sheets import workbook_bytes
from stealth_model.data.spreadsheets import csv_line

_CSV_COLUMNS = ["codes", "codes_description", "codes_confidence", "codes_to_review"]
_CSV_COLUMNS += ["codes_evidence", "codes_confirmed", "codes_rejected", "code_set"]
_CSV_COLUMNS += ["more_findings", "error"]


def to_xlsx(worklist: Worklist) -> bytes:
    return workbook_bytes(sheets_of(worklist))


def to_ndjson(worklist: Worklist) -> bytes:
    return conditions(worklist.columns, worklist.visits, worklist.filing, worklist.code_set.release)


def to_csv(worklist: Worklist, separator: str | None = None) -> bytes:
    """A row for each visit, with the codes that stand after the coder's decisions."""
    columns = worklist.columns
    columns = replace(columns, separator=separator or columns.separator)
    lines = [csv_header(columns, columns.free_names(_CSV_COLUMNS).values())]
    for visit in worklist.visits:
        own = [visit.cells.get(key, "") for key in columns.titles]
        decided = _decided_cells(visit) | {"code_set": worklist.code_set.release}
        added = map(decided.get, _CSV_COLUMNS)
        lines.append(csv_line(added, columns.separator, own=own))
    return b"".join(lines)


def _decided_cells(visit: Visit) -> dict[str, str | None]:
    lines = visit.standing
    cells = code_cells(replace(visit.result, codes=tuple(map(_as_code, lines.values()))))
    places = (line.proposed and line.proposed.evidence for line in lines.values())
    return cells | {
        # A confidence is that of a proposal, so a code that the coder typed has none.
        "codes_confidence": " | ".join(
            str(line.proposed.confidence) if line.proposed and line.proposed.code == code else ""
            for code, line in lines.items()
        ),
        "codes_evidence": " | ".join(
            line.words or (str(place) if place else "")
            for line, place in zip(lines.values(), places, strict=True)
        ),
        "codes_confirmed": " ".join(code for code, line in lines.items() if line.decision),
        "codes_rejected": " ".join(code.code for code in visit.dropped),
        "error": visit.result.error,
    }


def _as_code(line: Line) -> Code:
    if line.proposed and not line.decision:
        return line.proposed
    return Code(line.code or "", line.description, True, 1)
