"""The built-in corpora: ICD-10-CM, cut at several depths."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stealth_model._io import StrPath, digest
from stealth_model.coding.code_set import CATEGORY_LENGTH, CodeSet, Stem, dotted
from stealth_model.coding.corrections import corrections
from stealth_model.coding.worklist_reading import is_worklist, read_worklist
from stealth_model.data import Record, load_records
from stealth_model.data.options import TableSource
from stealth_model.data.records import text_identity
from stealth_model.errors import StealthError

CORPORA = {
    "icd10": "ICD-10-CM codes of up to four characters, with all the terms under them as aliases",
    "icd10-detailed": "ICD-10-CM codes before any extension, with all their synonyms as aliases",
    "icd10-short": "the codes of icd10, with only their own inclusion terms as aliases",
    "icd10-billable": "every billable ICD-10-CM code",
    "icd10-categories": "the three-character ICD-10-CM categories",
}
OWN = "#own-"
"""In the id of a clinic's own term, before its whole code."""
_WITH_ALIASES = ("icd10", "icd10-detailed")
_REVISION = "r3"  # of the rows that `records` makes


def corpus(name: str, code_set: StrPath | None = None) -> "Icd10":
    return Icd10(name, CodeSet.load(code_set))


@dataclass(frozen=True)
class Icd10:
    """What `data.builtin.Builtin` asks for."""

    name: str
    code_set: CodeSet
    model = "clinical"
    column = "code"
    category_length = CATEGORY_LENGTH

    @property
    def release(self) -> str:
        return self.code_set.release

    @property
    def edition(self) -> str:
        own = "" if self.code_set is CodeSet.load() else f"-{self.code_set.fingerprint[:8]}"
        return f"{self.name}-{self.release.lower().replace(' ', '-')}{own}-{_REVISION}"

    @property
    def alike(self) -> tuple[str, ...]:
        return _WITH_ALIASES if self.name in _WITH_ALIASES else (self.name,)

    def records(self) -> Iterator[Record]:
        """A code's row has the code as its id. Its aliases have `CODE#1`, `CODE#2` and so on."""
        for code in filter(self._holds, self.code_set):
            fields = self._fields(code)
            yield Record(code, fields["description"], fields)
            aliases = self._aliases(stem) if (stem := self.code_set.stems.get(code)) else ()
            for number, alias in enumerate(aliases, start=1):
                yield Record(f"{code}#{number}", alias, dict(fields))

    def alias(self, text: str, label: str) -> Record | None:
        """A code that is longer than the corpus's is cut to fit."""
        code = dotted(label.rstrip(".-"))
        stem = self.code_set.stem(code) if code in self.code_set else None
        for held in filter(self._holds, [code, *(s.code for s in stem.lineage())] if stem else ()):
            return Record(
                f"{held}{OWN}{code}-{digest(text_identity(text))[:8]}", text, self._fields(held)
            )
        return None

    def terms(self, source: StrPath) -> Iterator[Record]:
        if not (Path(source).is_file() and is_worklist(source)):
            return load_records(source)
        terms, left_out = corrections(read_worklist(source, self.code_set, any_release=True))
        unfit = f"Corrections that have no words, or depend on their note: {left_out:,}."
        if not terms:
            raise StealthError(
                f"{source} has no replaced or added code that makes a term. {unfit} "
                "Correct a code that has words under evidence, or leave out `terms`."
            )
        if isinstance(source, TableSource) and source.observer:
            source.observer.remark(f"Terms from the worklist {source}: {len(terms):,}. {unfit}")
        return iter(terms)

    def _fields(self, code: str) -> dict[str, str]:
        description, billable = self.code_set.description(code), self.code_set.is_billable(code)
        return {"code": code, "description": description or "", "billable": json.dumps(billable)}

    def _aliases(self, stem: Stem) -> Iterator[str]:
        if self.name in (*_WITH_ALIASES, "icd10-short"):
            yield from stem.terms
        if self.name in _WITH_ALIASES:
            yield from stem.includes
            for child in stem.children:
                if not self._holds(child.code):
                    yield child.description
                    yield from self._aliases(child)

    def _holds(self, code: str) -> bool:
        if self.name == "icd10-billable":
            return self.code_set.is_billable(code)
        if self.name == "icd10-detailed":  # an extension mostly tells the kind of encounter
            return code in self.code_set.stems
        return len(code) <= (CATEGORY_LENGTH if self.name == "icd10-categories" else len("A00.0"))
