"""The sheets of a worklist, laid out so that a code can be checked without reading its note."""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count

from stealth_model.answers.results import Evidence
from stealth_model.coding import proposals
from stealth_model.coding.worklist import Line, Visit, Worklist
from stealth_model.data.sheets import Heading, Marked, Sheet, parts_of
from stealth_model.errors import StealthError

FORMAT, VERSION = "stealth-worklist", 1
MAX_VISITS = 50_000
VISITS, CODES, FINDINGS, ABOUT = "Visits", "Codes", "Findings", "About"
DECISIONS = ("accept", "reject")

_VISIT_COLUMNS = {"visit": 8, "codes": 18, "to_review": 18, "problem": 30, "proposals": 0}
_CODE_COLUMNS = {"code": 11, "description": 40, "decision": 12, "evidence": 24, "context": 56}
_CODE_COLUMNS |= {"confidence": 13, "review": 10, "alternatives": 70, "proposed": 0}
_FINDING_COLUMNS = {"assertion": 12, "entry": 11, "description": 40, "evidence": 24}
_FINDING_COLUMNS |= {"context": 56, "confidence": 13, "addressed": 13}
_WIDEST, _CONTEXT = 100, 90
_SENTENCE_END = re.compile(r"(?<=[^\W\d][.!?])\s|\n\s*\n|\n(?![a-z])")
_HELP = {
    "To decide": "In the sheet Codes, choose accept or reject under decision.",
    "To replace a code": "Choose an alternative under decision, or type any code there.",
    "To add a code": "Add a row to Codes, with the visit's number and the code. Its words under "
    "evidence are optional. A visit with no code has such a row already. To leave it "
    "with none, type accept under decision.",
    "Yellow cells": "These need review. The other codes are proposals too, and some are wrong.",
    "Afterwards": "Save this as .xlsx. Then stealth export, or the app's Review page, makes the "
    "CSV or FHIR file. You may sort and filter, but delete no row of Codes and no hidden column.",
}


def check_size(visits: int) -> None:
    if visits > MAX_VISITS:
        raise StealthError(
            f"A worklist holds up to {MAX_VISITS:,} visits. Split the input, or write a .csv file."
        )


def sheets_of(worklist: Worklist) -> list[Sheet]:
    check_size(len(worklist.visits))
    visits, places = _visits(worklist)
    has_findings = any(visit.result.findings for visit in worklist.visits)
    findings = [_findings(worklist)] if has_findings else []
    return [visits, _codes(worklist), *findings, _about(worklist, places)]


def plain_note(note: str) -> str:
    return re.sub("\r\n?", "\n", note)


def checksum(note: str | None) -> int | None:
    """Tells whether the places of evidence still hold."""
    return None if note is None else zlib.crc32(plain_note(note).encode())


def _visits(worklist: Worklist) -> tuple[Sheet, dict[str, list[str]]]:
    """The sheet, and each key's headings. A cell that is too long goes on under further ones."""
    columns, ours = worklist.columns, worklist.columns.free_names(_VISIT_COLUMNS)
    keys = [ours["visit"], *columns.titles, *list(ours.values())[1:]]
    rows = [
        visit.cells | {ours[name]: cell for name, cell in _summary(number, visit).items()}
        for number, visit in enumerate(worklist.visits, start=1)
    ]
    widths = {ours[name]: width for name, width in _VISIT_COLUMNS.items()}
    headings: list[Heading] = []
    places: dict[str, list[str]] = {}
    table: list[list[object]] = [[] for _ in rows]
    for key in keys:
        cells = [row.get(key, "") for row in rows]
        parts = [parts_of(cell) if isinstance(cell, str) else [cell] for cell in cells]
        size = max(map(len, parts), default=1)
        more = (title for n in count(2) if (title := f"{key} (part {n})") not in keys)
        places[key] = [key, *(next(more) for _ in range(size - 1))]
        width = widths[key] if key in widths else _width(key, cells)
        headings += [Heading(title, width) for title in places[key]]
        for row, some in zip(table, parts, strict=True):
            row += [*some, *[""] * (size - len(some))]
    return Sheet(VISITS, headings, table), places


def _summary(number: int, visit: Visit) -> dict[str, object]:
    codes = " ".join(visit.standing)
    doubts = " ".join(line.code or "" for line in visit.lines if line.needs_review)
    stored = proposals.to_json(visit.result, (visit.note or "").encode())
    return {
        "visit": number,
        "codes": codes,
        "to_review": doubts and Marked(doubts),
        "problem": visit.problem and Marked(visit.problem),
        "proposals": json.dumps(
            stored | {"visit": number, "shown": codes, "note": checksum(visit.note)}
        ),
    }


def _codes(worklist: Worklist) -> Sheet:
    from openpyxl.utils import get_column_letter

    start, rows = _naming(worklist), []
    choices: dict[tuple[str, ...], list[str]] = {}
    letter = get_column_letter(len(start) + list(_CODE_COLUMNS).index("decision") + 1)
    for names, visit in _named(worklist):
        if not visit.lines:
            decision = "accept" if visit.is_passed else Marked("")
            rows.append([*names, "", visit.problem, decision, *[""] * 3, Marked("yes")])
        for line in visit.lines:
            rows.append([*names, *_code_cells(line, visit)])
            others = dict(line.proposed.alternatives if line.proposed else ())
            choices.setdefault((*DECISIONS, *others), []).append(f"{letter}{len(rows) + 1}")
    headings = [*start, *map(Heading._make, _CODE_COLUMNS.items())]
    return Sheet(CODES, headings, rows, len(start) + 1, choices)


def _code_cells(line: Line, visit: Visit) -> list[object]:
    if (code := line.proposed) is None:
        return [line.code, line.description, "accept", _fitted(line.words)]
    decision = line.code if line.decision == "replace" else line.decision
    words, context = _quoted(code.evidence, visit.note)
    doubt = "yes" if code.billable else "not billable"
    return [
        code.code,
        code.description,
        Marked("") if line.needs_review else decision,
        _fitted(line.words or words),
        context,
        code.confidence,
        Marked(doubt) if code.review else "",
        "\n".join(map(" ".join, code.alternatives)),
        code.code,
    ]


def _findings(worklist: Worklist) -> Sheet:
    rows = (
        [
            *names,
            one.assertion,
            one.entry and (one.entry.cell("code") or one.entry.id),
            one.entry and one.entry.text,
            *_quoted(one.evidence, visit.note),
            one.confidence,
            "yes" * one.addressed,
        ]
        for names, visit in _named(worklist)
        for one in visit.result.findings or ()
    )
    start = _naming(worklist)
    return Sheet(FINDINGS, [*start, *map(Heading._make, _FINDING_COLUMNS.items())], rows)


def _about(worklist: Worklist, places: dict[str, list[str]]) -> Sheet:
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "code_set": worklist.code_set.release,
        "columns": asdict(worklist.columns),
        "filing": asdict(worklist.filing),
        "ours": worklist.columns.free_names(_VISIT_COLUMNS),
        "places": places,
    }
    rows = [[*pair] for pair in _HELP.items()]
    rows.append(["Code set", f"ICD-10-CM, {worklist.code_set.release}"])
    rows += [["", "", part] for part in parts_of(json.dumps(stored))]
    return Sheet(ABOUT, [Heading("topic", 20), Heading("help", 100), Heading(FORMAT, 0)], rows)


def _naming_keys(worklist: Worklist) -> list[str]:
    """The sender's columns that say whose visit it is."""
    filing = worklist.filing.found_in(worklist.columns)
    keys = [worklist.columns.id, filing.patient_column, filing.date_column]
    return [key for key in dict.fromkeys(keys) if key and key not in worklist.columns.note]


def _naming(worklist: Worklist) -> list[Heading]:
    taken = {"visit", *_CODE_COLUMNS, *_FINDING_COLUMNS}
    headings = [Heading("visit", _VISIT_COLUMNS["visit"])]
    for key in _naming_keys(worklist):
        title = f"your {key}" if key.strip().casefold() in taken else key
        headings.append(Heading(title, _width(title, [v.cells.get(key) for v in worklist.visits])))
    return headings


def _named(worklist: Worklist) -> Iterator[tuple[list[object], Visit]]:
    keys = _naming_keys(worklist)
    for number, visit in enumerate(worklist.visits, start=1):
        yield [number, *(_fitted(visit.cells.get(key)) for key in keys)], visit


def _quoted(evidence: Evidence | None, note: str | None) -> tuple[str, str]:
    """Its words, and them marked among what follows their sentence's start.

    Without the note, only their place.
    """
    if evidence is None:
        return "", ""
    if note is None:
        return "", f"bytes {evidence.start} to {evidence.end}"
    octets, start, end = note.encode(), evidence.start, evidence.end
    before, words, after = (
        part.decode(errors="ignore") for part in (octets[:start], octets[start:end], octets[end:])
    )
    before = _SENTENCE_END.split(before)[-1]
    if len(before) > _CONTEXT:
        before = "… " + before[-_CONTEXT:].partition(" ")[2]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT].rpartition(" ")[0] + " …"
    return _fitted(words), _fitted(" ".join(f"{before}«{words}»{after}".split()))


def _fitted(copy: str | None) -> str:
    """For what the sheet of visits holds whole."""
    return parts_of(copy or "")[0]


def _width(title: str, cells: list) -> int:
    return min(_WIDEST, max([len(title), *(len(cell or "") for cell in cells)]) + 4)
