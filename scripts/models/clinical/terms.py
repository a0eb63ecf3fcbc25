"""Write what `clinical` learns from: python -m scripts.models.clinical.terms $DATA/train OUT

Each row has a `text`, a `label` and the `source` term that it was made from. The label is an
ICD-10-CM code of up to four characters, or `none` for a text that is no diagnosis. A text with
several meanings has a row for each.
"""

import json
import math
import random
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer

from scripts.models import open_text
from scripts.models.clinical.wording import Rewording, in_a_sentence
from stealth_model._io import write_text
from stealth_model.data import load_records
from stealth_model.training.splits import passages

NONE = "none"
OFF_TOPIC = {"banking77": 500, "mmlu": 900, "unfair_tos": 100, "wikitext2": 900}
# People write short terms, and most of the Index is long subterms. By a term's count of words:
COPIES = {1: 2, 2: 2, 3: 2, 4: 1}
KEPT = {7: 0.7, 8: 0.6, 9: 0.4, 10: 0.3}
LONGEST_KEPT = 0.15
MOST_EXTRA_COPIES = 10
ABBREVIATION_REPEATS = 5
SURE_MEANING, NO_DIAGNOSIS = 0.8, 0.5  # cosines of character 3-grams to the nearest term

_FILLER = r"\b(NOS|NEC|not elsewhere classified|(site |organism )?unspecified(?! degree))\b"
_SMALL_WORDS = {"of", "the", "in", "s", "to", "due", "a"}

Bag = frozenset[str]


class Term(NamedTuple):
    text: str
    label: str
    wordings: tuple[str, ...] = ()
    """Other spellings that the source itself gives."""
    whole: bool = True
    """False if `text` leaves out a qualifier, so that it may spell another diagnosis."""


def index_terms(train: Path, rng: random.Random) -> Iterator[Term]:
    for line in (train / "icd10cm_index.jsonl").read_text().splitlines():
        row = json.loads(line)
        path = [step for step in row["path"] if not step.startswith("Note:")]
        path[0] = path[0].removesuffix(", traumatic")  # which is what a bare fracture means
        wordings = tuple(_from_path(path, rng) for _ in range(3))
        head, *subterms = (_spelling(step, rng) for step in path)
        # The row's own text has no qualifiers, and makes a pathological fracture just a fracture.
        text = wordings[0] if len(head) > 1 or path != row["path"] else row["text"]
        yield Term(text, row["label"], wordings, all(len(step) == 1 for step in subterms))


def _from_path(path: list[str], rng: random.Random) -> str:
    chosen = [" ".join(_spelling(step, rng)) for step in path]
    if rng.random() < 0.7 and not re.search(r"\b(with|without|due|in|by)\b", " ".join(chosen[1:])):
        chosen.reverse()
    return _tidy(" ".join(chosen))


def _spelling(step: str, rng: random.Random) -> list[str]:
    """Commas part a term's spellings, which begin alike, and its qualifiers. One, then the rest."""
    parts = step.split(", ")
    stem = "" if parts[0] in ("Malignant neoplasm", "Tear") else parts[0][:3].lower()
    alike = [part for part in parts if part.lower().startswith(stem)]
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
        wordings = (row.text, *(_tidy(re.sub(r"\((.*?)\)", optional, text)) for _ in range(2)))
        yield Term(_tidy(re.sub(r"\(.*?\)", "", text)), code, wordings, "(" not in text)
        if synonym := re.fullmatch(r"[^\[]*\[([^\]]{3,})\](, unspecified| NOS)?", row.text):
            yield Term(_tidy(synonym[1]), code, whole=False)


def without_misreadings(terms: list[Term], trusted: list[Term]) -> Iterator[Term]:
    """A term that spells a whole, trusted one of another category gets its qualifiers back."""
    whole = _codes_by_words(term for term in trusted if term.whole)
    for term in terms:
        fitting = (text for text in (term.text, *term.wordings) if _fits(text, term.label, whole))
        if text := next(fitting, None):
            yield term._replace(text=text)


def wordnet_terms(known: dict[Bag, set[str]]) -> Iterator[Term]:
    """The other names of each illness that has a name with a code."""
    for names in open_text.wordnet_illnesses():
        codes = {code for name in names for code in known.get(_bag(name), ())}
        if len({code[:3] for code in codes}) == 1:
            yield from (Term(name, max(codes)) for name in names if _bag(name) not in known)


def usage(train: Path, known: dict[Bag, set[str]]) -> dict[Bag, Counter[str]]:
    """How, and how often, medical prose spells each term. It tells common terms from rare ones."""
    spellings: dict[Bag, Counter[str]] = defaultdict(Counter)
    for name in ("medquad_answers", "medquad_questions", "pubmedqa_contexts"):
        for row in load_records(train / f"{name}.jsonl"):
            for clause in re.split(r"[^\w' -]+", row.text.lower()):
                words = clause.split()
                for start, size in product(range(len(words)), range(1, 5)):
                    some = words[start : start + size]
                    trimmed = len(some) == size and _SMALL_WORDS.isdisjoint((some[0], some[-1]))
                    if trimmed and (bag := _bag(" ".join(some))) in known:
                        spellings[bag][" ".join(some)] += 1
    return spellings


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
            pieces = list(passages(row.text.replace("<unk>", ""), rng.choice((24, 40, 60, 80))))
            yield Term(max(rng.choices(pieces, k=2), key=len), NONE)


def texts_of(term: Term, used: Counter[str], reword: Rewording, rng: random.Random) -> list[str]:
    """The term and its copies. A text that stands here twice is learnt from twice as often."""
    words = len(term.text.split())
    if not used and words >= min(KEPT) and rng.random() > KEPT.get(words, LONGEST_KEPT):
        return []
    spellings = [*dict.fromkeys([term.text, *term.wordings])]
    copies = {reword(rng.choice(spellings), rng) for _ in range(COPIES.get(words, 0))}
    copies.update(spellings[1 : 1 + COPIES.get(words, 0) // 2])
    texts = [term.text, *sorted(copies - {term.text})]
    for _ in range(min(MOST_EXTRA_COPIES, round(2 * math.log2(1 + used.total())))):
        [text] = rng.choices([*used], [*used.values()])
        texts.append(rng.choice([text, text, reword(text, rng), in_a_sentence(text, rng)]))
    return texts


def main(train: Path, out: Path) -> None:
    rng = random.Random(0)
    listed = list(code_list_terms(rng))
    terms = [*listed, *without_misreadings(list(index_terms(train, rng)), listed)]
    terms = list(without_misreadings(terms, terms))
    terms += wordnet_terms(_codes_by_words(terms))
    rows = load_records(train / "medical_abbreviations.jsonl")
    meanings = [(row.text, row.fields["meaning"]) for row in rows]
    reword = Rewording((meaning, short) for short, meaning in meanings if len(short) > 2)
    abbreviations = list(abbreviation_terms(meanings, terms))
    known = _codes_by_words(terms + abbreviations)
    used, diagnoses = (
        usage(train, known),
        {term.text for term in abbreviations if term.label != NONE},
    )

    examples = []
    distinct = {(_bag(term.text), term.label[:3]): term for term in sorted(terms, key=_depth)}
    for term in distinct.values():
        texts = texts_of(term, used.get(_bag(term.text), Counter()), reword, rng)
        examples += [(text, term) for text in texts if text and _fits(text, term.label, known)]
    for term in abbreviations:
        examples += [(term.text, term)] * (ABBREVIATION_REPEATS if term.text in diagnoses else 1)
    examples += [(term.text, term) for term in off_topic(train, rng)]
    lines = ({"text": text, "label": t.label[:5], "source": t.text} for text, t in examples)
    write_text(out, "".join(f"{json.dumps(row)}\n" for row in lines))
    print(f"{len(examples):,} rows from {len(terms):,} terms", file=sys.stderr)


def _depth(term: Term) -> int:
    """Of a term's codes in one category, the deepest is its default, such as E11.9 for E11."""
    return len(term.label[:5])


def _fits(text: str, code: str, known: dict[Bag, set[str]]) -> bool:
    """Whether `text` spells no term, or one of the category of `code`."""
    return any(other[:3] == code[:3] for other in known.get(_bag(text), [code]))


def _codes_by_words(terms: Iterable[Term]) -> dict[Bag, set[str]]:
    codes = defaultdict(set)
    for term in terms:
        codes[_bag(term.text)].add(term.label)
    return dict(codes)


def _bag(text: str) -> Bag:
    """Its words, in any order, and singular or plural."""
    words = set(re.findall(r"\w+", text.lower())) - _SMALL_WORDS
    return frozenset(word.removesuffix("s") if len(word) > 4 else word for word in words)


def _tidy(text: str) -> str:
    return re.sub(r"\s+", " ", re.sub(_FILLER, "", text, flags=re.I)).replace(" ,", ",").strip(" ,")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
