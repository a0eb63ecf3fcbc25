"""From a leaked embedding back to words, for a text that is in no corpus of the adversary's."""

from collections.abc import Iterator, Sequence

import numpy as np

from stealth_model.attacks.ciphertext_only import token_accuracy
from stealth_model.attacks.decoder import Decoder, opening
from stealth_model.attacks.measurement import AttackFinding, Attempt, compare
from stealth_model.attacks.probe import COMMONEST, WordProbe, word_counts
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.attacks.stolen_records import sealed_vectors
from stealth_model.attacks.words import Texts, words_recovered

METRIC = "content words"


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    """Each attacker learns from the known texts' embeddings, sealed if the targets' are."""
    targets = sample.held_out[: settings.targets]
    truths, learnt = sample.texts[targets], sample.known[: len(targets)]
    sealed = sealed_vectors(sample.embeddings, sample.space.fingerprint)
    probe = WordProbe(
        sample.texts[sample.known], sample.embeddings[sample.known], sample.model_words
    )
    baseline = word_attempt(truths, probe.commonest(word_counts(truths)), COMMONEST)

    for name, attacker in (("word probe", _probe), ("decoder", _decoder)):
        open_guesses, own = attacker(sample, settings, sample.embeddings, [targets, learnt])
        (sealed_guesses,) = attacker(sample, settings, sealed, [targets])
        unsealed = word_attempt(truths, open_guesses, "the same, on unsealed embeddings")
        known = words_recovered(sample.texts[learnt], own)
        familiar = Attempt(known, description="the same, on texts that it has learnt from")
        for attempt, control, defence in (
            (unsealed, familiar, None),
            (word_attempt(truths, sealed_guesses), unsealed, "vault"),
        ):
            details = {"all_words_recovered": (attempt.scores == 1).mean()}
            if attacker is _decoder:
                openings = [opening(text) for text in truths]
                details["token_accuracy"] = token_accuracy(openings, attempt.guesses).mean()
            yield compare(
                f"{name}, {'sealed' if defence else 'unsealed'}",
                METRIC,
                truths,
                attempt,
                baseline,
                control,
                defence=defence,
                defended_case=None if defence else f"{name}, sealed",
                details=details,
            )


def word_attempt(truths: Texts, guesses: Sequence[str], description: str = "") -> Attempt:
    return Attempt(words_recovered(truths, guesses), guesses, description)


def _probe(
    sample: AuditSample, settings: Settings, vectors: np.ndarray, groups: list[np.ndarray]
) -> list[list[str]]:
    probe = WordProbe(sample.texts[sample.known], vectors[sample.known], sample.model_words)
    return [probe.guess(vectors[group], word_counts(sample.texts[group])) for group in groups]


def _decoder(
    sample: AuditSample, settings: Settings, vectors: np.ndarray, groups: list[np.ndarray]
) -> list[list[str]]:
    known = sample.known[: settings.decoder_texts]
    decoder = Decoder(
        sample.texts[known], vectors[known], sample.model_words, settings, sample.seed
    )
    return [decoder.write(vectors[group]) for group in groups]
