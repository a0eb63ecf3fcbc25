"""The paper's claims of security and scale, judged against the shipped audits."""

import math

import pandas as pd

from stealth_model._io import read_json
from stealth_model.evaluation.figures import Figures, shipped_folder
from stealth_model.evaluation.paper.claims import Claim, Measure, judge

_NO_GAIN = 0.01  # the audit's own margin


def _gain(attack: str, case: str, metric: str) -> Measure:
    def measure(rows: pd.DataFrame) -> pd.Series:
        row = rows.set_index(["attack", "case", "metric"]).loc[attack, case, metric]
        return pd.Series({"full": row.score - row.baseline})

    return measure


def _membership(rows: pd.DataFrame) -> pd.Series:
    return rows[rows.metric == "AUC"].set_index("case").score


def _nearer_than_others(rows: pd.DataFrame) -> pd.Series:
    details = rows.set_index("case").details["aes-gcm, 1 bit off"]
    return pd.Series({"full": details["cosine"] - details["cosine_to_other_text"]})


_AUDITED = [
    (
        "attacks",
        Claim(
            "A decoder gets nothing from ciphertext (gain in token accuracy)",
            "Table 21",
            math.nan,
            _gain("ciphertext-only", "aes-gcm", "token accuracy"),
            most=_NO_GAIN,
        ),
    ),
    (
        "attacks-membership",
        Claim(
            "Training membership does not show (AUC)", "Table 21", 0.512, _membership, most=0.532
        ),
    ),
    (
        "attacks",
        Claim(
            "A key one bit off gives nothing (cosine, less that to other texts)",
            "A.12",
            0.01,
            _nearer_than_others,
            most=0.03,
        ),
    ),
    (
        "attacks",
        Claim(
            "An embedding hides its text if there is no corpus (gain in content words)",
            "Theorem 1",
            math.nan,
            _gain("inversion", "word probe, unsealed", "content words"),
            most=_NO_GAIN,
        ),
    ),
    (
        "attacks",
        Claim(
            "Deleting a key erases its embeddings (gain in content words)",
            "Section 6",
            math.nan,
            _gain("inversion", "word probe, sealed", "content words"),
            most=_NO_GAIN,
            change="The embeddings are sealed in the vault. Unsealed, they outlive the key.",
        ),
    ),
]
_MILLION = Claim(
    "Search among a million entries (median ms, at a recall of 0.99)",
    "A.13.3",
    22,
    lambda rows: rows[rows.recall_at_1 >= 0.99].median_ms.rename({0: "full"}),
    most=22,
    change="The index is IVF-PQ, and the vectors are synthetic.",
)
_MILLION_COMMAND = " && ".join(
    f"python -m scripts.measure.scale {step} runs/scale" for step in ("build", "million")
)
_NOT_TRIED = [
    ("Throughput on an A100 (sequences a second)", "A.1", 1000),
    ("Search among 100 million entries (ms)", "A.13.3", 45),
    ("44 data sets, with a 120M-parameter model (conditions)", "Section 5", 704),
    ("Better and faster than other systems", "Table 12", math.nan),
]


def judge_security_and_scale() -> pd.DataFrame:
    """Rows as from `judge_claims`, for the claims that `stealth replicate` does not measure."""
    judged = []
    for name, claim in _AUDITED:
        figures = Figures.shipped(name)
        judged.append(judge(claim, figures.rows) | {"command": figures.command})
    million = pd.DataFrame([read_json(shipped_folder() / "scale.json")["million"]["held_out"]])
    judged.append(judge(_MILLION, million) | {"command": _MILLION_COMMAND})
    for claim_text, source, paper in _NOT_TRIED:
        judged.append(judge(Claim(claim_text, source, paper, pd.Series), None))
    return pd.DataFrame(judged)
