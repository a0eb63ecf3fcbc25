"""Compose the notes that the findings head learns from. All of them are synthetic.

    python scripts/findings_notes.py $DATA/train runs/clinical-terms.jsonl OUT COUNT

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
NO_PUNCTUATION, TYPO, STRAY_WORD = 0.12, 0.02, 0.08
USUAL_ROWS = 6
"""`clinical` has this many rows or more of a term that medical prose uses."""

# A term with one of these is one diagnosis when it stands alone, and unclear inside a list.
_JOINED = re.compile(r"[,;:(]|\b(and|or|with|due|by|other|specified|type|following|as|for)\b")
_DENYING = re.compile(r"\b(no|not|non\w*|without|absen\w+|negative|free|never|normal|lack)\b")
_KIN = re.compile(r"\b(famil\w+|mother|father|maternal|parent\w*|sibling|child|relative)s?\b")
_NO_CONDITION = re.compile(r"\b(history|hx|screening|encounter|examination|suspected|ruled)\b")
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
        self.known = set(terms.usual)
        in_terms = Counter(word for term in terms.whole for word in re.findall(r"[a-z]+", term))
        in_prose = Counter(word for text in self.medical for word in re.findall(r"[a-z]+", text))
        last_words = Counter(term.split()[-1].removesuffix("s") for term in terms.simple)
        self.telling = {word for word, count in last_words.items() if count > 2}
        self.telling |= {term.removesuffix("s") for term in terms.simple if " " not in term}
        self.words = [
            word
            for word, count in in_prose.items()
            if count > 3 and not in_terms[word] and not self._is_telling(word)
            if len(word) > 3 and word not in _SMALL_WORDS and not _DENYING.match(word)
            if not _KIN.match(word)
        ]

    def marked(self, sentence: str, other_term: Callable[[], str]) -> str:
        """A run of content words is a mention if it is a term, and unlabelled if in doubt."""
        plain = not (_DENYING.search(sentence) or _KIN.search(sentence))

        def mark(run: re.Match[str]) -> str:
            if plain and run[0] in self.known and (" " in run[0] or len(run[0]) > 7):
                return f"[+{other_term()}]"
            return (
                f"[?{run[0]}]" if any(map(self._is_telling, re.split("[ -]", run[0]))) else run[0]
            )

        parts = re.split(r"([a-z][a-z'-]*)", sentence)
        guarded = "".join(part.upper() if part in _SMALL_WORDS else part for part in parts)
        return re.sub(r"[a-z][a-z'-]*( [a-z][a-z'-]*)*", mark, guarded).lower()

    def _is_telling(self, word: str) -> bool:
        return word.removesuffix("s") in self.telling


def compose(train: Path, clinical_terms: Path, count: int) -> Iterator[str]:
    rng, terms = random.Random(0), Terms(train, clinical_terms)
    prose = Prose(train, terms)

    def term() -> str:
        pools = [terms.usual, terms.brief, terms.simple, terms.joined, terms.abbreviations]
        return rng.choice(rng.choices(pools, [8, 8, 4, 1, 0.5])[0])

    def sentence(sentences: Sequence[str]) -> str:
        return prose.marked(rng.choice(sentences), term)

    given: dict[str, Callable[[], str]] = {
        "term": term,
        "usual_term": partial(rng.choice, terms.usual),
        "whole_term": partial(rng.choice, terms.whole),
        "odd_term": partial(rng.choice, terms.odd),
        "abbreviation": partial(rng.choice, terms.abbreviations),
        "inverted_term": lambda: " - ".join(rng.choice(terms.paths)),
        "word": partial(rng.choice, prose.words),
        "prose": partial(sentence, prose.medical),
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

    def mistype(word: re.Match[str]) -> str:
        place = rng.randrange(1, len(word[0]))
        return word[0][:place] + word[0][place + 1 :] if rng.random() < TYPO else word[0]

    def interrupt(found: re.Match[str]) -> str:
        stray = found[0] == " " and rng.random() < STRAY_WORD / 4
        return f" {rng.choice(words)} " if stray else found[0]

    note = re.sub(r"\[[^\]]*\]| (?!\[)", interrupt, " ".join(note.split()))
    return re.sub(r"[a-z]{7,}", mistype, note)


def _sentences(train: Path, *names: str) -> Iterator[str]:
    for name in names:
        for row in load_records(train / f"{name}.jsonl"):
            for sentence in re.split(r"(?<=[a-z])[.?] +", row.text):
                if 15 < len(sentence) < 140 and "<unk>" not in sentence:
                    yield _plain(sentence).rstrip(" .")


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[\[\]]", " ", text.lower()).split())


if __name__ == "__main__":
    train, clinical_terms, out = map(Path, sys.argv[1:4])
    write_text(out, "".join(f"{n}\n" for n in compose(train, clinical_terms, int(sys.argv[4]))))
