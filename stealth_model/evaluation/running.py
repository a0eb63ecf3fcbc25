"""Run a study by name, from sources to stamped figures. This is `stealth evaluate`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from stealth_model._io import StrPath
from stealth_model.crypto import SCHEMES, get_scheme
from stealth_model.data import load_records
from stealth_model.encoder import PRESETS
from stealth_model.errors import UsageError
from stealth_model.evaluation.figures import Figures
from stealth_model.evaluation.harness import Bench
from stealth_model.evaluation.metrics.text import METRICS, TextScorer
from stealth_model.evaluation.samples import DEFAULT_LIMIT, Pairs, Sample, source_name
from stealth_model.evaluation.studies.ablations import (
    measure_architecture,
    measure_keys,
    measure_losses,
)
from stealth_model.evaluation.studies.alignment import measure_alignment
from stealth_model.evaluation.studies.benchmark import measure_benchmark
from stealth_model.evaluation.studies.clustering import measure_clustering
from stealth_model.evaluation.studies.coverage import measure_coverage, measure_thresholds
from stealth_model.evaluation.studies.downstream import measure_downstream
from stealth_model.evaluation.studies.speed import measure_speed
from stealth_model.evaluation.studies.trials import budget_settings
from stealth_model.progress import Progress
from stealth_model.retrieval import open_index


@dataclass(frozen=True)
class Study:
    measure: Callable[..., pd.DataFrame]
    shown: str
    """The columns of its printed table."""
    limit: int = DEFAULT_LIMIT
    models: Sequence[str] = PRESETS


_TRIAL = "model cosine dimension_pearson distance_pearson gromov_wasserstein recall_at_1 bleu_4"
_TRIAL_TEXTS = 3000

STUDIES = {
    "benchmark": Study(
        measure_benchmark,
        "data model exact_match recall_at_5 cosine bleu_4 rouge_l meteor bertscore_f1 model_ms "
        "scheme_p",
    ),
    "coverage": Study(
        measure_coverage,
        "data model coverage exact_match label_agreement score bleu_4 meteor bertscore_f1",
    ),
    "thresholds": Study(
        measure_thresholds,
        "data model threshold no_match_rate false_match_rate wrong_label_rate precision "
        "precision_low requested_precision",
    ),
    "clustering": Study(
        measure_clustering, "data scheme model ari ari_std ari_same_seed seed_ari alignment_error"
    ),
    "downstream": Study(
        measure_downstream, "data task model metric score score_low score_high texts", limit=2000
    ),
    "alignment": Study(
        measure_alignment,
        "data scheme model cosine pearson dimension_pearson gromov_wasserstein distortion "
        "separation",
    ),
    "keys": Study(measure_keys, _TRIAL, _TRIAL_TEXTS, ()),
    "losses": Study(measure_losses, _TRIAL, _TRIAL_TEXTS, ()),
    "architecture": Study(measure_architecture, _TRIAL, _TRIAL_TEXTS, ()),
    "speed": Study(
        measure_speed,
        "data model lookup texts_per_second vs_torch vs_onnx latency_ms peak_mb exact_match",
    ),
}

_FLAGS = {
    "schemes": "scheme",
    "models": "model",
    "coverages": "coverage",
    "thresholds": "threshold",
    "metrics": "metric",
    "lookups": "lookup",
}


def run_study(
    name: str,
    data: Sequence[StrPath],
    *,
    column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
    out: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Figures:
    """`options` are the command's other flags, under the names in docs/evaluation.md.

    `out` is a folder for the figures, and for finished pieces from which a repeat resumes.
    """
    if name not in STUDIES:
        raise UsageError(f"There is no study {name[:40]!r}. Choose from {', '.join(STUDIES)}.")
    names = [source_name(source) for source in data]
    if not names or len(set(names)) < len(names):
        raise UsageError("Give --data one or more sources, no two of them with the same name.")
    limit = STUDIES[name].limit if limit is None else limit
    settings = _settings(name, options)
    placement: dict[str, Any] = {"device": device, "dtype": dtype}
    if name == "speed":
        texts = {
            label: [record.text for record in islice(load_records(source, column=column), limit)]
            for label, source in zip(names, data, strict=True)
        }
        rows = measure_speed(texts, **settings, **placement, progress=progress)
        settings["models"] = [Path(model).name for model in settings["models"]]
    else:
        work = None if out is None else Path(out, "work")
        reading = {"column": column, "limit": limit, "seed": seed}
        rows, settings = _measure(name, data, settings, reading, placement, work, progress)
    settings = {"data": names, "column": column, "limit": limit} | settings
    figures = Figures.of(name, rows, settings, seed)
    if out is not None:
        figures.save(Path(out, f"{name}.json"))
    return figures


def summary(figures: Figures) -> pd.DataFrame:
    """The main columns. `benchmark` is averaged over its schemes."""
    rows = figures.rows
    table = rows[[name for name in STUDIES[figures.name].shown.split() if name in rows]]
    if figures.name == "benchmark":
        return table.groupby(["data", "model"], sort=False).mean().reset_index()
    return table


def _settings(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The study's defaults, overridden by the `options` that are not None."""
    study = STUDIES[name]
    parameters = inspect.signature(study.measure).parameters.values()
    settings = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    for handled in ("limit", "device", "dtype", "progress"):
        settings.pop(handled, None)
    if name != "speed":
        settings |= {"models": study.models, "label_column": None, "held_out": False}
        if "size" not in settings:  # in a study that trains, each trial has its own K
            settings["variants"] = 1
    if "scorer" in settings:
        del settings["scorer"]
        settings |= {"metrics": tuple(METRICS), "bertscore_model": None}

    for option, value in options.items():
        flag = _FLAGS.get(option, option)
        if value is None:
            continue
        if option == "schemes":
            value = [*SCHEMES] if "all" in value else [get_scheme(each).name for each in value]
        if option in settings:
            settings[option] = value
        elif flag not in settings:
            raise UsageError(f"--{flag.replace('_', '-')} does not apply to {name}. Leave it out.")
        elif len(value) == 1:
            settings[flag] = value[0]
        else:
            raise UsageError(f"{name} takes one --{flag}. Run it once for each.")
    return settings


def _measure(
    name: str,
    data: Sequence[StrPath],
    settings: dict[str, Any],
    reading: dict[str, Any],
    placement: dict[str, Any],
    work: Path | None,
    progress: Progress | None,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Turns names into the objects that the study takes. Returns its rows and recorded settings."""
    own, recorded = dict(settings), dict(settings)
    models, label_column, held_out = map(own.pop, ("models", "label_column", "held_out"))
    variants = own.pop("variants", 1)
    if "size" in own:
        recorded["budget"] = budget_settings(own["size"], own["steps"])
    if "metrics" in own:
        metrics, model = own.pop("metrics"), own.pop("bertscore_model")
        own["scorer"] = TextScorer(metrics, bertscore_model=model, device=placement["device"])
        recorded |= own["scorer"].settings

    def load(source: StrPath) -> Sample | Pairs:
        pairs = None
        if name == "downstream" and reading["column"] is None:
            pairs = Pairs.load(source, limit=reading["limit"], seed=reading["seed"])
        return pairs or Sample.load(source, label_column=label_column, held_out=held_out, **reading)

    samples, space = [load(source) for source in data], None
    recorded["too_long"] = {sample.name: sample.too_long for sample in samples if sample.too_long}
    if own.get("train") is not None:
        own["train"] = Sample.load(own["train"], label_column=label_column, **reading)
        recorded["train"] = own["train"].name
    if own.get("index") is not None:
        recorded["index"] = Path(own["index"]).name
        own["index"] = open_index(own["index"], device=placement["device"], progress=progress)
        space = own["index"].space
    elif own.get("index_label") is not None and name == "thresholds":
        raise UsageError("--index-label names a column of an index. Give --index too.")
    bench = Bench(
        models, space=space, variants=variants, seed=reading["seed"], work=work, **placement
    )
    rows = STUDIES[name].measure(samples, bench, progress=progress, **own)
    return rows, recorded | bench.settings
