"""Whose each envelope is."""

from stealth_model.data.reading import open_table
from stealth_model.data.sources import Source
from stealth_model.errors import StealthError
from stealth_model.vault.entries import subject_name


def read_subjects(
    source: Source, *, column: str = "subject", id_column: str | None = None
) -> dict[str, str]:
    """Subjects by row id, from a table such as the one that was encrypted."""
    subjects: dict[str, str] = {}
    with open_table(source, wanted=column) as table:
        for number, record in enumerate(table.records(column, id_column), start=1):
            if not record.text.strip():
                continue
            name = subject_name(record.text)
            if subjects.setdefault(record.id, name) != name:
                raise StealthError(
                    f"Row {number} of {table.name} gives a second subject to one id. "
                    "Give each row an id of its own."
                )
    return subjects
