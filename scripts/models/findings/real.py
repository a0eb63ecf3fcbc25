"""Real text as marked notes. People marked the case reports' mentions, and rules mark the rest."""

import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.models.findings import rules
from scripts.models.findings.glossary import abbreviations
from scripts.models.findings.grammar import MARKED, Grammar, Span, with_marks
from scripts.models.findings.rules import WORD, Words, overlapping
from scripts.models.findings.vocabulary import DENYING, SMALL_WORDS, Terms

HELD_OUT = {"coded_cases": 3}
"""Every so many rows are kept for making choices."""
LONGEST_NOTE, SWAPPED = 3500, 0.6

Row = dict[str, Any]

_NAMED_BY = """plain_symptom usual_symptom plain_sign plain_disease usual_disease cancer injury lab
plain_image plain_echo plain_scope tissue symptom habit sided"""
_ENDING = re.compile(
    r".{3,}(itis|[eo]sis|iasis|emia|[^t]oma|opathy|algia|uria|penia|megaly|plegia|rrhea|rrhage|pnea)"
)
_NO_NAMES = """diagnosis prognosis anastomosis prosthesis synthesis hypothesis pathogenesis diuresis
hemostasis paracentesis thoracentesis amniocentesis arthrodesis pleurodesis apoptosis mitosis
plasmapheresis electrophoresis aponeurosis lordosis pericardiocentesis symptoms symptom anesthesia
pathology nerve nerves breath breaths nsaid nsaids caffeine recovered inversion fixation prothrombin
alert oriented soft rhythm sounds afebrile anicteric knee knees finger fingers hands aspect state
states reflexes images estimated controlled flexion alive uterus teeth hair"""
_NO_NAMES_AT_ALL = "cranial nerves|general anesthesia|old age|body temperature|aortic arch"
_SELDOM_NAMES = """complications complication wound loss failure enlarged weak shunt drainage death
delay frequency involvement disease disorder syndrome abnormalities cocaine tetanus pertussis strain
fall"""
_TWO_MEANINGS = "pe ms ra ed mr mm om cp hi add cap af ha pad cf loc"
_NORMAL = re.compile(
    r"(?i)uneventful|asymptomatic|unremarkable|normal|afebrile|well|stable|healthy"
)
_SECTIONS = {
    "PASTMEDICALHX": "PAST MEDICAL HISTORY",
    "PASTSURGICAL": "PAST SURGICAL HISTORY",
    "GENHX": "HISTORY OF PRESENT ILLNESS",
    "ALLERGY": "ALLERGIES",
    "FAM/SOCHX": "FAMILY HISTORY",
}
_OPERATION = re.compile(r"(?m)^(DESCRIPTION|DETAILS|PROCEDURE|OPERATI|TECHNIQUE)[A-Z ]*:.{300,}$")


def rows_of(train: Path, name: str, held_out: bool = False) -> list[Row]:
    rows = map(json.loads, (train / f"{name}.jsonl").read_text().splitlines())
    every = HELD_OUT.get(name)
    return [row for n, row in enumerate(rows) if bool(every and n % every == 0) == held_out]


def known_words(train: Path, terms: Terms, grammar: Grammar) -> Words:
    """A word counts as a name unless the case reports' annotators mostly passed it over."""
    seen, marked, described = Counter[str](), Counter[str](), Counter[str]()
    sites = {"left", "right", "bilateral", "both", "upper", "lower"}
    for row in rows_of(train, "case_reports"):
        text = row["text"].lower()
        seen.update(WORD.findall(text))
        for span in _findings(row):
            marked.update(WORD.findall(text[span["start"] : span["end"]])[-1:])
            for modifier in span.get("modifiers", ()):
                own = WORD.findall(text[modifier["start"] : modifier["end"]])
                if modifier["type"] == "Biological_structure":
                    sites.update(own)
                if modifier["type"] in ("Severity", "Detailed_description"):
                    described.update(own)
    everyday = Counter(
        w for r in rows_of(train, "wikitext2") for w in WORD.findall(r["text"].lower())
    )
    in_notes = {w for r in rows_of(train, "sample_notes") for w in WORD.findall(r["text"].lower())}
    listed = {grammar.expand(rule) for rule in _NAMED_BY.split() for _ in range(5000)}
    listed |= {word for word in seen.keys() | in_notes if _ENDING.fullmatch(word)}
    listed |= {word for word in marked if marked[word] > max(2, 0.6 * seen[word])}
    coded = {t for t in terms.simple if " " in t or (everyday[t] < 2 and t in terms.usual)}
    passed_over = {word for word in seen if seen[word] > 5 and marked[word] < 0.25 * seen[word]}
    short = set(abbreviations())
    names = {
        name
        for name in listed | coded
        if len(name) > 3 and SMALL_WORDS.isdisjoint({name.split()[0], name.split()[-1]})
        if name not in passed_over and not (DENYING.match(name) or _NORMAL.fullmatch(name))
    } - {*_NO_NAMES.split(), *_SELDOM_NAMES.split(), *_NO_NAMES_AT_ALL.split("|"), "blood loss"}
    last_words = Counter(term.split()[-1] for term in terms.simple)
    doubtful = {word for word in marked if marked[word] > 0.2 * seen[word]}
    doubtful |= {t for t in [*terms.simple, *listed] if " " not in t and everyday[t] < 20}
    doubtful |= {word for word, count in last_words.items() if count > 20 and not seen[word]}
    doubtful = {word for word in doubtful if marked[word] or seen[word] < 6} | short
    doubtful = (doubtful | set(_SELDOM_NAMES.split())) - set(_NO_NAMES.split())
    doubtful |= {word for word in in_notes if word.endswith(("ectomy", "plasty", "ostomy"))}
    sites |= {word for _ in range(2000) for word in grammar.expand("site").split()}
    in_terms = Counter(word for term in terms.simple for word in term.split()[:-1])
    modifiers = {word for word, count in (in_terms + described).items() if count > 2} | sites
    modifiers = {word for word in modifiers if not (DENYING.fullmatch(word) or word.isdigit())}
    unfit = SMALL_WORDS | rules.VERBS
    plain = {w for w in seen | everyday if not marked[w] and (seen[w] > 1 or everyday[w] > 5)}
    return Words(
        names,
        short - set(_TWO_MEANINGS.split()),
        doubtful - unfit,
        modifiers - unfit,
        sites - unfit,
        plain | unfit,
    )


def case_reports(train: Path, words: Words) -> Iterator[str]:
    """The annotators' mentions, with the modifiers that touch them. Rules add their time."""
    for row in rows_of(train, "case_reports"):
        text, spans = row["text"], []
        gold = [_with_modifiers(text, span) for span in _findings(row)]
        histories = [Span(s["start"], s["end"], "") for s in row["spans"] if "istory" in s["type"]]
        for start, end in rules.sentence_bounds(text):
            sentence = text[start:end]
            own = [Span(a - start, b - start, m) for a, b, m in gold if start <= a < end]
            found = rules.mentions(sentence, words)
            for span in own:
                said = rules.assertion(sentence, span, own)
                said = span.mark or ("&" if said in "-~" else said)
                said = "~" if _NORMAL.fullmatch(sentence[span.start : span.end]) else said
                spans.append(Span(start + span.start, start + span.end, f"{said}."))
            for span in found:
                whole = Span(start + span.start, start + span.end, "?")
                if overlapping(span, own):
                    rest = WORD.finditer(text, whole.start, whole.end)
                    spans += [s for w in rest if not overlapping(s := Span(*w.span(), "?"), gold)]
                elif overlapping(whole, histories):
                    said = rules.assertion(sentence, span, found) + "."
                    spans.append(whole._replace(mark=said) if span.mark == "+" else whole)
        yield from _parts(with_marks(text, spans))


def reshuffled(reports: list[str], rng: random.Random) -> Iterator[str]:
    """With other reports' mentions in place of their own, so that neither is learnt by heart."""
    mentions = [
        text for note in reports for mark, text in MARKED.findall(note) if mark[0] in "+-@%"
    ]

    def swapped(found: re.Match[str]) -> str:
        is_swapped = found[1][0] in "+-@%" and rng.random() < SWAPPED
        return f"[{found[1]}{rng.choice(mentions)}]" if is_swapped else found[0]

    return (MARKED.sub(swapped, note) for note in reports)


def clinic_notes(train: Path, words: Words, grammar: Grammar, rng: random.Random) -> Iterator[str]:
    """Most sample notes are of operations, whose long accounts are left out."""
    texts = [row["text"] for row in rows_of(train, "visit_notes")] * 3
    for row in rows_of(train, "sample_notes"):
        text = re.sub(r"(?<=:) *, *(?!\d| )", " ", row["text"])  # its line breaks became commas
        text = re.sub(r"(?<=[.:]) *, *|,(?=[A-Z]|\d+\.\s)", "\n", text)
        is_visit = re.search("ASSESSMENT|PAST MEDICAL|PMH|DISCHARGE DIAG", text)
        if rng.random() < (0.62 if is_visit else 0.16):
            texts.append(_OPERATION.sub("", text).replace("\n\n", "\n"))
    for row in rows_of(train, "note_sections"):
        if row["label"] != "FAM/SOCHX" or not re.search(
            "(?i)smok|alcohol|lives|drink", row["text"]
        ):
            texts.append(f"{_SECTIONS.get(row['label'], row['label'])}: {row['text']}")
    for text in texts:
        note = with_marks(text, rules.mark(text, words))
        parts = _parts(_restyled(note, grammar, rng) if rng.random() < 0.5 else note)
        yield from map(rules.with_unknown_problems, parts)


def other_text(train: Path, words: Words) -> Iterator[str]:
    """Spanish case reports in English, abstracts on diseases, and patients' own words."""
    for row in rows_of(train, "coded_cases"):
        spans = [_may_be_addressed(span) for span in rules.mark(row["text"], words)]
        # Case reports have many rare findings that the rules lack, so rare words get no label.
        rare = (
            w
            for w in WORD.finditer(row["text"])
            if w[0].isalpha() and w[0].lower() not in words.plain
        )
        spans += [span for w in rare if not overlapping(span := Span(*w.span(), "?"), spans)]
        yield from _parts(with_marks(row["text"], spans))
    for row in rows_of(train, "ncbi_disease")[::5] + rows_of(train, "patient_reviews")[::3]:
        text = row["text"]
        gold = [Span(span["start"], span["end"], "&") for span in row["spans"]]
        gold = [s if text.count(" ", s.start, s.end) < 5 else s._replace(mark="?") for s in gold]
        more = [
            s._replace(mark="?") for s in rules.mentions(text, words) if not overlapping(s, gold)
        ]
        yield with_marks(text, gold + more)


def _findings(row: Row) -> list[Row]:
    spans = [span for span in row["spans"] if span["type"] in ("Sign_symptom", "Disease_disorder")]
    return sorted(spans, key=lambda span: span["start"])


def _with_modifiers(text: str, span: Row) -> Span:
    start, end = span["start"], span["end"]
    kinds = (
        "Biological_structure",
        "Detailed_description",
        "Severity",
        "Texture",
        "Color",
        "Shape",
    )
    for modifier in sorted(span.get("modifiers", ()), key=lambda one: -one["start"]):
        first, last = modifier["start"], modifier["end"]
        if modifier["type"] not in kinds or not re.fullmatch(r"[\w -]{1,40}", text[first:last]):
            continue
        if text[last:start] in (" ", "-"):
            start = first
        elif modifier["type"] == kinds[0] and re.fullmatch(" (of|in) (the )?", text[end:first]):
            end = last
    return Span(
        start,
        end,
        {"NEG": "-", "UNCERTAIN": "%", "MAYBE_POS": "%"}.get(span.get("polarity", ""), ""),
    )


def _may_be_addressed(span: Span) -> Span:
    return span._replace(mark=f"{span.mark}.") if span.mark in "+%&" else span


def _restyled(note: str, grammar: Grammar, rng: random.Random) -> str:
    """With other names for its assessment, perhaps with headings run in, and with no bullets."""

    def renamed(found: re.Match[str]) -> str:
        rule = {"#A": rng.choice(["assessment_heading", "both_heading"]), "#P": "plan_heading"}
        if found[1] not in rule:
            return found[0]
        heading = grammar.expand(rule[found[1]])
        return heading[:3] + rng.choice([str.upper, str.capitalize])(heading[3:])

    note = MARKED.sub(renamed, note)
    if rng.random() < 0.7:
        note = re.sub(r"(\[#[^\]]*\]):?\s*\n", r"\1: ", note)
    return re.sub(r"(?m)^(?:[•-] *|\d+\. +)", "", note) if rng.random() < 0.7 else note


def _parts(note: str) -> Iterator[str]:
    """Runs of whole sections that are short enough for a batch. A long one is cut at a line."""
    while len(note) > LONGEST_NOTE:
        head = note[:LONGEST_NOTE]
        cuts = [found.start() for found in re.finditer(r"\n\[#[NHFMA]", head)]
        if cuts and cuts[-1] > LONGEST_NOTE // 4:
            yield note[: cuts[-1]]
            note = note[cuts[-1] + 1 :]
            continue
        cut = max(head.rfind("\n"), head.rfind(". ") + 1)
        yield note[:cut]
        if re.search(r"\[#[HFMAP]", head) or cut < 1:  # the rest would lack its heading
            return
        note = note[cut + 1 :]
    yield note
