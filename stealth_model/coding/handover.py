"""A job's results as a coder's worklist or as FHIR, which are made once all of them are in."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from stealth_model._io import StrPath, atomic_write
from stealth_model.answers.formats import csv_header
from stealth_model.answers.results import Result
from stealth_model.coding import proposals
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.exports import to_csv, to_ndjson, to_xlsx
from stealth_model.coding.filing import Filing
from stealth_model.coding.worklist import Visit, Worklist
from stealth_model.coding.worklist_reading import read_worklist
from stealth_model.coding.worklist_sheets import check_size
from stealth_model.data.sender_table import Columns
from stealth_model.data.spreadsheets import csv_line
from stealth_model.errors import StealthError, UsageError

WORKLIST, FHIR = ".xlsx", ".ndjson"


def is_handover(out: object) -> bool:
    return isinstance(out, Path) and out.suffix.lower() in (WORKLIST, FHIR)


class Handover:
    """A `Layout`. `visits` puts results, in the job's order, together with the sender's cells."""

    def __init__(
        self,
        out: Path,
        columns: Columns,
        filing: Filing,
        code_set: CodeSet,
        visits: Callable[[Iterable[Result]], Iterable[Visit]],
        note: Callable[[str], None],
    ) -> None:
        self._out, self._visits, self._note = out, visits, note
        self._worklist = Worklist(columns, [], filing, code_set)
        self.is_fhir = out.suffix.lower() == FHIR
        (filing.for_fhir if self.is_fhir else filing.found_in)(columns)
        _spare_decisions(out, code_set)

    def line(self, result: Result) -> bytes:
        return json.dumps(proposals.to_json(result)).encode() + b"\n"

    def file(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        stored = (json.loads(line) for some in lines for line in some.splitlines())
        for visit in self._visits(map(proposals.from_json, stored)):
            self._worklist.visits.append(visit)
            if not self.is_fhir:
                check_size(len(self._worklist.visits))
        yield _content(self._worklist, self._out, self._note)


def export(worklist: Worklist, out: StrPath, note: Callable[[str], None] = lambda _: None) -> None:
    """Write a .csv, .tsv, .xlsx or .ndjson file that only its owner can read."""
    content = _content(worklist, Path(out), note)
    with atomic_write(out, private=True) as file:
        file.write(content)


def _content(worklist: Worklist, out: Path, note: Callable[[str], None]) -> bytes:
    suffix = out.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return to_csv(worklist, "\t" if suffix == ".tsv" else None)
    if suffix == WORKLIST:
        content = to_xlsx(worklist)
        _spare_decisions(out, worklist.code_set)  # it may have been saved during a long job
        return content
    if suffix != FHIR:
        raise UsageError(f"Cannot tell a format from {out.name}. End it in .csv, .xlsx or .ndjson.")
    content, filing = to_ndjson(worklist), worklist.filing.for_fhir(worklist.columns)
    keys = filing.patient_column, filing.encounter_column, filing.date_column
    said = zip(("patient", "encounter", "date"), keys, strict=True)
    parts = (f"the {part} from {key!r}" if key else f"no {part}" for part, key in said)
    note(f"Conditions have {', '.join(parts)}.")
    _list_uncoded(worklist, filing, out.with_name(f"{out.name}.uncoded.csv"), note)
    return content


def _list_uncoded(
    worklist: Worklist, filing: Filing, path: Path, note: Callable[[str], None]
) -> None:
    """A file of Conditions has no place for a visit without one."""
    keys = dict.fromkeys(filter(None, [worklist.columns.id, *filing.keys]))
    columns = Columns({key: key for key in keys if key not in worklist.columns.note})
    lines = [
        csv_line(
            [number, visit.problem or "Every code was rejected."],
            own=[visit.cells.get(key, "") for key in columns.titles],
        )
        for number, visit in enumerate(worklist.visits, start=1)
        if not visit.standing or visit.result.more_findings
    ]
    if not lines:
        path.unlink(missing_ok=True)  # an earlier run's
        return
    with atomic_write(path, private=True) as file:
        file.writelines(
            [csv_header(columns, columns.free_names(["visit", "problem"]).values()), *lines]
        )
    note(f"Visits that lack codes: {len(lines):,}. They are listed in {path}.")


def _spare_decisions(out: Path, code_set: CodeSet) -> None:
    if not (out.suffix.lower() == WORKLIST and out.is_file() and out.stat().st_size):
        return
    try:
        visits = read_worklist(out, code_set, any_release=True).visits
        is_untouched = not any(visit.is_touched for visit in visits)
    except StealthError:  # such as one with a mistyped code, or with a password
        is_untouched = False
    if not is_untouched:
        raise StealthError(
            f"{out} may hold a coder's work, and is never overwritten. Choose another name."
        )
