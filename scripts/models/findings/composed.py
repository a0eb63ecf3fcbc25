"""Notes composed from the grammar in `phrases/`. They teach what real notes seldom have."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from scripts.models.findings.glossary import abbreviations
from scripts.models.findings.grammar import MARKED, PHRASES, Grammar
from scripts.models.findings.vocabulary import (
    DENYING,
    KIN,
    SMALL_WORDS,
    Terms,
    sentences,
    split_sentences,
)
from stealth_model.data import load_records

NO_PUNCTUATION, TYPO, STRAY_WORD, SPLICED = 0.06, 0.02, 0.02, 0.2
APOSTROPHES = ["'", "'", "\N{RIGHT SINGLE QUOTATION MARK}", ""]

_CASE = re.compile(r"An? \d+-\w+-old .*\b(physician|office|emergency|hospital|clinic)\b")
_BEFORE_NOUN = re.compile(r"\b(WITH|OF|FOR|FROM|AND|HAD|HAS|HAVE|MY|AFTER|ABOUT|BY) $")
_CAPITALS = """ct mri cxr ekg ecg egd eeg pet icu er pcp prn bid tid po iv bp hr rr wbc bun inr ldl
tsh ef hpi pmh psh ros cc fh sh heent ent gi gu cv msk nkda nad wnl rrr hiv hpv rsv mrsa pcr rlq ruq
llq acl mcl pcl lcl cabg jvd icd mdm pcn ssi rtc l r n y i"""


class Prose:
    """Real sentences, which teach the words that are no finding. Only sure labels are kept."""

    def __init__(self, train: Path, terms: Terms) -> None:
        self.medical = list(sentences(train, "pubmedqa_contexts", "medquad_answers"))
        self.other = list(sentences(train, "banking77", "wikitext2", "mmlu", "unfair_tos"))
        cases = (row.text for row in load_records(train / "mmlu.jsonl") if _CASE.match(row.text))
        self.cases = [sentence for case in cases for sentence in split_sentences(case)]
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
            if len(word) > 3 and word not in SMALL_WORDS and not DENYING.match(word)
            if not KIN.match(word)
        ]

    def marked(self, sentence: str, term: Callable[[], str], rng: random.Random) -> str:
        """A run of content words may give its place to a term. One in doubt is left unlabelled."""
        plain = not (DENYING.search(sentence) or KIN.search(sentence))

        def mark(run: re.Match[str]) -> str:
            before = run.string[: run.start()]
            is_term = run[0] in self.known and (" " in run[0] or len(run[0]) > 7)
            if re.search(r"\b(NO|WITHOUT) $", before) and rng.random() < 2 * SPLICED:
                return f"[-{term()}]"
            if plain and (is_term or (_BEFORE_NOUN.search(before) and rng.random() < SPLICED)):
                return f"[&{term()}]"
            telling = any(map(self._is_telling, re.split("[ -]", run[0])))
            return f"[?{run[0]}]" if telling else run[0]

        parts = re.split(r"([a-z][a-z'-]*)", sentence)
        guarded = "".join(part.upper() if part in SMALL_WORDS else part for part in parts)
        return re.sub(r"[a-z][a-z'-]*( [a-z][a-z'-]*)*", mark, guarded).lower()

    def _is_telling(self, word: str) -> bool:
        return word.removesuffix("s") in self.telling


def grammar_of(terms: Terms, prose: Prose, rng: random.Random) -> Grammar:
    short = abbreviations()
    initials = [(s, meaning) for s, meaning in short.items() if s == _initials(meaning)]
    initials += [(_initials(name), name) for name in rng.sample(terms.usual, 500) if " " in name]

    def term() -> str:
        pools = [terms.usual, terms.brief, terms.simple, terms.asked, terms.reworded]
        pools += [terms.joined, terms.abbreviations]
        return rng.choice(rng.choices(pools, [7, 6, 4, 3, 2, 1, 0.5])[0])

    def sentence(some: Sequence[str]) -> str:
        return prose.marked(rng.choice(some), term, rng)

    def spelt_out() -> str:
        letters, name = rng.choice(initials)
        return f"[+{name}] ([+{letters.upper()}])"

    given: dict[str, Callable[[], str]] = {
        "term": term,
        "usual_term": partial(rng.choice, terms.usual),
        "brief_term": partial(rng.choice, terms.brief),
        "whole_term": partial(rng.choice, terms.whole),
        "odd_term": partial(rng.choice, terms.odd),
        "abbreviation": lambda: rng.choice(terms.abbreviations).upper(),
        "short_name": partial(rng.choice, list(short)),
        "jargon": partial(rng.choice, [word for word in terms.jargon if word.lower() not in short]),
        "spelt_out": spelt_out,
        "code": lambda: rng.choice(terms.codes)[: rng.choice([3, 5, 5, 6, 8, 8])].rstrip("."),
        "inverted_term": lambda: " - ".join(rng.choice(terms.paths)),
        "word": partial(rng.choice, prose.words),
        "prose": lambda: sentence(prose.cases if rng.random() < 0.25 else prose.medical),
        "off_topic": partial(sentence, prose.other),
        "space": lambda: " ",
        "nl": lambda: "\n",
        "digit": lambda: str(rng.randint(1, 9)),
        "number": lambda: str(rng.randint(1, 12)),
        "age": lambda: str(rng.randint(18, 95)),
        "year": lambda: str(rng.randint(1985, 2025)),
    }
    return Grammar(PHRASES, given, rng)


def compose(
    grammar: Grammar, words: Sequence[str], rng: random.Random, rule: str = "note"
) -> Iterator[str]:
    """Marked notes without end. `words` are no finding."""
    capitals = {*_CAPITALS.split(), *abbreviations()}
    while True:
        yield _with_capitals(_as_typed(grammar.expand(rule), words, rng), capitals, rng)


def _as_typed(note: str, words: Sequence[str], rng: random.Random) -> str:
    """Punctuation, spelling and stray words vary."""
    note = re.sub(r" *\n *", "\n", re.sub(" +", " ", note)).strip().replace("..", ".")
    if rng.random() < NO_PUNCTUATION:
        note = re.sub(r"(?<!\d)[.,;](?=\s|$)", "", note)
    elif rng.random() < 0.5 and not note.endswith("."):
        note += "."
    note = note.replace("'", rng.choice(APOSTROPHES))

    def mistype(word: re.Match[str]) -> str:
        if rng.random() > TYPO:
            return word[0]
        place = rng.randrange(1, len(word[0]) - 1)
        one, other = word[0][place], word[0][place + 1]
        head, tail = word[0][:place], word[0][place + 2 :]
        return head + rng.choice([other, other + one, rng.choice("aeiou") + other]) + tail

    def interrupt(found: re.Match[str]) -> str:
        """A word just before a mention may be part of it, so it gets no label."""
        if rng.random() > STRAY_WORD or found[0].startswith("[#"):
            return found[0]
        word = rng.choice(words)
        return f" {word} " if found[0] == " " else f"[?{word}] {found[0]}"

    return re.sub(r"[a-z]{7,}", mistype, re.sub(r"\[[^\]]*\]| (?!\[)", interrupt, note))


def _with_capitals(note: str, capitals: set[str], rng: random.Random) -> str:
    """The grammar is in lower case, and people are not."""
    styles: list[Callable[[str], str]] = [str.upper, str.upper, str.title, str]
    heading, titled = rng.choice(styles), rng.random() < 0.1

    def span(found: re.Match[str]) -> str:
        style = heading if found[1][0] == "#" else styles[2] if titled else styles[3]
        return f"[{found[1]}{style(found[2])}]"

    starts = r"^|\n|[.?] " + rng.choice(["", "|: "]) + rng.choice(["", r"|\n[-•*#] ?|\d\) "])
    note = re.sub(r"(?<!')\b[a-z]\w*", lambda w: w[0].upper() if w[0] in capitals else w[0], note)
    opening = rf"({starts})(\[(?:#\w|\W[!.]?))?([a-z])"
    return re.sub(opening, lambda f: f[0][:-1] + f[3].upper(), MARKED.sub(span, note))


def _initials(name: str) -> str:
    return "".join(word[0] for word in re.findall(r"\w+", name))
