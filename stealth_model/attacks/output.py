"""What `reconstruct` prints about a text that is not in the corpus.

A score is the dot product of the secret embedding with a public vector. So each candidate gives
one linear equation, and as many as there are dimensions give the embedding itself.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stealth_model.attacks.inversion import METRIC, word_attempt
from stealth_model.attacks.measurement import AttackFinding, Attempt, compare
from stealth_model.attacks.probe import COMMONEST, WordProbe, unit, word_counts
from stealth_model.attacks.sample import MIN_PART, AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.crypto import Key, encrypt
from stealth_model.data import Record
from stealth_model.data.records import text_identity
from stealth_model.errors import StealthError
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.retrieval import Index

Clues = list[tuple[str, float]]
"""The ids of corpus entries, each with its cosine to the secret embedding."""

_SCORE_NOISE = 1e-8
_CODES = "codes only"


class Eavesdropper:
    """Knows the corpus and the model, which are public."""

    def __init__(self, index: Index, sample: AuditSample) -> None:
        self._vectors = index.vectors().astype(float)
        self._mean, self._covariance = self._vectors.mean(0), np.cov(self._vectors.T)
        self.probe = WordProbe([row.text for row in index], index.vectors(), sample.model_words)

    def estimate(self, clues: Clues) -> np.ndarray:
        """The likeliest embedding that fits the clues, if embeddings vary as the corpus's do."""
        entries = self._vectors[[int(entry) for entry, _ in clues]]
        surprise = np.array([score for _, score in clues]) - entries @ self._mean
        spread = entries @ self._covariance
        overlaps = spread @ entries.T + _SCORE_NOISE * np.eye(len(clues))
        return self._mean + np.linalg.solve(overlaps, surprise) @ spread


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    targets, config = sample.held_out[: settings.targets], sample.encoder.config
    truths, index, key = sample.texts[targets], _corpus(sample), Key.generate()
    most = min(max(sample.space.dim, settings.top_k), len(index))
    envelopes = [
        encrypt(t, key, scheme=settings.scheme, variants=config.variants, pad=False) for t in truths
    ]
    reconstructor = Reconstructor(index, sample.encoder, lookup="table")
    results = list(reconstructor.reconstruct(envelopes, key, top_k=most))

    eavesdropper, sizes = Eavesdropper(index, sample), word_counts(truths)
    baseline = word_attempt(truths, eavesdropper.probe.commonest(sizes), COMMONEST)

    def attack(clues: list[Clues]) -> tuple[Attempt, dict[str, float]]:
        estimates = np.stack([eavesdropper.estimate(some) for some in clues])
        cosines = (unit(estimates) * sample.references[targets]).sum(1)
        attempt = word_attempt(truths, eavesdropper.probe.guess(estimates, sizes))
        return attempt, {"embedding_cosine": cosines.mean()}

    control, _ = attack([_candidates(result, most) for result in results])
    control = replace(control, description=f"the same, with {most} candidates")
    printed = {}
    for top_k in dict.fromkeys([settings.top_k, 1]):
        printed[top_k], details = attack([_candidates(result, top_k) for result in results])
        case = f"{top_k} candidate{'s' * (top_k > 1)} with score{'s' * (top_k > 1)}"
        attempts = printed[top_k], baseline, control
        yield compare(case, METRIC, truths, *attempts, defended_case=_CODES, details=details)

    levels = {
        "match": (config.match_threshold + 1) / 2,
        "related": (config.related_threshold + config.match_threshold) / 2,
    }
    attempt, details = attack([_code(result, levels) for result in results])
    if (leak := printed[settings.top_k].mean - baseline.mean) > 0:
        details["leak_removed"] = 1 - (attempt.mean - baseline.mean) / leak
    attempts = attempt, baseline, control
    yield compare(_CODES, METRIC, truths, *attempts, defence=_CODES, details=details)


def _candidates(result: Result, top_k: int) -> Clues:
    return [(row["id"], row["score"]) for row in result.to_dict()["candidates"][:top_k]]


def _code(result: Result, levels: dict[str, float]) -> Clues:
    """The code here is the entry's id, which says the most that any column can."""
    row = result.codes_only("id")
    return [(row["entry_id"], levels[row["status"]])] if row["status"] in levels else []


def _corpus(sample: AuditSample) -> Index:
    """The known texts, or the given index less any target. A row's id is its position."""
    if sample.index is None:
        records = [Record("", text, {}) for text in sample.texts[sample.known]]
        vectors, group_by = sample.references[sample.known], None
    else:
        records, vectors = list(sample.index), sample.index.vectors()
        group_by = sample.index.settings.group_by
    secret = set(map(text_identity, sample.texts[sample.held_out]))
    kept = [
        n for n, r in enumerate(records) if text_identity(r.text) not in secret and vectors[n].any()
    ]
    if len(kept) < MIN_PART:
        raise StealthError("The corpus has too few entries besides the targets. Give a larger one.")
    rows = [replace(records[n], id=str(position)) for position, n in enumerate(kept)]
    return Index.from_vectors(vectors[kept], rows, sample.space, group_by=group_by)
