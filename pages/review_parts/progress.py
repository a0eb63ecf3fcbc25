"""A review under way: its worklist, where the coder is, and the coding that is still to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from pages.common import engine
from pages.common.jobs import Job, Report
from stealth_model.answers.results import Result
from stealth_model.coding.worklist import Visit, Worklist
from stealth_model.crypto import Key, encrypt_records
from stealth_model.data import Record
from stealth_model.data.sender_table import Cells

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor

_AT_ONCE = 2  # the coder can start as soon as these are coded


@dataclass
class Review:
    worklist: Worklist
    total: int
    """The worklist has fewer visits than this until `coding` is done."""
    coding: Job[None] | None = None
    place: int = 0
    replacing: int | None = None
    """The line of this visit for which the code list is being searched."""
    is_saved: bool = True

    @property
    def visit(self) -> Visit:
        return self.worklist.visits[self.place]

    @property
    def open_places(self) -> list[int]:
        return [place for place, visit in enumerate(self.worklist.visits) if not visit.is_decided]

    @property
    def finished(self) -> int:
        return len(self.worklist.visits) - len(self.open_places)

    def go(self, place: int) -> None:
        self.place, self.replacing = place, None

    def finish(self, place: int) -> None:
        """Accept what is undecided in that visit, and go to the next that is open."""
        visit = self.worklist.visits[place]
        self.is_saved &= visit.is_decided
        visit.is_passed = not visit.lines
        for index, line in enumerate(visit.lines):
            if line.decision is None:
                visit.accept(index)
        places = self.open_places
        self.go(next((later for later in places if later > place), places[0] if places else place))


def start(
    worklist: Worklist, rows: Sequence[tuple[str, Cells]], reconstructor: "Reconstructor"
) -> Review:
    work = partial(_code_all, worklist, rows, reconstructor)
    return Review(worklist, len(rows), Job("Coding the visits", work))


def resume(worklist: Worklist) -> Review:
    worklist.filing = worklist.filing.found_in(worklist.columns)  # as the FHIR file would
    review = Review(worklist, len(worklist.visits))
    review.go(next(iter(review.open_places), 0))
    return review


def coder() -> "Reconstructor | None":
    """What gives codes here. An index of the server's own, or an unfinished one, gives none."""
    model = engine.started().default_model
    if engine.is_unfinished(index := engine.index(model)):
        return None
    reconstructor = engine.reconstructor(index, engine.encoder(model))
    return reconstructor if reconstructor.code_set else None


def coded(notes: Sequence[str], reconstructor: "Reconstructor", first: int = 1) -> list[Result]:
    """By way of envelopes, as everywhere else. Nothing keeps them, so the key is thrown away."""
    key, rows = Key.generate(), (Record(str(n), note) for n, note in enumerate(notes, first))
    envelopes = encrypt_records(rows, key)
    results = reconstructor.reconstruct(envelopes, key, findings=True, evidence=True)
    return [
        result if result.error else result.quoting(note)
        for result, note in zip(results, notes, strict=True)
    ]


def _code_all(
    worklist: Worklist,
    rows: Sequence[tuple[str, Cells]],
    reconstructor: "Reconstructor",
    report: Report,
) -> None:
    for done in range(0, len(rows), _AT_ONCE):
        report(f"Coding the visits: {done:,} of {len(rows):,}", done / len(rows))
        some = rows[done : done + _AT_ONCE]
        try:
            results = coded([note for note, _ in some], reconstructor, done + 1)
        except Exception as error:  # or the decisions made so far could never be downloaded
            cause = f"Coding failed with {type(error).__name__}. Add this visit's codes by hand."
            results = [Result(None, "error", error=cause)] * len(some)
        for (note, cells), result in zip(some, results, strict=True):
            worklist.visits.append(Visit(cells, note, result))
