"""Figures that the paper reports. None of them was measured by this project."""

from typing import Any

import pandas as pd

from stealth_model.errors import UsageError

_TABLES: dict[int, dict[str, list[Any]]] = {
    12: {
        "method": [
            "STEALTH (general)",
            "STEALTH (medical)",
            "STEALTH (finance, legal)",
            "PowerSoftmax (FHE)",
            "MPCFormer (MPC)",
            "Slalom (TEE)",
            "DP-SGD",
            "FedAvg",
            "FPE",
            "TextHide",
            "SELENA",
        ],
        "bleu_4": [1.0, 1.0, 1.0, 0.81, 0.85, 0.83, 0.72, 0.76, 0.77, 0.79, 0.78],
        "bertscore_f1": [1.0, 1.0, 1.0, 0.92, 0.94, 0.93, 0.83, 0.86, 0.88, 0.90, 0.89],
        "seconds": [1.04, 1.96, 1.57, 78.2, 7.8, 3.2, 12.5, 45.3, 2.1, 4.8, 5.2],
    },
    18: {
        "variants": list(range(1, 11)),
        "cosine": [0.651, 0.824, 0.958, 0.993, *[1.0] * 6],
    },
    24: {
        "coverage": [1.0, 0.5, 0.2, 0.1, 0.05],
        "exact_match": [1.0, 0.95, 0.82, 0.68, 0.55],
        "recall_at_1": [1.0, 0.96, 0.88, 0.75, 0.62],
        "bleu_4": [1.0, 0.95, 0.85, 0.72, 0.61],
        "score": [1.0, 0.99, 0.97, 0.94, 0.90],
    },
    25: {
        "threshold": [0.90, 0.95, 0.98],
        "no_match_rate": [0.05, 0.12, 0.22],
        "exact_match": [0.68, 0.79, 0.88],
        "false_match_rate": [0.15, 0.08, 0.04],
        "wrong_label_rate": [0.03, 0.015, 0.005],
    },
}

_TABLE_17_COSINES = {
    "sie": 1.00,
    "nt-xent": 1.00,
    "triplet": 0.98,
    "cosine": 0.98,
    "coral": 0.94,
    "n-pair": 0.17,
    "spectral": 0.19,
    "circle": 0.53,
    "vicreg": -0.16,
    "barlow-twins": 0.10,
    "nx-xent": -0.05,
    "mse": 0.57,
    "l1": 0.18,
    "mse-cosine": 0.67,
    "mmd": 0.48,
    "arcface": 1.00,
    "center": 0.97,
    "cosface": 1.00,
    "quadruplet": 0.96,
}
_TABLES[17] = {"loss": [*_TABLE_17_COSINES], "cosine": [*_TABLE_17_COSINES.values()]}


def paper_table(number: int) -> pd.DataFrame:
    """Table 12, 17, 18, 24 or 25, under the column names of the study that repeats it."""
    if number not in _TABLES:
        raise UsageError(f"Table {number} is not recorded. Choose from {sorted(_TABLES)}.")
    return pd.DataFrame(_TABLES[number])
