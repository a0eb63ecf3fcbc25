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
NOT_TRIED = "not tried at this scale"

Measure = Callable[[pd.DataFrame], pd.Series]
"""From a study's rows to one figure for each model."""

_LEAST_CHANGED_FIRST = ("paper", "byte", "full", "fast")


@dataclass(frozen=True)
class Claim:
    claim: str
    source: str
    paper: float
    """The paper's figure."""
    study: str
    measure: Measure | None = None
    least: float = -math.inf
    most: float = math.inf


def _mean(column: str, **where: Any) -> Measure:
    def measure(rows: pd.DataFrame) -> pd.Series:
        for name, value in where.items():
            rows = rows[rows[name] == value]
        return rows.groupby("model")[column].mean()

    return measure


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


# A level counts as reached within 0.02 or so, and an effect if it is half as large as reported.
CLAIMS = (
    Claim(
        "Embeddings can replace the plaintext's (share of its score, worst task)",
        "Sections 5, 6",
        1.0,
        "downstream",
        _share_of_baseline,
        least=0.98,
    ),
    Claim(
        "Cosine to the plaintext's embedding",
        "Table 26",
        0.9998,
        "benchmark",
        _mean("cosine"),
        least=0.98,
    ),
    Claim("BLEU-4 at full coverage", "Table 26", 0.998, "benchmark", _mean("bleu_4"), least=0.98),
    Claim("ROUGE-L at full coverage", "Table 26", 0.999, "benchmark", _mean("rouge_l"), least=0.98),
    Claim("METEOR at full coverage", "Table 26", 0.999, "benchmark", _mean("meteor"), least=0.98),
    Claim(
        "BERTScore F1 at full coverage",
        "Table 26",
        0.9998,
        "benchmark",
        _mean("bertscore_f1"),
        least=0.98,
    ),
    Claim(
        "Every scheme works (cosine under the worst)",
        "Table 28",
        1.0,
        "benchmark",
        _worst_scheme,
        least=0.98,
    ),
    Claim(
        "Each dimension follows the plaintext's (Pearson)",
        "A.16",
        0.99,
        "alignment",
        _mean("dimension_pearson"),
        least=0.97,
    ),
    Claim(
        "Clusters agree with the plaintext's (ARI, same seed)",
        "Tables 19, 20",
        0.94,
        "clustering",
        _mean("ari_same_seed"),
        least=0.92,
    ),
    Claim(
        "Alignment error",
        "Tables 19, 20",
        1.6e-6,
        "clustering",
        _mean("alignment_error"),
        most=3.2e-6,
    ),
    Claim(
        "Exact match at 50% coverage",
        "Table 24",
        0.95,
        "coverage",
        _mean("exact_match", coverage=0.5),
        least=0.93,
    ),
    Claim(
        "Exact match at 5% coverage",
        "Table 24",
        0.55,
        "coverage",
        _mean("exact_match", coverage=0.05),
        least=0.53,
    ),
    Claim(
        "False matches at threshold 0.98",
        "Table 25",
        0.04,
        "thresholds",
        _mean("false_match_rate", threshold=0.98, corpus="10% coverage"),
        most=0.06,
    ),
    Claim(
        "No-match rate at threshold 0.98",
        "Table 25",
        0.22,
        "thresholds",
        _mean("no_match_rate", threshold=0.98, corpus="10% coverage"),
        most=0.24,
    ),
    Claim("Eq. 13 aligns the embeddings (cosine)", "Table 17", 1.0, "losses", _eq13, least=0.98),
    Claim(
        "SIE beats its rivals (lead in BLEU-4)",
        "Table 17",
        0.014,
        "losses",
        _lead_over_rivals,
        least=0.007,
    ),
    Claim(
        "Five keys beat one (lead in cosine)",
        "Table 18",
        0.349,
        "keys",
        _lead("cosine", "{}-k5", "{}-k1"),
        least=0.175,
    ),
    Claim(
        "The key encoder is needed (lead in BLEU-4)",
        "A.16",
        0.45,
        "architecture",
        _lead("bleu_4", "{}", "{}-no-key-encoder"),
        least=0.225,
    ),
    Claim(
        "The network beats GPT-2 and a mixture of experts (lead in BLEU-4)",
        "A.15",
        0.27,
        "architecture",
        _lead("bleu_4", "{}", "{}-gpt2", "{}-moe"),
        least=0.135,
    ),
    Claim("Sequences a second on an A100", "A.1", 1000, "speed"),
)


def judge_claims(folder: StrPath | None = None) -> pd.DataFrame:
    """A row for each claim, from the studies in `folder` or else from the shipped ones.

    `ours` is from the least changed `model` that reaches the claim, or failing that the nearest.
    `as_published` is from the `paper` preset, the only one that can simply replicate a claim.
    """
    paths = {
        claim.study: Path(folder or shipped_folder(), f"{claim.study}.json") for claim in CLAIMS
    }
    studies = {name: Figures.load(path).rows for name, path in paths.items() if path.is_file()}
    return pd.DataFrame(_judge(claim, studies.get(claim.study)) for claim in CLAIMS)


def _judge(claim: Claim, rows: pd.DataFrame | None) -> dict[str, Any]:
    figures = _figures(claim, rows)
    model, verdict = None, NOT_TRIED
    if reaching := figures.index[figures.between(claim.least, claim.most)].tolist():
        model = reaching[0]
        verdict = REPLICATES if model == "paper" else WITH_CHANGE
    elif len(figures):
        model, verdict = (figures - claim.paper).abs().idxmin(), FAILS
    needs = f"at most {claim.most:g}" if claim.most < math.inf else f"at least {claim.least:g}"
    return {
        "claim": claim.claim,
        "source": claim.source,
        "paper": claim.paper,
        "needs": needs if claim.measure else None,
        "as_published": figures.get("paper", math.nan),
        "ours": figures.get(model, math.nan),
        "model": model,
        "verdict": verdict,
        "command": f"stealth evaluate {claim.study}",
    }


def _figures(claim: Claim, rows: pd.DataFrame | None) -> pd.Series:
    if rows is None or claim.measure is None:
        return pd.Series(dtype=float)
    try:
        return claim.measure(rows).reindex(_LEAST_CHANGED_FIRST).dropna()
    except KeyError:  # the study was run without that metric or trial
        return pd.Series(dtype=float)
