"""The paper's claims, each judged by a rule against the figures in a folder."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stealth_model._io import StrPath
from stealth_model.evaluation.figures import Figures, shipped_folder
from stealth_model.evaluation.harness import BASELINE

REPLICATES = "replicates"
WITH_CHANGE = "replicates with a stated change"
FAILS = "does not replicate"
NOISE = "within noise"
NOT_TRIED = "not tried at this scale"

Measure = Callable[[pd.DataFrame], pd.Series]
"""From a study's rows to one figure for each model."""

_LEAST_CHANGED_FIRST = ("paper", "byte", "full", "fast")
_CANCELS = "The model is given the keystream, and cancels it"
_CHANGES = {
    "byte": f"{_CANCELS}.",
    **dict.fromkeys(
        ("full", "fast"), f"{_CANCELS}, then reads word pieces into a pretrained encoder."
    ),
}


@dataclass(frozen=True)
class Claim:
    claim: str
    source: str
    paper: float
    """The paper's figure."""
    measure: Measure
    least: float = -math.inf
    most: float = math.inf
    change: str | None = None
    """What reaching it took, where that is not only the model's own change."""
    noise: Callable[[pd.DataFrame], float] | None = None
    """How far chance could move the figure. One that is this near to `least` settles nothing."""


def _mean(column: str, **where: Any) -> Measure:
    def measure(rows: pd.DataFrame) -> pd.Series:
        for name, value in where.items():
            rows = rows[rows[name] == value]
        return rows.groupby("model")[column].mean()

    return measure


def _exact_match_at(coverage: float) -> Measure:
    return _mean("exact_match", coverage=coverage)


def _rate(outcome: str) -> Measure:
    return _mean(f"{outcome}_rate", threshold=0.98, corpus="10% coverage")


def _share_of_baseline(rows: pd.DataFrame) -> pd.Series:
    scores = rows.pivot(index="data", columns="model", values="score")
    return scores.div(scores[BASELINE], axis=0).min()


def _worst_scheme(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby(["model", "scheme"])["cosine"].mean().groupby("model").min()


def _lead(column: str, winner: str, *losers: str) -> Measure:
    """How far one trial leads the best of some others. `{}` in their names is the preset."""

    def measure(rows: pd.DataFrame) -> pd.Series:
        scores = rows.set_index("model")[column]
        return pd.Series(
            {
                preset: scores.get(winner.format(preset), math.nan)
                - scores.reindex([name.format(preset) for name in losers]).max()
                for preset in ("paper", "byte")
            }
        ).dropna()

    return measure


def _eq13(rows: pd.DataFrame) -> pd.Series:
    return rows.set_index("model")["cosine"].filter(["eq13"]).rename({"eq13": "byte"})


def _lead_over_rivals(rows: pd.DataFrame) -> pd.Series:
    best = rows.groupby("kind")["bleu_4"].max()
    return pd.Series({"byte": best["sie"] - best["rival"]})


def _noise_of_lead(rows: pd.DataFrame) -> float:
    """Two standard errors of a gap between mean scores, whose variance is at most p(1 - p)."""
    best = rows[rows.kind.isin(["sie", "rival"])].groupby("kind")["bleu_4"].max()
    return 2 * math.sqrt((best * (1 - best)).sum() / rows["texts"].min())


# By the study that measures them.
# A level counts as reached within 0.02 or so, and an effect if it is half as large as reported.
CLAIMS = {
    "downstream": [
        Claim(
            "Embeddings can replace the plaintext's (share of its score, worst task)",
            "Sections 5, 6",
            1.0,
            _share_of_baseline,
            0.98,
        ),
    ],
    "benchmark": [
        Claim("Cosine to the plaintext's embedding", "Table 26", 0.9998, _mean("cosine"), 0.98),
        Claim("BLEU-4 at full coverage", "Table 26", 0.998, _mean("bleu_4"), 0.98),
        Claim("ROUGE-L at full coverage", "Table 26", 0.999, _mean("rouge_l"), 0.98),
        Claim("METEOR at full coverage", "Table 26", 0.999, _mean("meteor"), 0.98),
        Claim("BERTScore F1 at full coverage", "Table 26", 0.9998, _mean("bertscore_f1"), 0.98),
        Claim("Every scheme works (cosine under the worst)", "Table 28", 1.0, _worst_scheme, 0.98),
    ],
    "alignment": [
        Claim(
            "Each dimension follows the plaintext's (Pearson)",
            "A.16",
            0.99,
            _mean("dimension_pearson"),
            0.97,
        ),
    ],
    "clustering": [
        Claim(
            "Clusters agree with the plaintext's (ARI, same seed)",
            "Tables 19, 20",
            0.94,
            _mean("ari_same_seed"),
            0.92,
        ),
        Claim("Alignment error", "Tables 19, 20", 1.6e-6, _mean("alignment_error"), most=3.2e-6),
    ],
    "coverage": [
        Claim("Exact match at 50% coverage", "Table 24", 0.95, _exact_match_at(0.5), 0.93),
        Claim("Exact match at 5% coverage", "Table 24", 0.55, _exact_match_at(0.05), 0.53),
    ],
    "thresholds": [
        Claim("False matches at threshold 0.98", "Table 25", 0.04, _rate("false_match"), most=0.06),
        Claim("No-match rate at threshold 0.98", "Table 25", 0.22, _rate("no_match"), most=0.24),
    ],
    "losses": [
        Claim("Eq. 13 aligns the embeddings (cosine)", "Table 17", 1.0, _eq13, 0.98),
        Claim(
            "SIE beats its rivals (lead in BLEU-4)",
            "Table 17",
            0.014,
            _lead_over_rivals,
            0.007,
            change=f"{_CANCELS}. The loss has A.7.1's terms and an anchor of ours.",
            noise=_noise_of_lead,
        ),
    ],
    "keys": [
        Claim(
            "Five keys beat one (lead in cosine)",
            "Table 18",
            0.349,
            _lead("cosine", "{}-k5", "{}-k1"),
            0.175,
        ),
    ],
    "architecture": [
        Claim(
            "The key encoder is needed (lead in BLEU-4)",
            "A.16",
            0.45,
            _lead("bleu_4", "{}", "{}-no-key-encoder"),
            0.225,
        ),
        Claim(
            "The network beats GPT-2 and a mixture of experts (lead in BLEU-4)",
            "A.15",
            0.27,
            _lead("bleu_4", "{}", "{}-gpt2", "{}-moe"),
            0.135,
        ),
    ],
}


def judge_claims(folder: StrPath | None = None) -> pd.DataFrame:
    """A row for each claim, from the studies in `folder` or else from the shipped ones.

    `ours` is from the least changed `model` that reaches the claim, or failing that the nearest.
    `as_published` is from the `paper` preset, the only one that can simply replicate a claim.
    `change` is the stated change, where the verdict has one.
    """
    judged = []
    for study, claims in CLAIMS.items():
        path = Path(folder or shipped_folder(), f"{study}.json")
        figures = Figures.load(path) if path.is_file() else None
        command = (figures and figures.command) or f"stealth evaluate {study}"
        rows = figures.rows if figures else None
        judged += [judge(claim, rows) | {"command": command} for claim in claims]
    return pd.DataFrame(judged)


def judge(claim: Claim, rows: pd.DataFrame | None) -> dict[str, Any]:
    figures = _figures(claim, rows)
    model, verdict = None, NOT_TRIED
    if reaching := figures.index[figures.between(claim.least, claim.most)].tolist():
        model = reaching[0]
        verdict = REPLICATES if model == "paper" else WITH_CHANGE
    elif len(figures):
        model, verdict = (figures - figures.clip(claim.least, claim.most)).abs().idxmin(), FAILS
    if model and claim.noise and abs(figures[model] - claim.least) < claim.noise(rows):
        verdict = NOISE
    bounds = {"at most": claim.most, "at least": claim.least}
    needs = next((f"{side} {at:g}" for side, at in bounds.items() if math.isfinite(at)), "")
    return {
        "claim": claim.claim,
        "source": claim.source,
        "paper": claim.paper,
        "needs": needs,
        "as_published": figures.get("paper", math.nan),
        "ours": figures.get(model, math.nan),
        "model": model,
        "verdict": verdict,
        "change": claim.change or _CHANGES[model] if model and verdict == WITH_CHANGE else None,
    }


def _figures(claim: Claim, rows: pd.DataFrame | None) -> pd.Series:
    if rows is None:
        return pd.Series(dtype=float)
    try:
        return claim.measure(rows).reindex(_LEAST_CHANGED_FIRST).dropna()
    except KeyError:  # the study was run without that metric or trial
        return pd.Series(dtype=float)
