"""Build the table of known names: python -m scripts.models.findings.terms $DATA/train OUT

They are the terms of the Alphabetic Index and of the code list, and those of `wording/terms.txt`.
A name that two terms would give different codes is left to the search.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product, takewhile
from pathlib import Path

from scripts.models.findings.glossary import entries
from stealth_model.coding.code_set import CATEGORY_LENGTH, CodeSet
from stealth_model.coding.wording import bag_of, words_of
from stealth_model.findings.letters import spelling_of
from stealth_model.findings.terms import SETTLED, Terms

LONGEST_NAME, VAGUE = 6, "."
_NOT_A_NAME = re.compile(r"(?i)\b(other|specified|NEC|elsewhere|see|or|note)\b")
_IN_CONTEXT = re.compile(r"(?i)\b(classified elsewhere|in other diseases)\b")


def listed(code_set: CodeSet) -> Iterator[tuple[str, str]]:
    """A heading is named only if it says no more than one of its codes does."""
    for stem in code_set.stems.values():
        for text in stem.description, *stem.terms:
            if not _IN_CONTEXT.search(stem.description) and (not stem.children or "." in stem.code):
                yield re.sub(r"\(.*?\)|\[.*?\]", " ", text), stem.code


def indexed(train: Path) -> Iterator[tuple[str, str]]:
    """Commas part a step's spellings, which begin alike, and qualifiers of the name."""
    for row in map(json.loads, (train / "icd10cm_index.jsonl").read_text().splitlines()):
        path = [step.removesuffix(", traumatic").split(", ") for step in row["path"]]
        steps = []
        for first, *others in path:
            alike = [part for part in others if part[:3].lower() == first[:3].lower()]
            rest = " ".join(part for part in others if part not in alike)
            steps.append([f"{spelling} {rest}" for spelling in (first, *alike)])
        if len(path) <= LONGEST_NAME and "|" not in row["label"]:
            yield from ((" ".join(parts), row["label"].rstrip(".-")) for parts in product(*steps))


def _heading(codes: set[str]) -> str:
    """The letters that they all begin with."""
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*codes, strict=False))
    return "".join(letters[0] for letters in alike)


def main(train: Path, out: Path) -> None:
    code_set, codes, words = CodeSet.load(), {}, set()
    sources: list[tuple[Iterable[tuple[str, str]], int]]
    sources = [(listed(code_set), 0), (indexed(train), 0), (entries("terms").items(), SETTLED)]
    for source, flag in sources:  # the later wins
        found = defaultdict(set)
        for name, code in source:
            bag, is_known = bag_of(name), code == VAGUE or code_set.stem(code) is not None
            if is_known and 0 < len(bag) <= LONGEST_NAME and not _NOT_A_NAME.search(name):
                found[bag].add(code.replace(".", ""))
                words.update(words_of(name))
        for bag, own in found.items():
            longest = max(own, key=len)
            shared = longest if all(map(longest.startswith, own)) else _heading(own)
            if own == {""} or (len(shared) >= CATEGORY_LENGTH and shared[0] not in "VWXY"):
                codes[bag] = spelling_of(shared) + flag
            if flag and len(own) > 1:
                raise ValueError(f"The name {bag} has the codes {own}.")
    Terms.save(out, codes, words)
    print(f"{len(codes):,} names of {len(words):,} words")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
