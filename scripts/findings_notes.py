"""Compose the notes that the findings head learns from. All of them are synthetic.

    python scripts/findings_notes.py $DATA/train runs/clinical-terms.jsonl OUT [COUNT]

Each line of OUT is a note with its mentions marked, as findings_grammar.py describes.
"""

import json
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from findings_grammar import Grammar
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from stealth_model._io import write_text
from stealth_model.data import load_records

PHRASES = Path(__file__).with_name("findings_phrases")
NOTES = 180_000
NO_PUNCTUATION, TYPO, STRAY_WORD, SPLICED = 0.12, 0.02, 0.03, 0.2
APOSTROPHES = ["'", "'", "\N{RIGHT SINGLE QUOTATION MARK}", ""]
USUAL_ROWS = 6
"""`clinical` has this many rows or more of a term that medical prose uses."""

# A term with one of these is one diagnosis when it stands alone, and unclear inside a list.
_JOINED = re.compile(r"[,;:(]|\b(and|or|with|due|by|other|specified|type|following|as|for)\b")
_DENYING = re.compile(r"\b(no|not|non\w*|without|absen\w+|negative|free|never|normal|lack)\b")
_KIN = re.compile(r"\b(famil\w+|mother|father|maternal|parent\w*|sibling|child|relative)s?\b")
_NO_CONDITION = re.compile(r"\b(history|hx|screening|encounter|examination|suspected|ruled)\b")
_CASE = re.compile(r"An? \d+-\w+-old .*\b(physician|office|emergency|hospital|clinic)\b")
_BEFORE_NOUN = re.compile(r"\b(WITH|OF|FOR|FROM|AND|HAD|HAS|HAVE|MY|AFTER|ABOUT|BY) $")
_SMALL_WORDS = ENGLISH_STOP_WORDS - {"back", "side"} | {"patients", "people", "include", "cause"}


class Terms:
    """Names of conditions, sorted by where they can stand."""

    def __init__(self, train: Path, clinical_terms: Path) -> None:
        rows = [json.loads(line) for line in clinical_terms.read_text().splitlines()]
        coded = [row for row in rows if row["label"] != "none"]
        uses = Counter(_plain(row["source"]) for row in coded)
        # External causes and reasons for a visit are phrased much as the rest of a note is.
        ill = {_plain(row["source"]) for row in coded if row["label"][0] not in "VWXYZ"}
        self.whole = [term for term in uses if term and not _NO_CONDITION.search(term)]
        self.odd = [term for term in self.whole if _DENYING.search(term) or _KIN.search(term)]
        short = [term for term in self.whole if term in ill and len(term.split()) <= 5]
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
        names = sorted({_plain(found[1]) for found in asked if found})
        self.asked = [name for name in names if len(name.split()) <= 5 and "," not in name]
        # Rewordings have lay words. One with more words than its term may be a whole sentence.
        texts = {(_plain(row["text"]), _plain(row["source"])) for row in coded}
        brief = set(self.brief)
        self.reworded = sorted(
            text
            for text, term in texts
            if term in brief and term not in text and len(text.split()) <= len(term.split()) + 1
            if not _NO_CONDITION.search(text) and _SMALL_WORDS.isdisjoint(text.split())
        )
        self.joined = [term for term in short if re.search(r" (with|due to|and|type) ", term)]
        paths = [row.fields["path"] for row in load_records(train / "icd10cm_index.jsonl")]
        self.paths = [
            [_plain(step.split(", ")[0]) for step in path]
            for path in map(json.loads, paths)
            if len(path) == 2 and not _JOINED.search(path[1])
        ]


class Prose:
    """Real sentences, which teach the words that are no finding. Only sure labels are kept."""

    def __init__(self, train: Path, terms: Terms) -> None:
        self.medical = list(_sentences(train, "pubmedqa_contexts", "medquad_answers"))
        self.other = list(_sentences(train, "banking77", "wikitext2", "mmlu", "unfair_tos"))
        cases = (row.text for row in load_records(train / "mmlu.jsonl") if _CASE.match(row.text))
        self.cases = [sentence for case in cases for sentence in _split(case)]
        self.known = set(terms.usual)
        in_terms = Counter(word for term in terms.whole for word in re.findall(r"[a-z]+", term))
        in_prose = Counter(word for text in self.medical for word in re.findall(r"[a-z]+", text))
        last_words = Counter(term.split()[-1].removesuffix("s") for term in terms.simple)
        self.telling = {word for word, count in last_words.items() if count > 2}
        self.telling |= {term.removesuffix("s") for term in terms.simple if " " not in term}
        self.telling |= {term.removesuffix("s") for term in terms.abbreviations}
        self.words = [
            word
            for word, count in in_prose.items()
            if count > 3 and not in_terms[word] and not self._is_telling(word)
            if len(word) > 3 and word not in _SMALL_WORDS and not _DENYING.match(word)
            if not _KIN.match(word)
        ]

    def marked(self, sentence: str, term: Callable[[], str], rng: random.Random) -> str:
        """A run of content words may give its place to a term. One in doubt is left unlabelled."""
        plain = not (_DENYING.search(sentence) or _KIN.search(sentence))

        def mark(run: re.Match[str]) -> str:
            before = run.string[: run.start()]
            is_term = run[0] in self.known and (" " in run[0] or len(run[0]) > 7)
            if re.search(r"\b(NO|WITHOUT) $", before) and rng.random() < 2 * SPLICED:
                return f"[-{term()}]"
            if plain and (is_term or (_BEFORE_NOUN.search(before) and rng.random() < SPLICED)):
                return f"[+{term()}]"
            telling = any(map(self._is_telling, re.split("[ -]", run[0])))
            return f"[?{run[0]}]" if telling else run[0]

        parts = re.split(r"([a-z][a-z'-]*)", sentence)
        guarded = "".join(part.upper() if part in _SMALL_WORDS else part for part in parts)
        return re.sub(r"[a-z][a-z'-]*( [a-z][a-z'-]*)*", mark, guarded).lower()

    def _is_telling(self, word: str) -> bool:
        return word.removesuffix("s") in self.telling


def compose(train: Path, clinical_terms: Path, count: int) -> Iterator[str]:
    rng, terms = random.Random(0), Terms(train, clinical_terms)
    prose = Prose(train, terms)

    def term() -> str:
        pools = [terms.usual, terms.brief, terms.simple, terms.asked, terms.reworded]
        pools += [terms.joined, terms.abbreviations]
        return rng.choice(rng.choices(pools, [7, 6, 4, 3, 2, 1, 0.5])[0])

    def sentence(sentences: Sequence[str]) -> str:
        return prose.marked(rng.choice(sentences), term, rng)

    given: dict[str, Callable[[], str]] = {
        "term": term,
        "usual_term": partial(rng.choice, terms.usual),
        "whole_term": partial(rng.choice, terms.whole),
        "odd_term": partial(rng.choice, terms.odd),
        "abbreviation": partial(rng.choice, terms.abbreviations),
        "inverted_term": lambda: " - ".join(rng.choice(terms.paths)),
        "word": partial(rng.choice, prose.words),
        "prose": lambda: sentence(prose.cases if rng.random() < 0.25 else prose.medical),
        "off_topic": partial(sentence, prose.other),
        "space": lambda: " ",
        "digit": lambda: str(rng.randint(1, 9)),
        "number": lambda: str(rng.randint(1, 12)),
        "age": lambda: str(rng.randint(18, 95)),
        "year": lambda: str(rng.randint(1985, 2025)),
    }
    grammar = Grammar(PHRASES, given, rng)
    for _ in range(count):
        yield _as_typed(grammar.expand("note"), prose.words, rng)


def _as_typed(note: str, words: Sequence[str], rng: random.Random) -> str:
    """The model ignores case, so only punctuation, spelling and stray words vary."""
    if rng.random() < NO_PUNCTUATION:
        note = re.sub(r"[.,;:](?= |$)", "", note)
    elif rng.random() < 0.6:
        note += "."
    note = note.replace("'", rng.choice(APOSTROPHES))

    def mistype(word: re.Match[str]) -> str:
        place = rng.randrange(1, len(word[0]))
        return word[0][:place] + word[0][place + 1 :] if rng.random() < TYPO else word[0]

    def interrupt(found: re.Match[str]) -> str:
        """A word just before a mention may be part of it, so it gets no label."""
        if rng.random() > STRAY_WORD:
            return found[0]
        word = rng.choice(words)
        return f" {word} " if found[0] == " " else f"[?{word}] {found[0]}"

    note = re.sub(r"\[[^\]]*\]| (?!\[)", interrupt, " ".join(note.split()))
    return re.sub(r"[a-z]{7,}", mistype, note)


def _sentences(train: Path, *names: str) -> Iterator[str]:
    for name in names:
        for row in load_records(train / f"{name}.jsonl"):
            yield from _split(row.text)


def _split(text: str) -> Iterator[str]:
    for sentence in re.split(r"(?<=[a-z])[.?] +", text):
        if 15 < len(sentence) < 140 and "<unk>" not in sentence:
            yield _plain(sentence).rstrip(" .")


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[\[\]]", " ", text.lower()).split())


if __name__ == "__main__":
    train, clinical_terms, out = map(Path, sys.argv[1:4])
    notes = compose(train, clinical_terms, int(sys.argv[4]) if sys.argv[4:] else NOTES)
    write_text(out, "".join(f"{note}\n" for note in notes))
