"""Where a visit belongs in the record system: its patient, its encounter and its date."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from stealth_model.data.sender_table import Cells, Columns
from stealth_model.data.tables import fold
from stealth_model.errors import StealthError, UsageError

DateOrder = Literal["dmy", "mdy"]

# A column called just "patient" may hold names, and one called "visit" the kind of visit.
_USUAL_NAMES = {
    "patient_column": {"mrn", "patientid"},
    "encounter_column": {"encounterid", "visitid", "csn"},
    "date_column": {"date", "visitdate", "encounterdate", "servicedate", "dateofservice", "dos"},
}
_RESOURCE_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_URI = re.compile(r"[a-z][a-z0-9+.-]*:\S+")
_TIME = re.compile(r"(T|,? +)\d\d?:\d\d.*")
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERED_DATES: dict[DateOrder | None, tuple[str, ...]] = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    None: ("%d %m %Y", "%d %m %y", "%m %d %Y", "%m %d %y", "%y %m %d"),
}


class Place(NamedTuple):
    patient: str
    encounter: str
    day: date | None


@dataclass(frozen=True)
class Filing:
    """A column that is None is sought by its usual names, and one that is "" is left out."""

    patient_column: str | None = None
    encounter_column: str | None = None
    date_column: str | None = None
    date_order: DateOrder | None = None
    """Settles a date such as 01/02/2026."""
    patient_system: str | None = None
    """The URI that the record system files the patients' identifiers under."""
    encounter_system: str | None = None
    resource_ids: bool = False
    """Whether the cells hold the FHIR server's own ids, and not identifiers such as an MRN."""

    def __post_init__(self) -> None:
        if self.date_order not in (None, "dmy", "mdy"):
            raise UsageError("`date_order` is unknown. Choose dmy or mdy.")
        for name in "patient_system", "encounter_system":
            if (system := getattr(self, name)) and not _URI.fullmatch(system):
                raise UsageError(f"`{name}` is not a URI. Give one such as urn:oid:1.2.3.")
            if system and self.resource_ids:
                raise UsageError(f"A resource's id has no system. Drop `{name}` or `resource_ids`.")

    @property
    def keys(self) -> list[str]:
        return list(filter(None, (getattr(self, name) for name in _USUAL_NAMES)))

    def found_in(self, columns: Columns) -> "Filing":
        """With each column as the table spells it, or else the only one with a usual name."""
        found: dict[str, Any] = {}
        for name, usual in _USUAL_NAMES.items():
            if (asked := getattr(self, name)) is None:
                keys = [key for key in columns.titles if re.sub(r"[\W_]", "", fold(key)) in usual]
                keys = [key for key in keys if key not in columns.note]
                found[name] = keys[0] if len(keys) == 1 else None
                continue
            if not asked:
                continue
            keys = [key for key in columns.titles if fold(key) == fold(asked)]
            if asked not in keys and len(keys) != 1:
                raise StealthError(f"`{name}` names no column of the table. {_choices(columns)}")
            found[name] = asked if asked in keys else keys[0]
            if found[name] in columns.note:
                raise UsageError(f"`{name}` names the note's own column. {_choices(columns)}")
        return replace(self, **found)

    def for_fhir(self, columns: Columns) -> "Filing":
        if not (found := self.found_in(columns)).patient_column:
            raise StealthError(
                "FHIR needs each visit's patient. Name that column with `patient_column`. "
                + _choices(columns)
            )
        return found

    def check(self, columns: Columns, rows: Iterable[Cells]) -> None:
        """Raise whatever would stop these rows from being written as FHIR."""
        found = self.for_fhir(columns)
        for number, cells in enumerate(rows, start=1):
            found.place(cells, number)

    def place(self, cells: Cells, number: int) -> Place:
        """`number` is the visit's, for an error, which never shows a cell."""

        def refusal(column: str | None, cause: str) -> StealthError:
            return StealthError(f"The {column!r} of visit {number:,} {cause}")

        patient, encounter, written = (
            cells.get(getattr(self, name), "").strip() for name in _USUAL_NAMES
        )
        if not patient:
            raise refusal(self.patient_column, "is empty, and FHIR needs a patient. Fill it in.")
        for column, cell in (self.patient_column, patient), (self.encounter_column, encounter):
            if cell and self.resource_ids and not _RESOURCE_ID.fullmatch(cell):
                raise refusal(column, "is no FHIR id. Correct it, or leave out `resource_ids`.")
            if re.fullmatch(r"\d[.,]\d+E\+\d+|\d+[.,]0", cell):
                raise refusal(column, "was changed into a number. Export it again, as text.")
        days = _readings(written, self.date_order) if written else {None}
        if len(days) > 1:
            raise refusal(
                self.date_column,
                'could start with its day or its month. Give `date_order="dmy"` or '
                '`date_order="mdy"`.',
            )
        if not days:
            order = " in the order of `date_order`" if self.date_order else ""
            raise refusal(self.date_column, f"is no date{order}. Write it as 2026-01-31.")
        return Place(patient, encounter, days.pop())


def _readings(written: str, order: DateOrder | None) -> set[date | None]:
    """Every day that a cell may mean. Its time is dropped, since FHIR would demand a time zone."""
    words = " ".join(re.findall(r"\w+", _TIME.sub("", written)))
    words = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", words)
    days: set[date | None] = set()
    for pattern in (*_PLAIN_DATES, *_ORDERED_DATES[order]):
        with suppress(ValueError):
            days.add(datetime.strptime(words, pattern).date())
    return days


def _choices(columns: Columns) -> str:
    others = [repr(key[:40]) for key in columns.titles if key not in columns.note]
    return f"Choose from {', '.join(others[:20])}." if others else "The table must have one."
