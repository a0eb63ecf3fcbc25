"""Corpora and message files: the user's own, the built-in ones, and hub data sets."""

from stealth_model.data.builtin import builtin_corpora
from stealth_model.data.corpora import load_records
from stealth_model.data.reading import column_names, read_records
from stealth_model.data.records import Record
from stealth_model.data.registry import DATA_SETS, DataSet
from stealth_model.data.spreadsheets import spreadsheet_safe

BUILTIN_CORPORA: dict[str, str]

__all__ = [
    "BUILTIN_CORPORA",
    "DATA_SETS",
    "DataSet",
    "Record",
    "column_names",
    "load_records",
    "read_records",
    "spreadsheet_safe",
]


def __getattr__(name: str) -> dict[str, str]:
    """The provider of the built-in corpora imports this package, so they load on first use."""
    if name == "BUILTIN_CORPORA":
        return builtin_corpora()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
