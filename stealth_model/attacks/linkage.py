"""A.10: look a leaked embedding up in whatever share of the corpus the adversary holds."""

from collections.abc import Iterator

import numpy as np

from stealth_model.attacks.identifying import by_cosine
from stealth_model.attacks.measurement import AttackFinding, Attempt, compare
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.attacks.stolen_records import sealed_vectors
from stealth_model.attacks.words import words_recovered

SHARES = (1.0, 0.5, 0.2, 0.1, 0.05)


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    targets, corpus = sample.held_out[: settings.targets], sample.references
    truths, leaked = sample.texts[targets], sample.embeddings[targets]
    order = sample.rng("linkage").permutation(len(corpus))
    what = "the same, with the whole corpus and the reference's own embeddings"
    control = by_cosine(corpus[targets], corpus, sample.texts, truths, what)

    def link(vectors: np.ndarray, share: float, defence: str | None = None) -> AttackFinding:
        held = order[: round(share * len(order))]
        covered = np.isin(targets, held)
        attacker = by_cosine(vectors, corpus[held], sample.texts[held], truths)
        case = f"{share:.0%} of the corpus"
        return compare(
            f"sealed, {case}" if defence else case,
            "texts identified",
            truths,
            attacker,
            Attempt(covered / len(held), description="a random text of the adversary's corpus"),
            control,
            defence=defence,
            defended_case=None if defence else f"sealed, {case}",
            details={
                "coverage": covered.mean(),
                "words_recovered": words_recovered(truths, attacker.guesses).mean(),
            },
        )

    yield from (link(leaked, share) for share in SHARES)
    sealed = sealed_vectors(leaked, sample.space.fingerprint)
    yield from (link(sealed, share, "vault") for share in SHARES)
