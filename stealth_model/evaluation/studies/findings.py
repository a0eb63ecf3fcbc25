"""Whether a note's findings are found, whether each is rightly present or absent, and the cost."""

import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stealth_model._io import StrPath
from stealth_model.answers.results import Candidate, NoteFinding, Result
from stealth_model.coding.code_set import CATEGORY_LENGTH
from stealth_model.crypto import MAX_TEXT_BYTES, Key, encrypt
from stealth_model.data import Record, column_names, load_records
from stealth_model.data.labels import label_of
from stealth_model.data.tables import fold
from stealth_model.errors import StealthError
from stealth_model.evaluation.metrics.matching import check_share
from stealth_model.evaluation.metrics.uncertainty import least_proportion
from stealth_model.evaluation.samples import MAX_LIMIT, Sample, source_name
from stealth_model.evaluation.workspace import counted
from stealth_model.pipeline import Reconstructor
from stealth_model.progress import Progress

BASELINE = "baseline"
"""An optional column with another system's verdict on `negated`, and the name of its rows."""
TIMED_ROUNDS = 15
# The work depends on a note's size alone, so any note of a hundred words would do.
TIMED_NOTE = (
    "A 67-year-old woman with hypertension, type 2 diabetes and gout presents with three days of "
    "productive cough and fever. She denies chest pain, hemoptysis or leg swelling. Her mother had "
    "breast cancer and her father died of a stroke. She takes lisinopril, metformin and "
    "allopurinol every day. On examination she is alert and comfortable, with scattered wheezes "
    "and no edema. The abdomen is soft. A chest film shows no pneumonia and no pleural effusion. "
    "This is most likely acute bronchitis. She will rest, drink fluids, use an inhaler as needed "
    "and come back to the clinic in about one week."
)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

Row = dict[str, object]


class Marked(NamedTuple):
    sentence: str
    condition: str
    negated: bool
    baseline: bool | None = None


@dataclass(frozen=True)
class MarkedSentences:
    """Sentences, each with one of its conditions and whether it rules that out."""

    name: str
    rows: list[Marked] = field(repr=False)


def load_source(
    source: StrPath, *, column: str | None = None, limit: int = MAX_LIMIT, seed: int = 0
) -> MarkedSentences | Sample:
    """A file with a `condition` or a `negated` column is marked sentences. Any other is names."""
    name = source_name(source)
    columns = set(map(fold, column_names(source))) if Path(source).is_file() else set()
    if columns.isdisjoint({"condition", "negated"}):
        names = Sample.load(source, column=column, limit=limit, seed=seed)
        if len(names.texts) < 2:
            raise StealthError(f"{name} has too few names to make a list. Give two or more.")
        return names
    rows = []
    for record in load_records(source, column=column):
        condition = label_of(record, "condition", name)
        if not condition or max(len(t.encode()) for t in (condition, record.text)) > MAX_TEXT_BYTES:
            raise StealthError(
                f"Row {record.id} of {name} has no condition, or is over {MAX_TEXT_BYTES:,} bytes. "
                "Correct it."
            )
        baseline = _truth(record, BASELINE, name) if BASELINE in columns else None
        rows.append(Marked(record.text, condition, _truth(record, "negated", name), baseline))
    if not rows:
        raise StealthError(f"{name} has no sentences. Put one in each row's text column.")
    return MarkedSentences(name, random.Random(seed).sample(rows, min(limit, len(rows))))


def measure_findings(
    samples: Sequence[MarkedSentences | Sample],
    *,
    index: StrPath = "icd10",
    min_confidence: float = 0.8,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each measure. A condition's right category is the one that it gets when alone."""
    check_share("`min_confidence`", min_confidence)
    asker = Asker(Reconstructor(index, device=device, dtype=dtype, progress=progress), progress)
    asker.ask([TIMED_NOTE], findings=True)  # a model without a head is refused before any work
    rows: list[Row] = []
    for sample in samples:
        if isinstance(sample, MarkedSentences):
            own = _negation(sample.rows, asker, min_confidence)
        else:
            own = _lists(sample.texts, asker)
        rows += [{"data": sample.name} | row for row in own]
    rows += [{"data": "100 words"} | _time(asker, pad) for pad in (False, True)]
    return pd.DataFrame(rows).fillna({"model": asker.reconstructor.encoder.name})


class Asker:
    """Sends real envelopes, as a user would."""

    def __init__(self, reconstructor: Reconstructor, progress: Progress | None = None) -> None:
        self.reconstructor, self.progress, self.key = reconstructor, progress, Key.generate()

    def ask(self, texts: Sequence[str], *, findings: bool = False) -> dict[str, Result]:
        distinct = list(dict.fromkeys(texts))
        envelopes = (encrypt(text, self.key) for text in counted(distinct, self.progress))
        results = self.reconstructor.reconstruct(envelopes, self.key, top_k=1, findings=findings)
        return dict(zip(distinct, results, strict=True))

    def code(self, entry: Candidate | None) -> str:
        return entry.cell(self.reconstructor.index.settings.group_by or "id") or "" if entry else ""

    def category(self, answer: Result | NoteFinding) -> str:
        builtin = self.reconstructor.index.settings.builtin
        return self.code(answer.entry)[: CATEGORY_LENGTH if builtin else None]


def _negation(marked: list[Marked], asker: Asker, least: float) -> Iterator[Row]:
    def is_sure(result: Result) -> bool:
        return result.entry is not None and (result.confidence or 0) >= least

    alone = asker.ask([row.condition for row in marked])
    sure = [row for row in marked if is_sure(alone[row.condition])]
    notes = asker.ask([row.sentence for row in sure], findings=True)
    found, misled = [], []
    for row in sure:
        wanted, note = alone[row.condition], notes[row.sentence]
        alike = [f for f in note.findings or () if asker.category(f) == asker.category(wanted)]
        # Of several in the category, judge the first with the very code, whatever it asserts.
        alike.sort(key=lambda finding: asker.code(finding.entry) != asker.code(wanted.entry))
        found += [(row, finding.assertion) for finding in alike[:1]]
        if row.negated:
            misled.append(is_sure(note) and asker.category(note) == asker.category(wanted))

    yield _share("confident alone", len(sure), len(marked))
    yield _share("category found", len(found), len(sure))
    for negated, kind, right in (True, "negated", "absent"), (False, "affirmed", "present"):
        own = [(row, said) for row, said in found if row.negated == negated]
        measure = f"{kind} called {right}"
        yield _share(measure, sum(said == right for _, said in own), len(own))
        if any(row.baseline is not None for row in marked):
            agreed = sum(row.baseline == negated for row, _ in own)
            yield _share(measure, agreed, len(own)) | {"model": BASELINE}
    yield _share("negated, yet the confident plain answer", sum(misled), len(misled))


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
        "unpunctuated list": ["\n".join(some) for some in lists],
    }
    for style, texts in written.items():
        notes = asker.ask(texts, findings=True)
        given = [
            {asker.category(f) for f in notes[text].findings or () if f.assertion == "present"}
            - {""}
            for text in texts
        ]
        right = sum(len(one & other) for one, other in zip(wanted, given, strict=True))
        yield _share(f"{style} precision", right, sum(map(len, given)))
        yield _share(f"{style} recall", right, sum(map(len, wanted)))


def _punctuated(names: list[str], number: int) -> str:
    between, before_last = [(", ", ", "), (", ", " and "), ("; ", "; ")][number % 3]
    return between.join(names[:-1]) + before_last + names[-1]


def _time(asker: Asker, pad: bool) -> Row:
    envelope = encrypt(TIMED_NOTE, asker.key, pad=pad)

    def milliseconds(findings: bool) -> float:
        started = time.perf_counter()
        list(asker.reconstructor.reconstruct([envelope], asker.key, findings=findings))
        return 1000 * (time.perf_counter() - started)

    rounds = [(milliseconds(False), milliseconds(True)) for _ in range(TIMED_ROUNDS)]
    plain, whole = map(statistics.median, zip(*rounds, strict=True))
    measure = "time against plain" + (", padded" if pad else "")
    figures = {"value": whole / plain, "plain_ms": plain, "findings_ms": whole}
    return {"measure": measure, "model": None, "count": TIMED_ROUNDS} | figures


def _share(measure: str, part: int, count: int) -> Row:
    value, low = part / count if count else math.nan, least_proportion(part, count)
    return {"measure": measure, "model": None, "count": count, "value": value, "value_low": low}


def _truth(record: Record, column: str, name: str) -> bool:
    truth = _TRUTHS.get(label_of(record, column, name).casefold())
    if truth is None:
        raise StealthError(f"Row {record.id} of {name} needs true or false as its {column}.")
    return truth
