"""Whether a note's findings are found, and whether each gets the right assertion."""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from stealth_model._io import StrPath
from stealth_model.answers.results import NoteFinding, Result
from stealth_model.coding.code_set import CATEGORY_LENGTH
from stealth_model.data.labels import alternatives
from stealth_model.evaluation.metrics.matching import check_share
from stealth_model.evaluation.studies.asking import Asker, Row, f1_rows, set_rows, share
from stealth_model.evaluation.studies.marked import (
    BASELINE,
    Marked,
    MarkedNotes,
    MarkedSentences,
    Source,
    Span,
)
from stealth_model.pipeline import Reconstructor
from stealth_model.progress import Progress

_LONGEST_NAME = 200  # in characters, on average; longer texts are notes
_THE_PATIENT_S = ("present", "historical", "possible")


def measure_findings(
    samples: Sequence[Source],
    *,
    index: StrPath = "icd10",
    min_confidence: float = 0.8,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each measure that each sample allows."""
    check_share("`min_confidence`", min_confidence)
    asker = Asker(Reconstructor(index, device=device, dtype=dtype, progress=progress), progress)
    rows: list[Row] = []
    for sample in samples:
        if isinstance(sample, MarkedNotes):
            own = _mentions(sample.spans, asker)
        elif isinstance(sample, MarkedSentences) and sample.asks == "time":
            own = _history(sample.rows, asker)
        elif isinstance(sample, MarkedSentences):
            own = _negation(sample.rows, asker, min_confidence)
        elif sample.labels and sum(map(len, sample.texts)) > _LONGEST_NAME * len(sample.texts):
            own = _categories(sample.texts, sample.labels, asker)
        else:
            own = _lists(sample.texts, asker)
        rows += [{"data": sample.name} | row for row in own]
    return pd.DataFrame(rows).fillna({"model": asker.reconstructor.encoder.name})


def _mentions(marked: dict[str, list[Span]], asker: Asker) -> Iterator[Row]:
    """A finding is right if it overlaps any span, whatever its status."""
    notes, right, given = asker.ask(list(marked)), 0, 0
    wanted: list[tuple[Span, list[NoteFinding]]] = []
    for text, spans in marked.items():
        over = [(span, _overlapping(notes[text], span.start, span.end)) for span in spans]
        right += len({one.evidence for _, some in over for one in some})
        given += len(notes[text].findings or ())
        wanted += [(span, some) for span, some in over if span.is_finding]
    found = [(span, some[0]) for span, some in wanted if some]
    yield from f1_rows("mention", right, given, len(found), len(wanted))
    for negated, measure in (
        (True, "negated not called present"),
        (False, "others not called absent"),
    ):
        wrong = "present" if negated else "absent"
        own = [(span, one) for span, one in found if span.negated == negated]
        yield share(measure, sum(one.assertion != wrong for _, one in own), len(own))
        yield from _rival(measure, [span.baseline for span, _ in own], negated)


def _history(marked: list[Marked], asker: Asker) -> Iterator[Row]:
    """A condition is found if a finding overlaps it."""
    notes, found = asker.ask([row.sentence for row in marked]), []
    for row in marked:
        words = r"\s*".join(map(re.escape, row.condition.split())).encode()
        if place := re.search(words, row.sentence.encode(), re.I):
            found += [(row, one) for one in _overlapping(notes[row.sentence], *place.span())[:1]]
    yield share("found", len(found), len(marked))
    for past, measure in (True, "historical called historical"), (False, "recent not called so"):
        own = [(row, one) for row, one in found if row.truth == past]
        yield share(
            measure, sum((one.assertion == "historical") == past for _, one in own), len(own)
        )
        yield from _rival(measure, [row.baseline for row, _ in own], past)


def _negation(marked: list[Marked], asker: Asker, least: float) -> Iterator[Row]:
    """A condition's right category is the one that it gets when it is sent alone."""

    def is_sure(result: Result) -> bool:
        return result.entry is not None and (result.confidence or 0) >= least

    alone = asker.ask([row.condition for row in marked])
    sure = [row for row in marked if is_sure(alone[row.condition])]
    notes = asker.ask([row.sentence for row in sure])
    found, misled = [], []
    for row in sure:
        wanted, note = alone[row.condition], notes[row.sentence]
        alike = [f for f in note.findings or () if asker.category(f) == asker.category(wanted)]
        # Of several in the category, judge the first with the very code, whatever it asserts.
        alike.sort(key=lambda finding: asker.code(finding.entry) != asker.code(wanted.entry))
        found += [(row, finding.assertion) for finding in alike[:1]]
        if row.truth:
            misled.append(asker.category(note.held_back(None)) == asker.category(wanted))

    yield share("confident alone", len(sure), len(marked))
    yield share("category found", len(found), len(sure))
    for negated, measure in (
        (True, "negated called absent"),
        (False, "affirmed called the patient's"),
    ):
        own = [(row, said) for row, said in found if row.truth == negated]
        right = ("absent",) if negated else _THE_PATIENT_S
        yield share(measure, sum(said in right for _, said in own), len(own))
        yield from _rival(measure, [row.baseline for row, _ in own], negated)
    yield share("negated, yet the message's answer", sum(misled), len(misled))


def _categories(texts: list[str], labels: list[str], asker: Asker) -> Iterator[Row]:
    """Under the default settings, against every diagnosis that a case mentions."""
    notes = asker.ask(texts)
    given = [_said(notes[text].held_back(None), _THE_PATIENT_S, asker) for text in texts]
    wanted = [{one.upper() for one in alternatives(label, CATEGORY_LENGTH)} for label in labels]
    yield from set_rows("category", given, wanted)


def _lists(names: list[str], asker: Asker) -> Iterator[Row]:
    """`names` are in a random order, and each stands in at most one list."""
    lists: list[list[str]] = []
    start = 0
    while len(some := names[start : start + 2 + len(lists) % 4]) >= 2:
        lists.append(some)
        start += len(some)
    alone = asker.ask(names)
    wanted = [{asker.category(alone[name]) for name in some} - {""} for some in lists]
    written = {
        "list": [_punctuated(some, number) for number, some in enumerate(lists)],
        "a name a line,": ["\n".join(some) for some in lists],
    }
    for style, texts in written.items():
        notes = asker.ask(texts)
        yield from set_rows(style, [_said(notes[t], ("present",), asker) for t in texts], wanted)


def _punctuated(names: list[str], number: int) -> str:
    between, before_last = [(", ", ", "), (", ", " and "), ("; ", "; ")][number % 3]
    return between.join(names[:-1]) + before_last + names[-1]


def _said(note: Result, assertions: Sequence[str], asker: Asker) -> set[str]:
    return {asker.category(one) for one in note.findings or () if one.assertion in assertions} - {
        ""
    }


def _overlapping(note: Result, start: int, end: int) -> list[NoteFinding]:
    placed = ((one, one.evidence) for one in note.findings or () if one.evidence)
    return [one for one, place in placed if place.start < end and start < place.end]


def _rival(measure: str, verdicts: list[bool | None], truth: bool) -> Iterator[Row]:
    if any(verdict is not None for verdict in verdicts):
        yield share(measure, verdicts.count(truth), len(verdicts), BASELINE)
