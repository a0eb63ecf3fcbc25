"""Run a study by name, from sources to stamped figures. This is `stealth evaluate`."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from stealth_model._io import StrPath, read_json, write_bytes
from stealth_model.crypto import SCHEMES, get_scheme
from stealth_model.data import load_records
from stealth_model.encoder import Space
from stealth_model.errors import UsageError
from stealth_model.evaluation.figures import Figures
from stealth_model.evaluation.harness import Bench
from stealth_model.evaluation.metrics.text import TextScorer
from stealth_model.evaluation.samples import Pairs, Sample, source_name
from stealth_model.evaluation.studies.catalogue import STUDIES
from stealth_model.evaluation.studies.trials import budget_settings
from stealth_model.locations import assets_dir
from stealth_model.progress import Progress
from stealth_model.retrieval import open_index

# The command line gives lists, and some studies take only one value.
_SINGULAR = {"schemes": "scheme", "coverages": "coverage"}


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
    """`options` are the command's other flags, under the names in docs/paper/evaluation.md.

    `out` is a folder for the figures, and for finished pieces from which a repeat resumes.
    """
    if name not in STUDIES:
        raise UsageError(f"There is no study {name[:40]!r}. Choose from {', '.join(STUDIES)}.")
    names = [source_name(source) for source in data]
    if not names or len(set(names)) < len(names):
        raise UsageError("Give `data` one or more sources, no two of them with the same name.")
    limit = STUDIES[name].limit if limit is None else limit
    settings = _settings(name, options)
    placement: dict[str, Any] = {"device": device, "dtype": dtype}
    if name == "speed":
        texts = {
            label: [record.text for record in islice(load_records(source, column=column), limit)]
            for label, source in zip(names, data, strict=True)
        }
        rows = STUDIES[name].measure(texts, **settings, **placement, progress=progress)
        settings = _without_folders(settings)
    elif not STUDIES[name].on_bench:
        own = dict(settings)
        reading: dict[str, Any] = {"column": column, "limit": limit, "seed": seed}
        if "label_column" in own:
            reading["label_column"] = own.pop("label_column")
        samples = [STUDIES[name].load(source, **reading) for source in data]
        rows = STUDIES[name].measure(samples, **own, **placement, progress=progress)
        settings = _without_folders(settings)
    else:
        work = None if out is None else Path(out, "work")
        reading = {"column": column, "limit": limit, "seed": seed}
        chosen = options.get("models") is not None
        rows, settings = _measure(name, data, settings, reading, placement, work, progress, chosen)
    settings = {"data": names, "column": column, "limit": limit} | settings
    figures = Figures.of(name, rows, settings, seed)
    if out is not None:
        figures.save(Path(out, f"{name}.json"))
        if plot := STUDIES[name].plot:
            write_bytes(Path(out, f"{name}.svg"), plot(rows))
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
    settings = dict(STUDIES[name].options)
    for option, value in options.items():
        if value is None:
            continue
        if option == "schemes":
            value = [*SCHEMES] if "all" in value else [get_scheme(each).name for each in value]
        if option in settings:
            settings[option] = value
        elif (singular := _SINGULAR.get(option, option)) not in settings:
            raise UsageError(f"`{option}` does not apply to {name}. Leave it out.")
        elif len(value) == 1:
            settings[singular] = value[0]
        else:
            raise UsageError(f"{name} takes one `{singular}`. Run it once for each.")
    return settings


def _without_folders(settings: dict[str, Any]) -> dict[str, Any]:
    """Figures are shared, so they name files and models without their paths."""
    files = [key for key in ("index", "train", "known", "coding", "notes") if settings.get(key)]
    named = settings | {key: Path(settings[key]).name for key in files}
    if "models" in settings:
        named["models"] = [Path(model).name for model in settings["models"]]
    return named


def _measure(
    name: str,
    data: Sequence[StrPath],
    settings: dict[str, Any],
    reading: dict[str, Any],
    placement: dict[str, Any],
    work: Path | None,
    progress: Progress | None,
    models_chosen: bool,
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
        if not models_chosen:
            models = [model for model in models if _belongs_to(space, model)]
    elif own.get("index_label") is not None and name == "thresholds":
        raise UsageError("`index_label` names a column of an index. Give `index` too.")
    bench = Bench(
        models, space=space, variants=variants, seed=reading["seed"], work=work, **placement
    )
    rows = STUDIES[name].measure(samples, bench, progress=progress, **own)
    return rows, recorded | bench.settings


def _belongs_to(space: Space, preset: str) -> bool:
    """`full` is built on any space, and a trained preset records its own."""
    config = assets_dir() / "models" / preset / "config.json"
    return preset == "full" or read_json(config).get("space") == space.fingerprint
