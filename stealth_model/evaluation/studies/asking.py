"""What the studies of notes share: sending real envelopes, and the rows of their tables."""

import math
from collections.abc import Sequence

from stealth_model.answers.results import Candidate, NoteFinding, Result
from stealth_model.coding.code_set import CATEGORY_LENGTH
from stealth_model.crypto import Key, encrypt
from stealth_model.evaluation.metrics.uncertainty import least_proportion
from stealth_model.evaluation.workspace import counted
from stealth_model.pipeline import Reconstructor
from stealth_model.progress import Progress

Row = dict[str, object]


class Asker:
    """Sends real envelopes, as a user would. Padding would only take longer."""

    def __init__(self, reconstructor: Reconstructor, progress: Progress | None = None) -> None:
        self.reconstructor, self.progress, self.key = reconstructor, progress, Key.generate()

    def ask(self, texts: Sequence[str]) -> dict[str, Result]:
        """Nothing is held back yet. `held_back(None)` gives a result as the defaults have it."""
        distinct, key = list(dict.fromkeys(texts)), self.key
        envelopes = (encrypt(text, key, pad=False) for text in counted(distinct, self.progress))
        least = 0 if self.reconstructor.calibration else None
        results = self.reconstructor.reconstruct(
            envelopes, key, top_k=1, min_confidence=least, findings=True, evidence=True
        )
        return dict(zip(distinct, results, strict=True))

    def code(self, entry: Candidate | None) -> str:
        return entry.cell(self.reconstructor.index.settings.group_by or "id") or "" if entry else ""

    def category(self, answer: Result | NoteFinding) -> str:
        builtin = self.reconstructor.index.settings.builtin
        return self.code(answer.entry)[: CATEGORY_LENGTH if builtin else None]


def share(measure: str, part: int, count: int, model: str | None = None) -> Row:
    value, low = part / count if count else math.nan, least_proportion(part, count)
    return {"measure": measure, "model": model, "count": count, "value": value, "value_low": low}


def f1_rows(name: str, right: int, given: int, found: int, wanted: int) -> list[Row]:
    """`right` of those `given` are right, and `found` of those `wanted` were found."""
    harmonic = 2 * right * found / max(right * wanted + found * given, 1)
    f1: Row = {"measure": f"{name} F1", "model": None, "count": wanted, "value": harmonic}
    return [share(f"{name} precision", right, given), share(f"{name} recall", found, wanted), f1]


def set_rows(name: str, given: Sequence[set[str]], wanted: Sequence[set[str]]) -> list[Row]:
    """Micro-averaged over the notes."""
    right = sum(len(one & other) for one, other in zip(given, wanted, strict=True))
    return f1_rows(name, right, sum(map(len, given)), right, sum(map(len, wanted)))
