"""Results that were made from envelopes, put back beside the rows that were encrypted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from stealth_model.answers.results import Result
from stealth_model.coding.filing import Filing
from stealth_model.coding.worklist import Line, Visit, Worklist
from stealth_model.data.reading import open_table
from stealth_model.data.sender_table import Cells, Columns, SenderTable
from stealth_model.data.sources import Source
from stealth_model.data.tables import TEXT_NAMES, Column, fold
from stealth_model.errors import StealthError

IDS_ALONE = Columns({"id": "id"}, id="id")


def by_id_alone(results: Iterable[Result]) -> Iterator[Visit]:
    return (Visit({"id": result.id or ""}, None, result) for result in results)


@dataclass(frozen=True)
class Register:
    """A table's rows, which are found by the ids that `encrypt` gave them."""

    name: str
    columns: Columns
    rows: list[tuple[str | None, Cells]] = field(repr=False)
    """Each one's note, and its cells."""

    @classmethod
    def without_notes(
        cls, source: Source, id_column: str | None, filing: Filing, is_fhir: bool
    ) -> "Register":
        """Only the id, the patient, the encounter and the date are kept."""
        with open_table(source, wanted=id_column or filing.patient_column, notes=True) as table:
            id = table.find("id") if id_column is None else table.require(id_column)
            notes = tuple(key for key in table.columns if fold(key) in TEXT_NAMES)
            whole = Columns({key: key for key in table.columns}, notes)
            if not (table.sure_of_header or filing.found_in(whole).keys):
                whole = Columns({})  # they may be a first row's private cells, so none is offered
            find = filing.for_fhir if is_fhir else filing.found_in
            kept = {key: key for key in (id, *find(whole).keys) if key}
            rows = [{key: cells.get(key, "") for key in kept} for cells in table.rows]
        register = cls(table.name, Columns(kept, id=id), [(None, cells) for cells in rows])
        register._by_id()  # so that a fault is found before any work
        if is_fhir:
            filing.check(register.columns, rows)
        return register

    @classmethod
    def with_notes(cls, source: Source, column: Column, id_column: str | None) -> "Register":
        table = SenderTable.read(source, column, id_column)
        return cls(str(source), table.columns, list(table.rows))

    def visits(self, results: Iterable[Result]) -> Iterator[Visit]:
        """A result whose envelope did not open has no id, and so no row."""
        rows, count = self._by_id(), 0
        for count, result in enumerate(results, start=1):
            if result.id not in rows and not result.error:
                raise StealthError(
                    f"No row of {self.name} has the id of visit {count:,}. "
                    "Give the table and the `id_column` that were encrypted."
                )
            note, cells = rows.get(result.id or "", (None, {}))
            yield Visit(cells, note, result if note is None else self._quoting(result, note, count))
        if not self.columns.id and count != len(self.rows):
            raise StealthError(
                f"{self.name} has no ids, and {len(self.rows):,} rows for {count:,} visits. "
                "Give the table as it was encrypted, or name its `id_column`."
            )

    def added_to(self, worklist: Worklist) -> Worklist:
        """The worklist with these rows as its cells, and with its decisions kept."""
        if worklist.columns.note:
            raise StealthError("The worklist has its notes already. Leave out `visits`.")
        visits = list(self.visits(visit.result for visit in worklist.visits))
        for visit, decided in zip(visits, worklist.visits, strict=True):
            quoted = {line.code: line for line in visit.lines}
            visit.cells, visit.is_passed = decided.cells | visit.cells, decided.is_passed
            visit.lines = [_with_words(line, quoted) for line in decided.lines]
        titles = self.columns.titles | {
            key: title
            for key, title in worklist.columns.titles.items()
            if key not in self.columns.titles
        }
        return replace(worklist, columns=replace(self.columns, titles=titles), visits=visits)

    def _by_id(self) -> dict[str, tuple[str | None, Cells]]:
        rows: dict[str, tuple[str | None, Cells]] = {}
        for number, (note, cells) in enumerate(self.rows, start=1):
            id = cells.get(self.columns.id) or f"row-{number}" if self.columns.id else str(number)
            if rows.setdefault(id, (note, cells)) != (note, cells):
                raise StealthError(
                    f"Row {number:,} of {self.name} repeats an id, so its codes could go to "
                    "another visit. Encrypt it with an `id_column` that has no repeats."
                )
        return rows

    def _quoting(self, result: Result, note: str, number: int) -> Result:
        """Evidence never starts or ends with a space, or inside a character."""
        result = result.quoting(note)
        for place in filter(None, (code.evidence for code in result.codes or ())):
            if len((place.words or "").strip().encode()) != place.end - place.start:
                raise StealthError(
                    f"The note of visit {number:,} in {self.name} is not the one that was coded. "
                    "Give the table and each `column` as they were encrypted."
                )
        return result


def _with_words(line: Line, quoted: dict[str | None, Line]) -> Line:
    if line.proposed is None:
        return line
    own = quoted[line.proposed.code]
    return replace(line, proposed=own.proposed, words=line.words or own.words)
