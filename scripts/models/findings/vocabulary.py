"""The names of conditions that composed notes draw on, and that the rules look for in real ones."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from stealth_model.data import load_records

USUAL_ROWS = 6
"""`clinical` has this many rows or more of a term that medical prose uses."""

DENYING = re.compile(r"\b(no|not|non\w*|without|absen\w+|negative|free|never|normal|lack)\b")
KIN = re.compile(r"\b(famil\w+|mother|father|maternal|parent\w*|sibling|child|relative)s?\b")
SMALL_WORDS = ENGLISH_STOP_WORDS - {"back", "side"} | {"patients", "people", "include", "cause"}
# A term with one of these is one diagnosis when it stands alone, and unclear inside a list.
_JOINED = re.compile(r"[,;:(]|\b(and|or|with|due|by|other|specified|type|following|as|for)\b")
_NO_CONDITION = re.compile(r"\b(history|hx|screening|encounter|examination|suspected|ruled)\b")
_ILLNESS = re.compile(
    r"(itis|osis|emia|oma|pathy|disease|disorder|syndrome|failure|injury|infection)\b"
)
_UNFINISHED = {"to", "of", "with", "in", "by", "due", "and", "or", "for", "from", "following"}


class Terms:
    """Names of conditions, sorted by where they can stand."""

    def __init__(self, train: Path, clinical_terms: Path) -> None:
        rows = [json.loads(line) for line in clinical_terms.read_text().splitlines()]
        coded = [row for row in rows if row["label"] != "none"]
        uses = Counter(plain(row["source"]) for row in coded)
        # External causes and reasons for a visit are phrased much as the rest of a note is.
        ill = {plain(row["source"]) for row in coded if row["label"][0] not in "VWXYZ"}
        self.whole = [term for term in uses if term and not _NO_CONDITION.search(term)]
        self.odd = [term for term in self.whole if DENYING.search(term) or KIN.search(term)]
        # Many of the Index's terms are only the start of one, such as "anemia due to".
        self.whole = [term for term in self.whole if term.split()[-1] not in _UNFINISHED]
        short = [term for term in self.whole if term in ill and len(term.split()) <= 5]
        senses = list(load_records(train / "abbreviation_senses.jsonl"))
        ends = {term.split()[-1] for term in short if uses[term] >= USUAL_ROWS and " " not in term}
        named = {
            row.text
            for row in senses
            if _ILLNESS.search(m := row.fields["meaning"].lower()) or m in ill or m in ends
        }
        self.jargon = sorted(
            {
                row.text.upper()
                for row in senses
                if row.text.isalnum()
                and 1 < len(row.text) < 6
                and row.text not in named | ENGLISH_STOP_WORDS
            }
        )
        self.abbreviations = sorted({r["source"].lower() for r in coded if r["source"].isupper()})
        self.simple = [
            term
            for term in short
            if len(term) > 4
            and not (_JOINED.search(term) or re.search(r"\b(no|not|without)\b", term))
        ]
        self.usual = [term for term in self.simple if uses[term] >= USUAL_ROWS]
        self.brief = [term for term in self.simple if len(term.split()) <= 3]
        questions = (row.text for row in load_records(train / "medquad_questions.jsonl"))
        asked = (
            re.fullmatch(r"What (?:is \(are\)|are the symptoms of) (.*?) ?\?", q) for q in questions
        )
        names = sorted({plain(found[1]) for found in asked if found})
        self.asked = [name for name in names if len(name.split()) <= 5 and "," not in name]
        # Rewordings have lay words. One with more words than its term may be a whole sentence.
        texts = {(plain(row["text"]), plain(row["source"])) for row in coded}
        brief = set(self.brief)
        self.reworded = sorted(
            text
            for text, term in texts
            if term in brief and term not in text and len(text.split()) <= len(term.split()) + 1
            if not _NO_CONDITION.search(text) and SMALL_WORDS.isdisjoint(text.split())
        )
        mapped = load_records(train / "icd9_terms.jsonl")
        self.codes = sorted({code for row in mapped for code in row.fields["label"].split("|")})
        self.joined = [term for term in short if re.search(r" (with|due to|and|type) ", term)]
        paths = [row.fields["path"] for row in load_records(train / "icd10cm_index.jsonl")]
        self.paths = [
            [plain(step.split(", ")[0]) for step in path]
            for path in map(json.loads, paths)
            if len(path) == 2 and not _JOINED.search(path[1])
        ]


def sentences(train: Path, *names: str) -> Iterator[str]:
    for name in names:
        for row in load_records(train / f"{name}.jsonl"):
            yield from split_sentences(row.text)


def split_sentences(text: str) -> Iterator[str]:
    for sentence in re.split(r"(?<=[a-z])[.?] +", text):
        if 15 < len(sentence) < 140 and "<unk>" not in sentence:
            yield plain(sentence).rstrip(" .")


def plain(text: str) -> str:
    return " ".join(re.sub(r"[\[\]]", " ", text.lower()).split())
