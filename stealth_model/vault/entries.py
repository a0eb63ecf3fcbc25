"""What goes into a vault, and what a search finds."""

import unicodedata
from dataclasses import dataclass, field

import numpy as np

from stealth_model.crypto.envelope import MAX_ID_CHARACTERS, is_valid_id
from stealth_model.errors import StealthError


@dataclass(frozen=True, eq=False)
class Entry:
    """A subject is whoever can ask to be erased. `id` names the record among that subject's."""

    subject: str
    id: str
    vector: np.ndarray = field(repr=False)


@dataclass(frozen=True)
class Neighbour:
    subject: str
    id: str
    score: float


def subject_name(written: str) -> str:
    """One spelling for names that look alike, so that a shred cannot miss some of the records."""
    if not is_valid_id(written) or not written.strip():
        raise StealthError(
            f"A subject's name has 1 to {MAX_ID_CHARACTERS} characters. Choose another."
        )
    return unicodedata.normalize("NFC", written.strip())


def unit_rows(vectors: np.ndarray, dim: int) -> np.ndarray:
    """`vectors` [n, dim] scaled to length 1."""
    if vectors.ndim != 2 or vectors.shape[1] != dim:
        raise StealthError(f"This vault's vectors have {dim} dimensions. Use its embedding space.")
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise StealthError("A vector is zero or not finite. Leave out the texts that failed.")
    return (vectors / lengths).astype(np.float32)
