"""Searching the code list, by the start of a code or by words in any order."""

import heapq
import re
from functools import cache
from typing import NamedTuple

from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.wording import meaning_of, words_of
from stealth_model.coding.worklist import is_code

_STOP_IN_CODE = re.compile(r"(?i)\b([a-z]\d\w)\.")
_OPTIONAL = re.compile(r"(?i)\(.*?\)|\[.*?\]|unspecified")


class _Row(NamedTuple):
    code: str
    own: str
    """Its code and its description's words, each beside its meaning."""
    names: str
    """The same, and the other names that the list gives it."""
    detail: int
    """How many words it asserts."""


def search(code_set: CodeSet, query: str, most: int) -> list[str]:
    """Billable codes that have every word, with those that assert the least besides first."""
    words = filter(meaning_of, words_of(_STOP_IN_CODE.sub(r"\1", query)))
    if not (needles := {(f" {word}", f" {meaning_of(word)} ") for word in words}):
        return []
    rows, in_order = _rows(code_set), is_code(query)
    for start, meaning in needles:
        rows = [row for row in rows if start in row.names or meaning in row.names]

    def rank(row: _Row) -> tuple[int, int, str]:
        elsewhere = sum(
            start not in row.own and meaning not in row.own for start, meaning in needles
        )
        return elsewhere, 0 if in_order else row.detail, row.code

    return [row.code for row in heapq.nsmallest(most, rows, rank)]


def neighbours(code_set: CodeSet, code: str) -> list[str]:
    """The codes that differ from this one only in their last detail, or in their encounter."""
    if (stem := code_set.stem(code)) is None:
        return []
    letter = code[-1] if code in stem.extended() else "A"
    near = [
        other
        for leaf in (stem if stem.children else stem.parent or stem).leaves()
        for other in [one for one in leaf.extended() if one[-1] == letter] or [leaf.code]
    ]
    return list(filter(code_set.is_billable, dict.fromkeys([*near, *stem.extended()])))


@cache
def _rows(code_set: CodeSet) -> list[_Row]:
    meaning = cache(meaning_of)

    @cache
    def indexed(text: str) -> str:
        return "".join(f" {word} {meaning(word)} " for word in words_of(text))

    rows = []
    for stem in (stem for stem in code_set.stems.values() if not stem.children):
        terms = "".join(indexed(t) for one in stem.lineage() for t in (*one.terms, *one.includes))
        detail = len(words_of(_OPTIONAL.sub("", stem.description)))
        for code in filter(code_set.is_billable, stem.extended() or [stem.code]):
            letter = code[-1] if stem.extensions else ""
            own = f" {code.lower().replace('.', '')} {indexed(stem.description)}"
            own += indexed(stem.extensions.get(letter, ""))
            # Most visits are a first encounter, so the later ones wait behind a dozen words.
            rows.append(_Row(code, own, own + terms, detail + 12 * (letter > "A")))
    return rows
