"""The Official Guidelines' conventions, which change a visit's codes in the light of each other.

Excludes1 and "code first" come from the code list. "With" is in the Alphabetic Index, which is no
part of that list, so its pairs and the symptoms of each illness stand here, model-written.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from stealth_model.answers.results import Evidence
from stealth_model.coding.code_set import CATEGORY_LENGTH, CodeSet, ranges_in, within
from stealth_model.coding.wording import side_of

remembered = lru_cache(1 << 16)
"""For facts of the code list alone, which one visit after another asks for."""

_DIABETES, _HYPERTENSION = "E08-E13", "I10-I13"
# An illness, another that it is taken to cause, their code, and whether the second keeps its own.
# A code that begins with a full stop is in the first illness's category.
_WITH = (
    ("I10-I11", "N18.5-N18.6", "I12.0", True),
    ("I10-I11", "N18", "I12.9", True),
    ("I10, I11.9", "I50", "I11.0", True),
    ("I10", "I51.4-I51.9", "I11.9", False),
    (_DIABETES, "N18", ".22", True),
    (_DIABETES, "G60.9, G62.9", ".40", False),
    (_DIABETES, "H35.0, H35.9", ".319", False),
    (_DIABETES, "H25-H26", ".36", False),
    (_DIABETES, "I73.9", ".51", False),
    (_DIABETES, "K31.84", ".43", True),
    (_DIABETES, "L97.4-L97.5", ".621", True),
    (_DIABETES, "L97, L98.4", ".622", True),
    (_DIABETES, "M86", ".69", True),
    (_DIABETES, "R73.9", ".65", False),
    (_DIABETES, "E16.2", ".649", False),
    ("D64.9", "N18", "D63.1", True),
    ("I25.10", "I20.0", "I25.110", False),
    ("I25.10", "I20", "I25.119", False),
    ("J44.9", "J12-J22", "J44.0", True),
    ("K21.9", "K20.9", "K21.00", False),
    ("R11.0", "R11.1", "R11.2", False),
)
# What a combination code asks to have beside it, where the note gave no more of it.
_COMPANIONS = {
    "I11.0, I13.0, I13.2": "I50.9",
    "I12-I13, E10.22, E11.22": "N18.9",
    "E10.621, E11.621": "L97.509",
}
_INFECTIONS = "A00-B99, H66, J00-J22, K35, K57, K81, L02-L03, N10-N12, N39.0, U07"
_OF_A_LIMB = "M25.4-M25.6, M79.6, M79.89, R22.3-R22.4, R52"
_EXPLAINED_BY = {
    "R05, R06, R07.0, R07.1, R09": "A15, I26, J00-J99, U07",
    "R06.0, R60": "I11.0, I13, I50",
    "R50, R53.8, R68.83, M79.1": _INFECTIONS,
    "R07.2-R07.9": "I20-I30, J12-J18, J93, M94.0, S20-S22",
    "R10-R14, R19": "A00-A09, K20-K87, N10-N12, N20-N23",
    "R30-R39": "N10-N42",
    "R51": "G43-G44, J01, J32, S06",
    "R11, H53.14": "G43, H81",
    "R42": "H81, I95",
    "R56": "G40",
    "R00": "I47-I49",
    "R03.0": _HYPERTENSION,
    "R73": _DIABETES,
    "R21, L29": "B00-B09, B35-B37, L00-L28, L30-L99",
    "R20": "G54-G63, M54.1",
    "R41": "F01-F05, G30",
    "H92.0": "H60-H70",
    "T14.8-T14.9": "S00-S99",
    "M54.2, M54.5, M54.6, M54.9": "M43-M51, M54.1, M54.3, M54.4, S13, S16, S22, S23, S32-S39",
    _OF_A_LIMB: "G56-G57, I82, L03, M00-M24, M65-M77, S40-S99",
}
_REGIONS = {
    "shoulder": "shoulder|rotator|clavic|upper end of .*humerus|upper arm",
    "elbow": "elbow|epicondyl|olecranon",
    "hand": "wrist|hand|finger|thumb|carpal|radius|colles",
    "hip": r"\bhip|femur|thigh|trochanter",
    "knee": "knee|patell|menisc|cruciate",
    "foot": "ankle|foot|toe|tars|malleol|calcane|achilles|hallux",
}


@dataclass(frozen=True)
class Draft:
    code: str
    confidence: float
    alternatives: tuple[str, ...] = ()
    evidence: Evidence | None = None


def apply_conventions(drafts: list[Draft], code_set: CodeSet) -> list[Draft]:
    """`drafts` are in the note's order, which stays unless the list puts another code first."""

    def is_repeated(one: Draft, other: Draft) -> bool:
        return one.code == other.code or is_vaguer(one.code, other.code, code_set)

    def is_explained(one: Draft, other: Draft) -> bool:
        return _explains(other.code, one.code, code_set)

    def is_excluded(one: Draft, other: Draft) -> bool:
        """A note points from the wrong code to the right one. If both have one, the surer stays."""
        stays = one.confidence > other.confidence and _refers(other, one, "excludes1", code_set)
        return not stays and _refers(one, other, "excludes1", code_set)

    drafts = _without(_combined(_without(drafts, is_repeated)), is_repeated)
    drafts = _without(_without(drafts, is_explained), is_excluded, as_alternative=True)
    ordered: list[Draft] = []
    for draft in drafts:
        later = (n for n, one in enumerate(ordered) if _refers(one, draft, "code_first", code_set))
        ordered.insert(next(later, len(ordered)), draft)
    return ordered


@remembered
def region_of(description: str) -> str | None:
    return next((name for name, w in _REGIONS.items() if re.search(w, description, re.I)), None)


def _without(
    drafts: list[Draft], yields: Callable[[Draft, Draft], bool], as_alternative: bool = False
) -> list[Draft]:
    """Those that yield to no other. Of two that yield to each other, the earlier stays."""
    kept = dict(enumerate(drafts))
    for at, draft in reversed(list(kept.items())):
        winner = next((n for n, one in kept.items() if n != at and yields(draft, one)), None)
        if winner is not None:
            del kept[at]
            if as_alternative:
                others = (draft.code, *kept[winner].alternatives)
                kept[winner] = replace(kept[winner], alternatives=others)
    return list(kept.values())


def _combined(drafts: list[Draft]) -> list[Draft]:
    result = list(drafts)
    for firsts, seconds, code, keeps_second in _WITH if len(drafts) > 1 else ():
        first, second = _find(drafts, firsts), _find(result, seconds)
        if first and second and not (code == "I12.9" and _find(result, "I12")):
            code = first.code[:CATEGORY_LENGTH] + code if code[0] == "." else code
            both = Draft(
                code, min(first.confidence, second.confidence), (first.code,), first.evidence
            )
            place = min(result.index(one) for one in (first, second) if one in result)
            result.insert(place, both)
            is_replaced = not within(first.code, ranges_in(_DIABETES)) or first.code.endswith(".9")
            gone = [*[first] * is_replaced, *[second] * (not keeps_second)]
            result = [one for one in result if one not in gone]
    heart, kidney = _find(result, "I11"), _find(result, "I12")
    if kidney and (heart or _find(result, "I50")):
        failing, is_last_stage = bool(_find(result, "I11.0, I50")), kidney.code == "I12.0"
        code = [["I13.10", "I13.11"], ["I13.0", "I13.2"]][failing][is_last_stage]
        result = [replace(one, code=code) if one in (heart, kidney) else one for one in result]
    for codes, companion in _COMPANIONS.items():
        if (own := _find(result, codes)) and not _find(result, companion[:CATEGORY_LENGTH]):
            result.append(replace(own, code=companion, alternatives=()))
    return result


def _find(drafts: list[Draft], codes: str) -> Draft | None:
    return next((draft for draft in drafts if within(draft.code, ranges_in(codes))), None)


@remembered
def is_vaguer(code: str, other: str, code_set: CodeSet) -> bool:
    """Whether it is an unspecified code under the same heading as a more specific `other`."""
    stem, description = code_set.stem(code), code_set.description(code) or ""
    is_vague = re.search("(?i)unspecified|without complications", description)
    if not (stem and stem.parent and is_vague):
        return False
    heading = next((up for up in list(stem.lineage())[1:] if not up.code.endswith("9")), stem)
    is_under = other != code and other.startswith(heading.code) and not side_of(description)
    illness = (code_set.description(other) or "").lower().partition(" with ")[0]
    return is_under and "unspecified" not in illness


@remembered
def _explains(diagnosis: str, symptom: str, code_set: CodeSet) -> bool:
    for symptoms, diagnoses in _EXPLAINED_BY.items():
        if within(symptom, ranges_in(symptoms)) and within(diagnosis, ranges_in(diagnoses)):
            texts = [code_set.description(code) or "" for code in (symptom, diagnosis)]
            (region, its_region), sides = map(region_of, texts), set(map(side_of, texts))
            if symptoms != _OF_A_LIMB or (
                region in (None, its_region) and sides != {"left", "right"}
            ):
                return True
    return False


def _refers(draft: Draft, other: Draft, note: str, code_set: CodeSet) -> bool:
    """Whether that kind of note, at the code or above it, names the other."""
    stem = code_set.stem(draft.code)
    lineage = stem.lineage() if stem else ()
    return any(
        within(other.code, ranges) and not within(draft.code, ranges)
        for ranges in (getattr(one, note) for one in lineage)
    )
