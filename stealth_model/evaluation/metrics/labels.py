"""Scoring answers by their labels. ICD-10 codes are scored by category."""

import math
import re
from collections.abc import Sequence

import numpy as np

from stealth_model.coding.code_set import CATEGORY_LENGTH
from stealth_model.data.labels import agree, alternatives

_ICD_CODE = re.compile(r"[A-Z]\d[\dA-Z](\.[\dA-Z]{1,4}|\.?-.*)?", re.IGNORECASE)
_ICD_SHARE = 0.9


def are_icd_codes(labels: Sequence[str]) -> bool:
    parts = [part for label in labels for part in alternatives(label)]
    codes = sum(_ICD_CODE.fullmatch(part) is not None for part in parts)
    return bool(parts) and codes >= _ICD_SHARE * len(parts)


def icd_categories(labels: Sequence[str]) -> list[str]:
    return ["|".join(sorted(alternatives(label, CATEGORY_LENGTH))) for label in labels]


def agreement(
    truths: Sequence[str], answers: Sequence[str], length: int | None = None
) -> np.ndarray:
    """1 where the two share a label, 0 where they do not, and NaN where the truth has none."""
    pairs = zip(truths, answers, strict=True)
    return np.array([agree(*p, length) if alternatives(p[0]) else math.nan for p in pairs], float)
