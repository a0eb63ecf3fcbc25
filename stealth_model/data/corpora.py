"""Records by name."""

from collections.abc import Iterator

from stealth_model.data.icd10 import BUILTIN_CORPORA, icd10_records
from stealth_model.data.reading import read_records
from stealth_model.data.records import Record
from stealth_model.data.sources import Source


def load_records(source: Source, *, column: str | None = None) -> Iterator[Record]:
    if str(source) in BUILTIN_CORPORA:
        return icd10_records(str(source))
    return read_records(source, column=column)
