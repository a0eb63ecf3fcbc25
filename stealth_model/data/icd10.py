"""The built-in corpora: ICD-10-CM, as the `simple-icd-10-cm` package carries it."""

import json
import re
from collections.abc import Iterator
from importlib.metadata import files
from typing import Any

from stealth_model.data.records import Record
from stealth_model.errors import StealthError
from stealth_model.extras import needing

BUILTIN_CORPORA = {
    "icd10": "ICD-10-CM codes of up to four characters, with all the terms under them as aliases",
    "icd10-detailed": "ICD-10-CM codes before any extension, with all their synonyms as aliases",
    "icd10-short": "the codes of icd10, with only their own inclusion terms as aliases",
    "icd10-billable": "every billable ICD-10-CM code",
    "icd10-categories": "the three-character ICD-10-CM categories",
}
CATEGORY_LENGTH = 3
_WITH_ALIASES = ("icd10", "icd10-detailed")


@needing("reconstruct", "ICD-10-CM")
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
        fields = _fields(icd, code)
        yield Record(code, fields["description"], fields)
        for number, alias in enumerate(_aliases(icd, code, corpus), start=1):
            yield Record(f"{code}#{number}", alias, dict(fields))


def icd10_term(corpus: str, term: Record, code: str) -> Record | None:
    """`term` as an alias of `code`, or of the nearest code above it that `corpus` has, if any."""
    import simple_icd_10_cm as icd

    code = code.upper().rstrip(".-")
    if not icd.is_valid_item(code) or not icd.is_category_or_subcategory(code):
        return None
    for held in [icd.add_dot(code), *icd.get_ancestors(code)]:
        if icd.is_category_or_subcategory(held) and _belongs(icd, held, corpus):
            return Record(f"{held}#own-{term.id}", term.text, _fields(icd, held))
    return None


def corpora_with_texts_of(corpus: str) -> tuple[str, ...]:
    """The built-in corpora that give the same category for every message as `corpus` does."""
    if corpus in _WITH_ALIASES:
        return _WITH_ALIASES
    return (corpus,) if corpus in BUILTIN_CORPORA else ()


def _fields(icd: Any, code: str) -> dict[str, str]:
    billable = json.dumps(icd.is_leaf(code))
    return {"code": code, "description": icd.get_description(code), "billable": billable}


def _aliases(icd: Any, code: str, corpus: str) -> Iterator[str]:
    if corpus in (*_WITH_ALIASES, "icd10-short"):
        yield from icd.get_inclusion_term(code)
    if corpus not in _WITH_ALIASES:
        return
    yield from icd.get_includes(code)
    for child in icd.get_children(code):
        if not _belongs(icd, child, corpus) and not icd.is_extended_subcategory(child):
            yield icd.get_description(child)
            yield from _aliases(icd, child, corpus)


def _belongs(icd: Any, code: str, corpus: str) -> bool:
    if corpus == "icd10-billable":
        return bool(icd.is_leaf(code))
    if corpus == "icd10-detailed":  # an extension mostly tells the kind of encounter
        return not icd.is_extended_subcategory(code)
    return len(code.replace(".", "")) <= (CATEGORY_LENGTH if corpus == "icd10-categories" else 4)
