"""A worklist as a coder saved it: sorted, filtered, and with decisions typed in."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from stealth_model._io import check_version
from stealth_model.answers.results import Evidence, Result
from stealth_model.coding import proposals
from stealth_model.coding.code_set import CodeSet, dotted
from stealth_model.coding.filing import Filing
from stealth_model.coding.worklist import Visit, Worklist, is_code
from stealth_model.coding.worklist_sheets import (
    ABOUT,
    CODES,
    FORMAT,
    VERSION,
    VISITS,
    checksum,
    plain_note,
)
from stealth_model.data.sender_table import Columns
from stealth_model.data.sources import Source, open_source, seekable
from stealth_model.data.tables import distinct_keys, fold, note_of
from stealth_model.data.workbook import open_workbook, sheet_rows
from stealth_model.errors import StealthError

_WORDS = {"": "", "add": "accept", "replace": "replace"}
_WORDS |= dict.fromkeys(("accept", "accepted"), "accept")
_WORDS |= dict.fromkeys(("reject", "rejected"), "reject")


@dataclass(frozen=True)
class _Row:
    where: str
    number: int
    cells: dict[str, str]

    def __getitem__(self, title: str) -> str:
        return self.cells.get(title, "").strip()

    @contextmanager
    def blamed(self, title: str) -> Iterator[None]:
        """An error from inside gets the cell's address."""
        from openpyxl.utils import get_column_letter

        try:
            yield
        except StealthError as error:
            letter = get_column_letter(list(self.cells).index(title) + 1)
            raise StealthError(f"Cell {letter}{self.number} of {self.where}: {error}") from None


def is_worklist(source: Source) -> bool:
    """A stream is left where it was. A pipe is never taken for one, since it would be used up."""
    with suppress(StealthError), open_source(source) as (stream, name):
        if stream.seekable():
            start = stream.tell()
            try:
                return stream.read(2) == b"PK" and bool(_about(open_workbook(stream, name), name))
            finally:
                stream.seek(start)
    return False


def read_worklist(
    source: Source,
    code_set: CodeSet | None = None,
    name: str | None = None,
    *,
    any_release: bool = False,
) -> Worklist:
    """Typed codes must be billable in `code_set`, which must be the release of the proposals."""
    code_set = code_set or CodeSet.load()
    with open_source(source, name) as (stream, name):
        book = open_workbook(seekable(stream, name), name)
        if not (stored := _about(book, name)):
            raise StealthError(
                f"{name} is not a worklist, or has lost its sheet {ABOUT}. "
                "Give the .xlsx file that STEALTH wrote, with your decisions in it."
            )
        with _refusing_edits(name):
            about = json.loads(stored)
            check_version(about["version"], VERSION, name)
            if about["code_set"] != code_set.release and not any_release:
                raise StealthError(
                    f"{name} has the codes of {about['code_set']}, and not of "
                    f"{code_set.release}. Give the files of its release as `code_set`."
                )
            columns, visits = _visits(book, name, about)
            filing = Filing(**about["filing"])
        patient = filing.found_in(columns).patient_column or ""
        rows: dict[int, list[_Row]] = {number: [] for number in visits}
        for row in _rows(book, name, CODES, ["visit", "code", "decision", "evidence", "proposed"]):
            with row.blamed("visit"):
                if not row["visit"].isdecimal() or int(row["visit"]) not in rows:
                    raise StealthError(f"Give the number of a visit in the sheet {VISITS}.")
            rows[int(row["visit"])].append(row)
    for number, visit in visits.items():
        _decide(visit, rows[number], code_set, patient, f"visit {number:,} of {name}")
    return Worklist(columns, [visits[number] for number in sorted(visits)], filing, code_set)


def _about(book: Any, name: str) -> str:
    if ABOUT not in book.sheetnames:
        return ""
    return "".join(row.cells.get(FORMAT, "") for row in _rows(book, name, ABOUT, []))


def _rows(book: Any, name: str, sheet: str, needed: list[str]) -> Iterator[_Row]:
    """Those that have cells, under the first row with all the `needed` titles."""
    if sheet not in book.sheetnames:
        raise StealthError(f"{name} has lost its sheet {sheet}. Restore it, or its name.")
    rows = ((number, cells) for number, cells in sheet_rows(name, book[sheet]) if any(cells))
    header = next((cells for _, cells in rows if set(needed) <= set(cells)), None)
    if header is None and needed:
        raise StealthError(
            f"The sheet {sheet} of {name} has lost a column, perhaps a hidden one. "
            f"It needs these: {', '.join(title[:40] for title in needed)}."
        )
    titles = {at: title or f"column {at + 1}" for at, title in enumerate(header or ())}
    keys = list(distinct_keys(titles).values())
    for number, cells in rows:
        cells += [""] * (len(keys) - len(cells))
        spare = (f"column {at + 1}" for at in range(len(keys), len(cells)))
        named = dict(zip([*keys, *spare], cells, strict=True))
        yield _Row(f"the sheet {sheet} in {name}", number, named)


def _visits(book: Any, name: str, about: dict[str, Any]) -> tuple[Columns, dict[int, Visit]]:
    """By their numbers. A column that the coder has added becomes one of the sender's."""
    columns = Columns(**about["columns"] | {"note": tuple(about["columns"]["note"])})
    ours, places = about["ours"], about["places"]
    known = [title for titles in places.values() for title in titles]
    visits: dict[int, Visit] = {}
    for row in _rows(book, name, VISITS, known):
        cells = {
            key: "".join(row.cells[title] for title in titles) if titles[1:] else row.cells[key]
            for key, titles in places.items()
        }
        with row.blamed(ours["visit"]):
            number = row[ours["visit"]]
            if not (number.isdecimal() and cells[ours["proposals"]]) or int(number) in visits:
                raise StealthError("A visit cannot be added or renumbered here. Undo that.")
            stored = json.loads(cells[ours["proposals"]])
            if stored["visit"] != int(number):
                raise StealthError("Only some of the columns were sorted or moved. Undo that.")
        with row.blamed(ours["codes"]):
            if row[ours["codes"]] != stored["shown"]:
                raise StealthError(f"Undo this change, and make it in the sheet {CODES}.")
        added = {key: cell for key, cell in row.cells.items() if cell and key not in known}
        columns.titles.update({key: key for key in added})
        own = {key: cells[key] for key in columns.titles if key in cells} | added
        note = plain_note(note_of(own, columns.note)) if columns.note else None
        result = proposals.from_json(stored)
        if note is not None:
            result = result.quoting(note) if checksum(note) == stored["note"] else _unplaced(result)
        visits[int(number)] = Visit(own, note, result)
    return columns, visits


def _unplaced(result: Result) -> Result:
    """Its note was edited."""
    return replace(
        result,
        codes=result.codes and tuple(replace(one, evidence=None) for one in result.codes),
        findings=result.findings and tuple(replace(one, evidence=None) for one in result.findings),
    )


def _decide(visit: Visit, rows: list[_Row], code_set: CodeSet, patient: str, name: str) -> None:
    """A code may be typed over its proposal, and a row may be copied to add another."""
    places = {code.code: at for at, code in enumerate(visit.result.codes or ())}
    own: dict[int, _Row] = {}
    others = []
    for row in rows:
        if (at := places.get(dotted(row["code"]))) is None or places.get(row["proposed"], at) != at:
            others.append(row)
        elif own.setdefault(at, row)["decision"] != row["decision"]:
            with row.blamed("decision"):
                raise StealthError(f"Row {own[at].number} has the same code. Delete one of them.")
    added = []
    for row in others:
        if (at := places.get(row["proposed"])) is None or own.setdefault(at, row) is not row:
            added.append(row)
    if len(own) < len(places):
        raise StealthError(
            f"The sheet {CODES} lacks a row for a code of {name}. To drop a code, keep its row, "
            "and choose reject."
        )
    for at, row in own.items():
        _decide_line(visit, at, row, code_set)
    copied = {row["evidence"] for row in own.values()}
    for row in added:
        title, word = _choice(row, "")
        if word != "reject" and row[title]:
            _check_patient(visit, row, patient)
            is_copy = row["proposed"] and row["evidence"] in copied
            with row.blamed(title):
                visit.add(row[title], code_set, None if is_copy else row["evidence"] or None)
        elif word == "accept" and not places:
            visit.is_passed = True


def _check_patient(visit: Visit, row: _Row, title: str) -> None:
    """A copied row may keep its visit's number. A spreadsheet drops the zeros of a typed MRN."""
    if row[title] and row[title].lstrip("0") != visit.cells.get(title, "").strip().lstrip("0"):
        with row.blamed("visit"):
            raise StealthError(
                f"This visit is another patient's. Correct it, or the row's {title}."
            )


def _decide_line(visit: Visit, at: int, row: _Row, code_set: CodeSet) -> None:
    line = visit.lines[at]
    assert line.proposed
    words, code = row["evidence"] or line.words, line.proposed
    if words and visit.note and not code.evidence and visit.note.count(words) == 1:
        start = visit.note.encode().index(words.encode())
        code = replace(code, evidence=Evidence(start, start + len(words.encode()), words))
        codes = visit.result.codes or ()
        visit.result = replace(visit.result, codes=(*codes[:at], code, *codes[at + 1 :]))
    visit.lines[at] = replace(line, proposed=code, words=words)
    title, word = _choice(row, code.code)
    with row.blamed(title):
        if word == "reject":
            visit.reject(at)
        elif not row[title]:
            raise StealthError("The code was deleted. To drop it, choose reject under decision.")
        elif word or dotted(row[title]) != code.code:
            visit.replace(at, row[title], code_set)


def _choice(row: _Row, proposed: str) -> tuple[str, str]:
    """The title of the cell that has the row's code, and the decision's word, if it has one."""
    decision, is_changed = row["decision"], dotted(row["code"]) not in (proposed, "")
    with row.blamed("decision"):
        if is_code(decision):
            if is_changed and dotted(decision) != dotted(row["code"]):
                raise StealthError("The row has two typed codes. Keep one of them.")
            return "decision", "replace"
        word = _WORDS.get(fold(decision))
        if word is None or (word == "replace" and not is_changed):
            raise StealthError("A decision is accept, reject or one code. Correct it.")
    return "code", word


@contextmanager
def _refusing_edits(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise StealthError(f"A hidden column of {name} was changed. Restore it.") from None
