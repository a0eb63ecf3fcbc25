"""The studies that `stealth evaluate` runs, with the options that each takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from stealth_model.crypto import DEFAULT_SCHEME, SCHEMES
from stealth_model.encoder import PRESETS
from stealth_model.evaluation.metrics.matching import COVERAGES, THRESHOLDS
from stealth_model.evaluation.metrics.text import METRICS
from stealth_model.evaluation.samples import DEFAULT_LIMIT, MAX_LIMIT, Sample
from stealth_model.evaluation.studies import (
    ablations,
    accuracy,
    alignment,
    benchmark,
    clustering,
    coverage,
    downstream,
    findings,
    marked,
    speed,
    visits,
)


@dataclass(frozen=True)
class Study:
    measure: Callable[..., pd.DataFrame]
    """Called as `measure(samples, bench, progress=progress, **options)`."""
    options: Mapping[str, Any]
    """Each option that it takes, with its default. Any other is refused."""
    shown: str
    """The columns of its printed table."""
    limit: int = DEFAULT_LIMIT
    on_bench: bool = True
    """If not, it gets no bench, and loads its own models and index on `device` in `dtype`."""
    plot: Callable[[pd.DataFrame], bytes] | None = None
    """Draws its rows as an SVG, which is saved beside its figures."""
    load: Callable[..., Any] = Sample.load
    """Reads each source of a study that is not on the bench."""


# `run_study` itself makes the samples and the bench from these.
SETUP = {"models": PRESETS, "label_column": None, "held_out": False, "variants": 1}
# `measure` gets these as its `scorer`.
SCORED = {"metrics": tuple(METRICS), "bertscore_model": None}
# `measure` gets the index already open, and the models are loaded in its space.
INDEXED = {"index": None, "index_label": None}


def _training(measure: Callable[..., pd.DataFrame]) -> Study:
    """It takes no `variants`, because each trial has its own K."""
    own = {"size": "tiny", "steps": None, "scheme": DEFAULT_SCHEME, "only": ()}
    shown = "model cosine dimension_pearson distance_pearson gromov_wasserstein recall_at_1 bleu_4"
    return Study(
        measure, {**own, "models": (), "label_column": None, "held_out": False}, shown, 3000
    )


STUDIES = {
    "accuracy": Study(
        accuracy.measure_accuracy,
        {"index": "icd10", "index_label": None, "models": (), "train": None, "known": None}
        | {"min_confidence": 0.9, "precision": 0.95, "label_column": None},
        "data texts model count accuracy confident_share confident_precision share_at_precision",
        limit=MAX_LIMIT,
        on_bench=False,
        plot=accuracy.plot_accuracy,
    ),
    "findings": Study(
        findings.measure_findings,
        {"index": "icd10", "min_confidence": 0.8},
        "data measure model count value value_low",
        limit=MAX_LIMIT,
        on_bench=False,
        load=marked.load_source,
    ),
    "visits": Study(
        visits.measure_visits,
        {"index": "icd10", "min_confidence": 0.9, "label_column": None},
        "data measure count value value_low",
        limit=MAX_LIMIT,
        on_bench=False,
    ),
    "benchmark": Study(
        benchmark.measure_benchmark,
        {"schemes": tuple(SCHEMES), "queries": 100, **SETUP, **SCORED},
        "data model exact_match recall_at_5 cosine bleu_4 rouge_l meteor bertscore_f1 model_ms "
        "scheme_p",
    ),
    "coverage": Study(
        coverage.measure_coverage,
        {"coverages": COVERAGES, "seeds": 5, "queries": 200, "scheme": DEFAULT_SCHEME}
        | {**SETUP, **SCORED},
        "data model coverage exact_match label_agreement score bleu_4 meteor bertscore_f1",
    ),
    "thresholds": Study(
        coverage.measure_thresholds,
        {**INDEXED, "coverage": 0.1, "queries": 500, "thresholds": THRESHOLDS}
        | {"precision": 0.95, "scheme": DEFAULT_SCHEME, **SETUP},
        "data model threshold no_match_rate false_match_rate wrong_label_rate precision "
        "precision_low requested_precision",
    ),
    "clustering": Study(
        clustering.measure_clustering,
        {"schemes": (DEFAULT_SCHEME,), "clusters": 10, "seeds": 5, **SETUP},
        "data scheme model ari ari_std ari_same_seed seed_ari alignment_error",
    ),
    "downstream": Study(
        downstream.measure_downstream,
        {"train": None, **INDEXED, "scheme": DEFAULT_SCHEME, **SETUP},
        "data task model metric score score_low score_high texts",
        limit=2000,
    ),
    "alignment": Study(
        alignment.measure_alignment,
        {"schemes": (DEFAULT_SCHEME,), "plots": False, **SETUP},
        "data scheme model cosine pearson dimension_pearson gromov_wasserstein distortion "
        "separation",
    ),
    "keys": _training(ablations.measure_keys),
    "losses": _training(ablations.measure_losses),
    "architecture": _training(ablations.measure_architecture),
    # This one alone takes plain lists of texts, and no bench.
    "speed": Study(
        speed.measure_speed,
        {"models": ("full", "fast"), "lookups": ("scan", "table"), "repeats": 3}
        | {"notes": None, "only": (), "coding": None, "index": "icd10"},
        "part job data model lookup dtype ms texts_per_second vs_peer vs_fastest vs_float32 "
        "latency_ms latency_vs_fastest latency_vs_torch search_vs_fastest mean_cosine "
        "accuracy_loss matches_lost",
    ),
}
