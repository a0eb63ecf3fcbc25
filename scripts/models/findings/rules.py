"""Marks real notes by rule, for the head to learn from. Where the rules are unsure, they say so.

They read plaintext, and so are used only in training. The cues are model-written.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from scripts.models.findings.grammar import MARKED, Span
from scripts.models.findings.vocabulary import SMALL_WORDS

WORD = re.compile(r"[^\W_]+(?:['\u2019-][^\W_]+)*")
LONGEST_NAME, MOST_MODIFIERS, TRUSTED_WORDS = 6, 5, 7


def _any(words: str) -> str:
    return rf"\b(?:{'|'.join(line.strip(' |') for line in words.splitlines())})(?!\w)"


_HEADING = re.compile(
    r"(?m)(?:^[•\- ]*|(?<=\. )|(?<=\.  ))([A-Z][A-Za-z/&' -]{0,40}?) ?:|^([A-Z][A-Z/& -]{2,40})$"
)
_HEADINGS = {
    "X": "differential.*",
    "F": "family.*history.*|fhx?",
    "H": """(past|prior|previous).*(history|illnesses|surgeries)|pmhx?|psh
    |(medical|surgical) history""",
    "M": ".*(medications?|meds|allergies|immunizations).*",
    "A": ".*(assessment|impression|diagnos[ie]s|conclusions?)( ?(and|/|&) ?(plan|recomm).*)?",
    "P": "(treatment )?plans?|recommendations?",
    "S": """heent|eyes|ears|nose|throat|ent|neck|lungs|chest|heart|cardi.*|resp.*|pulmonary|abdomen
    |gi|gu|gastro.*|genit.*|extremities|skin|neuro.*|psych\\w*|musculo.*|msk|back|general|cv
    |endocrine|constitutional|vital signs|motor|sensory|rectal|breasts?|axis .*|cn|ms|bp|hr|rr
    |hemat.*|lymph.*""",
}
_SECTION_MARKS = {"H": "@", "F": "^", "M": "&", "X": "%"}
_SENTENCE_END = re.compile(r"(?<!\bDr)(?<!\bM[rs])(?<!\bMrs)(?<!\bvs)(?<!\b\w)[.?!]+(?=\s|$)|\n")
_RELATIVE = """mother|father|sisters?|brothers?|parents?|siblings?|aunts?|uncles?|grand\\w+|sons?
|mom|dad|daughters?|cousins?"""
# The first that matches at a place wins. `=` ends the reach of the cue before it.
_CUES = {
    "?": """not only|no (significant |interval )?(change|increase|improvement|relief)|whether
    |without (any )?(relief|improvement|contrast|difficulty|complications?)|not (sure|been able)
    |gram.negative""",
    "~": """(no|negative|(denies|not have)( any| a)?)( known| significant)? family history|if|risks?
    |should (he|she|there)|as needed for|p\\.?r\\.?n\\.?|prevent\\w*|prophylaxis|screening for
    |(watch|monitor) for|in case of|worried about|side effects|(return|call) for
    |vaccin\\w+ (for|against)""",
    "^": f"""family history
    |({_RELATIVE})(,? who)? (also )?(had|has|have|died|passed|with|was diagnosed)""",
    "%": """rule out|r/o|(cannot|not) (exclude|rule out)|possibl[ey]|probabl[ey]|likely|suspect(ed)?
    |suspicio(us|n)|concern(ing|ed)? for|suggest(s|ed|ing|ive)?|questionable|question of|presum\\w+
    |(may|might|could) (be|have|represent)|differential|versus|vs|evaluate for""",
    "-": """no|denie[sd]|denying|without|negative for|never|neither|nor|free of|absence of
    |ruled out for|resolution of|(not|n't)( \\w+)? (have|had|having|show|reveal|demonstrate|see
    |report\\w*|experienc\\w+|notic\\w+|complain\\w*|develop\\w*|appreciate|associated
    |accompanied)""",
    "=": """(day|week|month|hour|year)s?'? history|but|however|although|though|except|aside from
    |other than|apart from|positive for|present(s|ed|ing)|admitted|complain(s|ed|ing) of|comes? in
    |came|referred|here (today|for)|now|today|currently|endorses|admits|does (have|report)|seen for
    |(and|,) (he|she|i|we|the patient|there)|returns""",
    "@": """(past )?(medical |surgical )?history (of|is|was|significant|includ\\w+|notable
    |remarkable)|h/o|hx|status.post|s/p|previous|prior(?! to)|remote|old(?<!.old)""",
    "&": """not|because|due to|secondary to|which|who|since|after|as|given|for|known|when
    |and (has|had|is)""",
}
_CUE = re.compile(
    "|".join(f"({_any(re.sub(r'[(](?![?])', '(?:', w))})" for w in _CUES.values()), re.I
)
_LINK = r"[ :]*(?:(?:is|was|were|are|has|have|had|been|be|now|completely|also|all) )*"
_AFTER = {
    "%": rf"{_LINK}(?:(?:cannot|not) (?:be |been )?(?:excluded|ruled out)|suspected|possible"
    r"|considered)",
    "-": rf"{_LINK}(?:ruled out|excluded|negative(?! for)|absent|resolved|none|denied|disappeared"
    r"|not (?:seen|present|noted|identified|observed|found|detected)|no[.\n])",
    "~": r" (?:vaccin|shot|booster|prophyla|precaution|clinic\b|screen|risk|panel|center|prevent)",
    "@": r",? (?:(?:diagnosed |back )?in (?:\w+ )?(?:19|20)\d\d|as a child|\(?(?:19|20)\d\d\)"
    r"|(?:\w+ ){1,3}years (?:ago|earlier|before)|in the past(?! \w+ (?:day|week|month)))",
}
_TIMED = re.compile(r"\b(19|20)\d\d\b|years (ago|earlier|before)|previously|in the past", re.I)
_DETAIL = re.compile(
    r",? (?:(?:type|stage) (?:\d\w?|i+v?)|(?:left|right|bilateral)(?: \w+){0,2}(?=[.\n]|$))\b"
    r"| (?:exacerbation|flare|syndrome|disease|disorder)\b",
    re.I,
)
_NUMBERED = re.compile(r"\d+[.)] +")
_ASSESSMENT = re.compile(r"(\[#A[^\]]*\]:?\s*)(.*?)(?=\[#[NHFMAP]|\Z)", re.S)
_BARE_LINE = re.compile(r"(?m)^((?:[•-] *|\d+\. +)?)([A-Za-z\[][^\n.:]*[\w\]])(?=\.? *$)")
_CLAUSE = re.compile(
    _any("he|she|i|we|patient|is|was|has|will|continue|start|you|his|her|to"), re.I
)
_VERBS = """show showed showing reveal revealed revealing demonstrate demonstrated developed develop
reported report noted note experienced experiencing having confirmed indicated indicating found
including causing caused significant associated involving denied presenting evidence history patient
possible probable suspected known previous prior old new recent positive negative normal examination
exam time day days week weeks month months year years treatment current specific general follow-up
cm mm status post diagnosed following observed obvious apparent underlying past medical"""
VERBS = set(_VERBS.split())
"""And other words that stand before a name without being part of it."""


@dataclass(frozen=True)
class Words:
    """In lower case."""

    names: set[str]
    """Of conditions. Each is one or more words."""
    short_names: set[str]
    """Names only when they are in capitals."""
    doubtful: set[str]
    """They may be a finding, or part of one."""
    modifiers: set[str]
    sites: set[str]
    plain: set[str]
    """Common ones that are never a finding."""


def mark(text: str, words: Words) -> list[Span]:
    """The note's headings and mentions, and its words in doubt."""
    headings = list(_headings(text, words))
    spans, section, carried = list(headings), "N", "+"
    for heading, end in zip(
        [Span(0, 0, "#N"), *headings], [*(h.start for h in headings), len(text)], strict=True
    ):
        kind = heading.mark[1]
        section = section if kind in "SX" else kind
        carried = _SECTION_MARKS.get(kind if kind == "X" else section, "+")
        body = text[heading.end : end]
        # A labelled part holds reasoning, and only the lines after it can name another problem.
        own = _mark_section(body, words, carried, section, skip_first=kind in "SX")
        spans += [Span(heading.end + a, heading.end + b, m) for a, b, m in own]
    return spans


def mentions(text: str, words: Words) -> list[Span]:
    """Names with their modifiers, marked `+`, and words in doubt."""
    found = list(WORD.finditer(text))
    lower = [word[0].lower().replace("\u2019", "'") for word in found]
    joined = [False, *(text[a.end() : b.start()] in (" ", "  ") for a, b in pairwise(found)), False]
    inside = [False] * len(found)
    for first in range(len(found)):
        inside[first] |= found[first][0].isupper() and lower[first] in words.short_names
        for last in range(first, min(first + LONGEST_NAME, len(found))):
            name = " ".join(lower[first : last + 1])
            if name in words.names or name.removesuffix("s") in words.names:
                inside[first : last + 1] = [True] * (last + 1 - first)
            if not joined[last + 1]:
                break
    spans, last = [], -1
    for first in range(len(found)):
        if first <= last or not inside[first]:
            continue
        floor, last = max(last + 1, first - MOST_MODIFIERS), first
        while joined[last + 1] and inside[last + 1]:
            last += 1
        while first > floor and joined[first] and lower[first - 1] in words.modifiers:
            first -= 1
        if joined[last + 1] and lower[last + 1] in ("of", "in"):
            ahead = last + 2 + (joined[last + 2] and lower[last + 2] in ("the", "his", "her"))
            while ahead < len(found) and joined[ahead] and lower[ahead] in words.sites:
                last, ahead = ahead, ahead + 1
        end = found[last].end()
        while detail := _DETAIL.match(text, end):
            end = detail.end()
        spans.append(Span(found[first].start(), end, "+"))
        if first and joined[first] and _may_modify(lower[first - 1]):
            spans.append(Span(*found[first - 1].span(), "?"))
    spans += [
        Span(*word.span(), "?")
        for word, own in zip(found, lower, strict=True)
        if own in words.doubtful or (len(own) > 4 and own.removesuffix("s") in words.doubtful)
    ]
    sure = [span for span in spans if span.mark == "+"]
    return sure + [s for s in spans if s.mark == "?" and not overlapping(s, sure)]


def assertion(sentence: str, span: Span, others: Sequence[Span], default: str = "+") -> str:
    """The mark of the mention at `span`, from the cues before and just after it."""
    said, since = default, 0
    for cue in _CUE.finditer(sentence, 0, span.start):
        kind = list(_CUES)[(cue.lastindex or 1) - 1]
        if overlapping(Span(*cue.span(), ""), others):
            continue
        if kind == "=":
            said = default if default != "@" or cue[0].lower() in ("but", "however") else "&"
        elif kind == "&" and cue[0].lower() not in ("not", "known"):
            follows_cue = not sentence[since : cue.start()].strip() or cue[0].lower() == "for"
            said = said if said == default or follows_cue else "&"
        elif kind in "?&":
            said = "&"
        elif said in "^~" and kind in "-@%":
            said = "~" if kind == "-" else said
        elif not (said == "-" and kind in "@%"):
            said = kind
        since = cue.end()
    between = [
        word
        for word in WORD.finditer(sentence, since, span.start)
        if word[0].lower() not in SMALL_WORDS and not overlapping(Span(*word.span(), ""), others)
    ]
    if said != default and len(between) > (2 if said == "%" else TRUSTED_WORDS):
        return "&"
    after = (m for m, cue in _AFTER.items() if re.match(cue, sentence[span.end :] + "\n", re.I))
    if said in "+@" and (later := next(after, None)):
        return later
    unsure = re.search(
        rf"{_AFTER['-']}|{_AFTER['%']}|{_any('versus|vs')}", sentence[span.end :], re.I
    )
    has_kin = re.search(_any(f"{_RELATIVE}|wife|husband"), sentence, re.I)
    return "&" if said == "+" and (unsure or has_kin or _TIMED.search(sentence)) else said


def overlapping(span: Span, others: Sequence[Span]) -> bool:
    return any(other.start < span.end and span.start < other.end for other in others)


def sentence_bounds(text: str) -> Iterator[tuple[int, int]]:
    return pairwise([0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)])


def _headings(text: str, words: Words) -> Iterator[Span]:
    for found in _HEADING.finditer(text):
        group = found.lastindex or 1
        name = found[group].strip()
        kinds = (
            k for k, p in _HEADINGS.items() if re.fullmatch(p.replace("\n    ", ""), name, re.I)
        )
        kind = next(kinds, "N" if name.isupper() else "S")
        is_finding = any(span.mark == "+" for span in mentions(name, words))
        if kind not in "NS" or (len(name.split()) <= 5 and not is_finding):
            yield Span(*found.span(group), f"#{kind}")


def _mark_section(
    body: str, words: Words, default: str, section: str, skip_first: bool
) -> Iterator[Span]:
    sentences = []
    for start, end in sentence_bounds(body):
        sentence, own = body[start:end], mentions(body[start:end], words)
        sure = [span for span in own if span.mark == "+"]
        line = body[:start].rpartition("\n")[2] if "\n" in body[:start] or not skip_first else "x"
        opens = not re.search("[a-z]", line, re.I)
        is_problem = section in "AP" and _is_problem(sentence, own, opens, section)
        if is_problem and (whole := _whole_line(sentence, own)):
            own = sure = [whole]
        marks = [assertion(sentence, s, sure, default) if s in sure else "?" for s in own]
        sentences.append((start, sentence, is_problem, zip(own, marks, strict=True)))
    in_prose = section == "A" and not skip_first and not any(s[2] for s in sentences)
    for start, sentence, is_problem, marked in sentences:
        remarks = re.search(r"\w.*?(: | - |$)", sentence, re.S)
        for span, said in marked:
            named = is_problem and remarks is not None and span.start < remarks.end()
            flag = "!" if named and said in "+@%^&" else "." if in_prose and said in "+%&" else ""
            yield Span(start + span.start, start + span.end, said + flag)


def _is_problem(sentence: str, own: list[Span], opens_line: bool, section: str) -> bool:
    """Whether a sentence of an assessment or a plan is a problem's own line."""
    head = re.split(r"(?<=\w)(?:: | - |, which)", sentence)[0]
    if not own or _CLAUSE.search(head.replace("due to", "").replace("secondary to", "")):
        return False
    before = len(WORD.findall(_NUMBERED.sub("", sentence[: min(own).start])))
    bare = before == 0 and len(WORD.findall(sentence[min(own).end :])) == 0
    return bare or (opens_line and before <= (3 if section == "A" else 0))


def _whole_line(sentence: str, own: list[Span]) -> Span | None:
    """A short problem line with no cue in it is one name, whichever of its words are known."""
    line = re.fullmatch(r"(?:\W|\d+[.)])*([A-Za-z][\w' -]*\w)\W*", sentence)
    if not line or _CUE.search(sentence) or sum(span.mark == "+" for span in own) > 1:
        return None
    names = line[1].lower().split()
    small = SMALL_WORDS.intersection(names) - {"of", "the"}
    return (
        Span(*line.span(1), "+")
        if len(names) <= 7 and not small and "new" not in names[0]
        else None
    )


def with_unknown_problems(marked: str) -> str:
    """An assessment's first or numbered lines name problems, even where no word is known.

    Its other bare lines may, so they get no label.
    """

    def line(found: re.Match[str]) -> str:
        lead, text = found[1], MARKED.sub(lambda own: own[2] if own[1] == "?" else own[0], found[2])
        words = text.lower().split()
        if not _whole_line(text, []) or "[" in text or VERBS.intersection(words) or len(text) < 4:
            return found[0]
        is_sure = (found.start() == 0 or re.search(r"\d", lead)) and not _CLAUSE.search(text)
        return f"{lead}[{'+!' if is_sure else '?'}{text}]"

    return _ASSESSMENT.sub(lambda found: found[1] + _BARE_LINE.sub(line, found[2]), marked)


def _may_modify(word: str) -> bool:
    return word not in SMALL_WORDS and not (word.endswith("s") or _CUE.match(word) or word in VERBS)
