"""Whether a visit gets the codes that a coder gave it, in any layout, and on the right side."""

import random
import re
from collections.abc import Iterator, Sequence

import pandas as pd

from stealth_model._io import StrPath
from stealth_model.coding.code_set import CATEGORY_LENGTH, CodeSet, dotted
from stealth_model.coding.wording import side_of
from stealth_model.data.labels import alternatives
from stealth_model.errors import StealthError
from stealth_model.evaluation.metrics.matching import check_share
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.studies.asking import Asker, Row, set_rows, share
from stealth_model.pipeline import Reconstructor
from stealth_model.progress import Progress

SIDED_PHRASES = 300
_RENAMED = {
    "assessment and plan": ("A/P", "A&P", "Impression and plan"),
    "assessment|impression": ("Imp", "Dx", "Diagnosis"),
    "plan": ("Plan", "Recommendations"),
    "chief complaint|cc": ("CC", "Reason for visit"),
    "history of present illness|hpi": ("HPI", "Subjective"),
    "(past )?(medical )?history": ("PMH", "Background"),
    "family history": ("FHx",),
    "review of systems": ("ROS",),
    "(physical )?exam(ination)?": ("Exam", "O/E"),
}


def measure_visits(
    samples: Sequence[Sample],
    *,
    index: StrPath = "icd10",
    min_confidence: float = 0.9,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Each text is a note, and its label holds the visit's codes. Codes for review count too."""
    check_share("`min_confidence`", min_confidence)
    if unlabelled := [sample.name for sample in samples if not sample.labels]:
        raise StealthError(f"{unlabelled[0]} has no codes. Name their column with `label_column`.")
    asker = Asker(Reconstructor(index, device=device, dtype=dtype, progress=progress), progress)
    if asker.reconstructor.code_set is None:
        raise StealthError("That index gives no codes. Use `index=icd10`.")
    rows = [
        {"data": sample.name} | row
        for sample in samples
        for row in _codes(sample.texts, sample.labels or [], asker, min_confidence)
    ]
    rows += [{"data": "sided phrases"} | row for row in _sides(asker)]
    return pd.DataFrame(rows).fillna({"model": asker.reconstructor.encoder.name})


def run_in(note: str, rng: random.Random) -> str:
    """With its headings renamed and run in, and with no bullets, numbers or blank lines."""

    def renamed(found: re.Match[str]) -> str:
        names = (new for old, new in _RENAMED.items() if re.fullmatch(old, found[1], re.I))
        return rng.choice(next(names, (found[1].capitalize(),))) + ": "

    note = re.sub(r"(?m)^[ \t]*(?:[•*-]|\d+[.)]) +", "", note)
    note = re.sub(r"(?m)^(CC|HPI|[A-Z][A-Z ]{3,}[A-Z]|PLAN|EXAM):? *\n\s*", renamed, note)
    return re.sub(r"\n\s*\n", "\n", note)


def sided_phrases(code_set: CodeSet, rng: random.Random) -> dict[str, str]:
    """Short descriptions that end in a side and a site, as a clinician would put them."""
    phrases = {}
    for stem in code_set.stems.values():
        found = re.fullmatch(r"([\w' -]+?)(?:,| of| in) (left|right) ([\w ]+)", stem.description)
        if found and len(stem.description.split()) <= 7 and not stem.children:
            name, side, site = found[1].lower().replace("unspecified ", ""), found[2], found[3]
            short = rng.choice([side, side, side[0].upper()])
            ways = (
                f"{short} {site} {name}",
                f"{name} of the {side} {site}",
                f"{site} {name}, {side}",
            )
            if "other" not in name and stem.code[0] not in "VWXYZ":
                phrases[rng.choice(ways)] = side
    return dict(rng.sample(sorted(phrases.items()), min(SIDED_PHRASES, len(phrases))))


def _codes(texts: list[str], labels: list[str], asker: Asker, least: float) -> Iterator[Row]:
    rng, wanted = random.Random(0), [set(map(dotted, alternatives(label))) for label in labels]
    for layout, notes in ("", texts), (", run in", [run_in(text, rng) for text in texts]):
        results = asker.ask(notes)
        codes = [results[note].codes or () for note in notes]
        given = [{one.code for one in own} for own in codes]
        yield from set_rows(f"exact code{layout}:", given, wanted)
        cut = (
            [{code[:CATEGORY_LENGTH] for code in own} for own in some] for some in (given, wanted)
        )
        yield set_rows(f"category{layout}:", *cut)[-1]
        if not layout:
            pairs = zip(codes, wanted, strict=True)
            sure = [
                one.code in right for own, right in pairs for one in own if one.confidence >= least
            ]
            yield share("confident share", len(sure), sum(map(len, given)))
            yield share("confident and exactly right", sum(sure), len(sure))


def _sides(asker: Asker) -> Iterator[Row]:
    phrases = sided_phrases(CodeSet.load(), random.Random(0))
    results = asker.ask(list(phrases))
    given = [{side_of(one.description) for one in results[text].codes or ()} for text in phrases]
    pairs = list(zip(given, phrases.values(), strict=True))
    yield share("right side", sum(side in own for own, side in pairs), len(pairs))
    yield share("opposite side", sum(bool(own - {side, None}) for own, side in pairs), len(pairs))
