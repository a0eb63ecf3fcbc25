"""Was this text in the model's training set? A model embeds its own training texts best."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from sklearn.metrics import roc_auc_score, roc_curve

from stealth_model.answers.results import SCORE_DIGITS
from stealth_model.attacks.decoder import reseed
from stealth_model.attacks.measurement import AttackFinding, judge
from stealth_model.attacks.probe import unit
from stealth_model.attacks.sample import AuditSample, embed
from stealth_model.attacks.settings import Settings
from stealth_model.crypto import DEFAULT_SCHEME, Keyed, Unlocked
from stealth_model.crypto.ciphers import xor
from stealth_model.encoder import Encoder, EncoderConfig
from stealth_model.evaluation.metrics.uncertainty import resampled_interval

Statistic = Callable[[np.ndarray, np.ndarray], float]

FALSE_POSITIVES = 0.01

_RESAMPLES = 300
_CONTROL = EncoderConfig("byte", "bytes", 1, 64, 2, 128, key_bits=0, variants=1)
_CONTROL_TEXTS, _CONTROL_BYTES, _CONTROL_STEPS = 48, 48, 100


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    """Members are the known texts, which is what `stealth train` on the same data trains on."""
    fit = _fit(sample.embeddings, sample.references)
    groups = fit[sample.known], fit[sample.held_out]
    control_groups = _overfitted(sample, sample.held_out[: settings.targets])
    preset = sample.encoder.config.preset
    metrics: dict[str, tuple[Statistic, float]] = {
        "AUC": (auc, 0.5),
        "TPR at 1% FPR": (true_positive_rate, FALSE_POSITIVES),
    }
    for metric, (statistic, chance) in metrics.items():
        score, (low, high) = statistic(*groups), _interval(statistic, groups, sample)
        control_low, _ = _interval(statistic, control_groups, sample)
        yield AttackFinding(
            case="full (not trained here)" if preset == "full" else preset,
            metric=metric,
            score=score,
            low=low,
            high=high,
            baseline=chance,
            control=statistic(*control_groups),
            verdict=judge(score - chance, low - chance, control_low - chance),
            targets=len(fit),
            baseline_is="a guess without the model",
            control_is="the same, on a small model overfitted to a few of these texts",
            details={
                "member_cosine": float(groups[0].mean()),
                "other_cosine": float(groups[1].mean()),
            },
        )


def auc(members: np.ndarray, others: np.ndarray) -> float:
    return float(roc_auc_score(*_labelled(members, others)))


def true_positive_rate(members: np.ndarray, others: np.ndarray) -> float:
    return float(np.interp(FALSE_POSITIVES, *roc_curve(*_labelled(members, others))[:2]))


def _labelled(members: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(len(members) + len(others)) < len(members), np.r_[members, others]


def _interval(
    statistic: Statistic, groups: tuple[np.ndarray, np.ndarray], sample: AuditSample
) -> tuple[float, float]:
    """Both groups are resampled: the threshold at 1% is as uncertain as the rate above it."""
    return resampled_interval(groups, statistic, _RESAMPLES, batch=1, rng=sample.rng("membership"))


def _fit(embeddings: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The attacker's whole evidence: the cosine of `f` to `g`, less float32 noise."""
    return (embeddings * references).sum(1, dtype=float).round(SCORE_DIGITS)


@torch.enable_grad()
def _overfitted(sample: AuditSample, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Train a tiny `byte` model until it knows a few texts by heart, and attack that."""
    members = sample.known[:_CONTROL_TEXTS]
    places = np.r_[members, others]
    messages = [_opening(message) for message in sample.sealed(places, DEFAULT_SCHEME)]
    encoder = Encoder(_CONTROL, sample.space)
    reseed(encoder, torch.Generator().manual_seed(sample.seed))
    tokens = encoder.read(messages[: len(members)], "table")
    # Without their mean, the targets cannot be met by learning what all the texts share.
    references = sample.references[places] - sample.references.mean(0)
    wanted = torch.from_numpy(references[: len(members)])
    optimizer = torch.optim.Adam(encoder.parameters(), 5e-3, fused=True)
    for _ in range(_CONTROL_STEPS):
        optimizer.zero_grad()
        (-(encoder(tokens, "table").messages * wanted).sum()).backward()
        optimizer.step()
    fit = _fit(embed(encoder.eval(), messages), unit(references))
    return fit[: len(members)], fit[len(members) :]


def _opening(message: Unlocked) -> Unlocked:
    """The first few whole characters, so that the control costs the same for long texts."""
    (keyed,) = message.variants
    head = xor(keyed.ciphertext, keyed.keystream)[:_CONTROL_BYTES]
    size = len(head.decode(errors="ignore").encode())
    return Unlocked("", False, (Keyed(keyed.ciphertext[:size], keyed.keystream[:size], b"", b""),))
