"""When two labels count as the same."""

import math
import re
from collections.abc import Sequence

import numpy as np

_ICD_CODE = re.compile(r"[A-Z]\d[\dA-Z](\.[\dA-Z]{1,4}|\.?-.*)?", re.IGNORECASE)
_ICD_SHARE = 0.9


def alternatives(label: str) -> set[str]:
    """A label may list several right answers, joined by `|`."""
    return {part.strip().casefold() for part in label.split("|")} - {""}


def are_icd_codes(labels: Sequence[str]) -> bool:
    parts = [part for label in labels for part in alternatives(label)]
    codes = sum(_ICD_CODE.fullmatch(part) is not None for part in parts)
    return bool(parts) and codes >= _ICD_SHARE * len(parts)


def icd_categories(labels: Sequence[str]) -> list[str]:
    """Each code's first three characters."""
    return ["|".join(sorted({code[:3] for code in alternatives(label)})) for label in labels]


def agreement(truths: Sequence[str], answers: Sequence[str]) -> np.ndarray:
    """1 where the two share a label, 0 where they do not, and NaN where the truth has none."""
    pairs = zip(map(alternatives, truths), map(alternatives, answers), strict=True)
    return np.array([bool(truth & answer) if truth else math.nan for truth, answer in pairs], float)
