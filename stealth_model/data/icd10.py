"""The built-in corpora: ICD-10-CM, as the `simple-icd-10-cm` package carries it."""

import re
from collections.abc import Iterator
from importlib.metadata import files
from typing import Any

from stealth_model.data.records import Record
from stealth_model.errors import StealthError

BUILTIN_CORPORA = {
    "icd10": "ICD-10-CM codes of up to four characters, with their inclusion terms as aliases",
    "icd10-detailed": "ICD-10-CM codes before any extension, with all their synonyms as aliases",
    "icd10-billable": "every billable ICD-10-CM code",
    "icd10-categories": "the three-character ICD-10-CM categories",
}


def icd10_release() -> str:
    """The month and year of the installed release, such as "April 2026"."""
    for file in files("simple-icd-10-cm") or ():
        if found := re.fullmatch(r"code-list-(\w+)-(\d{4})\.txt", file.name):
            return " ".join(found.groups())
    raise StealthError("The ICD-10-CM data is missing. Reinstall simple-icd-10-cm.")


def icd10_records(corpus: str) -> Iterator[Record]:
    """A code's row has the code as its id. Its aliases have `CODE#1`, `CODE#2` and so on."""
    import simple_icd_10_cm as icd  # parses 10 MB of XML

    for code in dict.fromkeys(icd.get_all_codes()):  # a block of one category repeats its code
        if not icd.is_category_or_subcategory(code) or not _belongs(icd, code, corpus):
            continue
        description = icd.get_description(code)
        fields = {"code": code, "description": description}
        yield Record(code, description, fields)
        for number, alias in enumerate(_aliases(icd, code, corpus), start=1):
            yield Record(f"{code}#{number}", alias, dict(fields))


def _aliases(icd: Any, code: str, corpus: str) -> list[str]:
    if corpus == "icd10-detailed":
        return [*icd.get_inclusion_term(code), *icd.get_includes(code)]
    return icd.get_inclusion_term(code) if corpus == "icd10" else []


def _belongs(icd: Any, code: str, corpus: str) -> bool:
    if corpus == "icd10-billable":
        return bool(icd.is_leaf(code))
    if corpus == "icd10-detailed":  # an extension mostly tells the kind of encounter
        return not icd.is_extended_subcategory(code)
    return len(code.replace(".", "")) <= (4 if corpus == "icd10" else 3)
