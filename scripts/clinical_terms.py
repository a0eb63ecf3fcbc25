"""Write the terms that `clinical` learns from: python scripts/clinical_terms.py $DATA/train OUT

Each row has a `text`, a `label` and the `source` term that it was made from. The label is an
ICD-10-CM code of up to four characters, or `none` for a text that is no diagnosis. A text with
several meanings has a row for each.
"""

import json
import random
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import open_text
from clinical_wording import Rewording
from sklearn.feature_extraction.text import TfidfVectorizer

from stealth_model.data import load_records
from stealth_model.training.splits import passages

NONE = "none"
OFF_TOPIC = {"banking77": 500, "mmlu": 1200, "unfair_tos": 200, "wikitext2": 1200}
# People write short terms, and most of the Index is long subterms. So words -> copies.
COPIES = {1: 3, 2: 3, 3: 2, 4: 1, 5: 1}
LONG_WORDS, LONG_KEPT = 8, 0.4
SURE_MEANING, NO_DIAGNOSIS = 0.8, 0.5  # cosines of character 3-grams to the nearest term

_FILLER = r"\b(NOS|NEC|not elsewhere classified|(site |organism )?unspecified(?! degree))\b"
_SMALL_WORDS = {"of", "the", "in", "s", "to", "due", "a"}


class Term(NamedTuple):
    text: str
    label: str
    wordings: tuple[str, ...] = ()
    """Other spellings that the source itself gives."""


def index_terms(train: Path, rng: random.Random) -> Iterator[Term]:
    for line in (train / "icd10cm_index.jsonl").read_text().splitlines():
        row = json.loads(line)
        wordings = (_from_path(row["path"], rng) for _ in range(3))
        yield Term(row["text"], row["label"], tuple(wordings))


def _from_path(path: list[str], rng: random.Random) -> str:
    """A main term's commas part its spellings. A subterm's may also add a qualifier."""
    head, *subterms = (step.split(", ") for step in path)
    chosen = [rng.choice(head) if head[0] == "Malignant neoplasm" else _spelling(head, rng)[0]]
    chosen += [" ".join(_spelling(parts, rng)) for parts in subterms]
    if rng.random() < 0.4 and not re.search(r"\b(with|without|due|in|by)\b", " ".join(chosen[1:])):
        chosen.reverse()
    return _tidy(" ".join(chosen))


def _spelling(parts: list[str], rng: random.Random) -> list[str]:
    """One of the parts that begin alike, and then all the others."""
    alike = [part for part in parts if part[:3].lower() == parts[0][:3].lower()]
    return [rng.choice(alike), *(part for part in parts if part not in alike)]


def code_list_terms(rng: random.Random) -> Iterator[Term]:
    """The code list's terms without its conventions: (optional words), [synonyms] and NOS."""

    def optional(found: re.Match[str]) -> str:
        return found[1] if rng.random() < 0.3 else ""

    for row in load_records("icd10-detailed"):
        code = row.fields["code"]
        if re.search(r"\b(right|left|bilateral)\b", row.text) and rng.random() > 0.1:
            continue
        if code[0] in "VWXY" and len(code) > 5:
            continue
        text = re.sub(r"\[.*?\]", "", row.text)
        wordings = (_tidy(re.sub(r"\((.*?)\)", optional, text)) for _ in range(3))
        yield Term(_tidy(re.sub(r"\(.*?\)", "", text)), code, tuple(wordings))
        if len(row.text.split()) <= LONG_WORDS:
            yield Term(row.text, code)
        if synonym := re.fullmatch(r"[^\[]*\[([^\]]{3,})\](, unspecified| NOS)?", row.text):
            yield Term(_tidy(synonym[1]), code)


def wordnet_terms(known: dict[frozenset[str], set[str]]) -> Iterator[Term]:
    """The other names of each illness that has a name with a code."""
    for names in open_text.wordnet_illnesses():
        codes = {code for name in names for code in known.get(_bag(name), ())}
        if len({code[:3] for code in codes}) == 1:
            yield from (Term(name, max(codes)) for name in names if _bag(name) not in known)


def abbreviation_terms(meanings: list[tuple[str, str]], terms: list[Term]) -> Iterator[Term]:
    """An abbreviation takes the code of the term that its meaning nearly spells, or else none."""
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    known = grams.fit_transform(term.text for term in terms)
    for short, meaning in meanings:
        cosines = (known @ grams.transform([meaning]).T).toarray()[:, 0]
        if cosines.max() >= SURE_MEANING:
            yield Term(short, terms[cosines.argmax()].label)
        elif cosines.max() < NO_DIAGNOSIS:
            yield Term(short, NONE)


def off_topic(train: Path, rng: random.Random) -> Iterator[Term]:
    for name, count in OFF_TOPIC.items():
        rows = list(load_records(train / f"{name}.jsonl"))
        for row in rng.sample(rows, count):
            pieces = list(passages(row.text.replace("<unk>", ""), rng.choice((16, 24, 40, 80))))
            yield Term(rng.choice(pieces), NONE)


def with_copies(term: Term, reword: Rewording, rng: random.Random) -> Iterable[str]:
    words = len(term.text.split())
    if words > LONG_WORDS and rng.random() > LONG_KEPT:
        return []
    copies = list(term.wordings[: COPIES.get(words, 0)])
    copies += [reword(rng.choice([term.text, *copies]), rng) for _ in range(COPIES.get(words, 0))]
    new = {_bag(copy): copy for copy in copies if _bag(copy) != _bag(term.text)}
    return [term.text, *new.values()]


def main(train: Path, out: Path) -> None:
    rng = random.Random(0)
    terms = [*code_list_terms(rng), *index_terms(train, rng)]
    known = _codes_by_words(terms)
    terms += wordnet_terms(known)
    rows = load_records(train / "medical_abbreviations.jsonl")
    meanings = [(row.text, row.fields["meaning"]) for row in rows]
    reword = Rewording((meaning, short) for short, meaning in meanings if len(short) > 2)
    abbreviations = list(abbreviation_terms(meanings, terms))
    known = _codes_by_words(terms + abbreviations)

    written: dict[tuple[str, str], str] = {}
    for term in [*terms, *abbreviations, *off_topic(train, rng)]:
        for text in with_copies(term, reword, rng) if term.label != NONE else [term.text]:
            # A copy that spells another term would contradict it.
            if text.strip() and (text == term.text or _bag(text) not in known):
                written.setdefault((text.lower(), term.label[:5]), term.text)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w") as file:
        for (text, label), source in written.items():
            file.write(json.dumps({"text": text, "label": label, "source": source}) + "\n")
    print(f"{len(written):,} rows from {len(terms):,} terms", file=sys.stderr)


def _codes_by_words(terms: Iterable[Term]) -> dict[frozenset[str], set[str]]:
    codes = defaultdict(set)
    for term in terms:
        codes[_bag(term.text)].add(term.label)
    return dict(codes)


def _bag(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.lower())) - _SMALL_WORDS


def _tidy(text: str) -> str:
    return re.sub(r"\s+", " ", re.sub(_FILLER, "", text, flags=re.I)).replace(" ,", ",").strip(" ,")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
