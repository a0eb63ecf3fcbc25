"""Corpora and message files: the user's own, the built-in ICD-10-CM ones, and hub data sets."""

from stealth_model.data.corpora import load_records
from stealth_model.data.icd10 import BUILTIN_CORPORA, icd10_release
from stealth_model.data.reading import column_names, read_records
from stealth_model.data.records import Record
from stealth_model.data.registry import DATA_SETS, DataSet
from stealth_model.data.spreadsheets import spreadsheet_safe

__all__ = [
    "BUILTIN_CORPORA",
    "DATA_SETS",
    "DataSet",
    "Record",
    "column_names",
    "icd10_release",
    "load_records",
    "read_records",
    "spreadsheet_safe",
]
