"""Train the paper's network and `byte`, run the studies on them, and judge the paper's claims."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stealth_model._io import StrPath
from stealth_model.data import DATA_SETS
from stealth_model.encoder import resolve_runtime
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.figures import Figures
from stealth_model.evaluation.paper.claims import judge_claims
from stealth_model.evaluation.running import run_study
from stealth_model.evaluation.samples import Sample, source_name
from stealth_model.evaluation.studies.trials import BUDGETS
from stealth_model.evaluation.workspace import Workspace
from stealth_model.progress import Progress
from stealth_model.training import TrainConfig, train

_TRAINED = ("paper", "byte")


@dataclass(frozen=True)
class Scale:
    expects: str
    data: Sequence[str]
    """What the models train on, and whose held-out tenth `benchmark` reads."""
    clinical: str
    """Stands in for MIMIC-III, on which the paper ran its other studies."""
    texts: int
    """Drawn from each source to train on."""
    training: Mapping[str, Any]
    studies: Mapping[str, Mapping[str, Any]]
    needs_gpu: bool = False


_SMOKE_TRIALS = {"limit": 1000, "steps": 60, "schemes": ["chacha20"]}
_PAPER_TRIALS = {"limit": 50_000, "size": "base"}
_PAPER_MODELS = {"variants": 5, "held_out": True}
_PAPER_METRICS = {"bertscore_model": "FacebookAI/roberta-large"}

SCALES = {
    "smoke": Scale(
        expects="about 3 minutes on one CPU core, and 2 GB of memory",
        data=["icd10-short"],
        clinical="icd10-short",
        texts=1000,
        training=BUDGETS["tiny"] | {"schemes": ["chacha20"]},
        studies={
            "downstream": {"limit": 100, "held_out": True, "index": "icd10-categories"},
            "benchmark": {"limit": 100, "held_out": True, "queries": 10},
            "coverage": {"limit": 100, "held_out": True, "queries": 40, "metrics": ["bleu"]},
            "thresholds": {"limit": 100, "held_out": True},
            "clustering": {"limit": 100, "held_out": True, "seeds": 2},
            "alignment": {"limit": 100, "held_out": True},
            "keys": _SMOKE_TRIALS | {"only": ["byte-k1", "byte-k5"]},
            "losses": _SMOKE_TRIALS | {"only": ["sie", "eq13", "nt-xent", "cosine"]},
            "architecture": _SMOKE_TRIALS
            | {"only": ["byte", "byte-no-key-encoder", "paper", "paper-gpt2", "paper-moe"]},
        },
    ),
    "paper": Scale(
        # The paper gives 8 hours a model. Its 1,000 sequences a second, at a third of that rate in
        # training, give 13 hours for the 51 trials. Activations for 40 x 1,024 bytes take 13 GB.
        expects="about 32 hours on one A100, 16 GB of its memory and 100 GB of disk "
        "(worked out from the paper's own speeds, and never measured)",
        # A tenth of CB's 56 rows is too few to test on.
        data=[name for name, data_set in DATA_SETS.items() if data_set.hub_id and name != "cb"],
        clinical="icd10-billable",
        texts=5000,
        training={"size": "base", "schemes": ["all"], "variants": 5},
        studies={
            "downstream": _PAPER_MODELS | {"index": "icd10-categories"},
            "benchmark": _PAPER_MODELS | _PAPER_METRICS | {"queries": 200},
            "coverage": _PAPER_MODELS | _PAPER_METRICS | {"limit": 10_000, "queries": 1000},
            "thresholds": _PAPER_MODELS | {"limit": 10_000, "queries": 1000},
            "clustering": _PAPER_MODELS | {"schemes": ["all"]},
            "alignment": _PAPER_MODELS | {"schemes": ["all"]},
            "keys": _PAPER_TRIALS,
            "losses": _PAPER_TRIALS,
            "architecture": _PAPER_TRIALS,
        },
        needs_gpu=True,
    ),
}


def describe(scale: str) -> str:
    """The time and memory to expect."""
    return f"Scale {scale}: expect {_scale(scale).expects}."


def replicate(
    scale: str,
    out: StrPath,
    *,
    data: Sequence[StrPath] = (),
    column: str | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Figures:
    """The claims, judged. Models and every study's figures go into `out`, and a repeat resumes.

    `data` replaces the scale's data sets, in training and in `benchmark`.
    """
    plan, folder = _scale(scale), Path(out)
    if plan.needs_gpu and device == "auto" and resolve_runtime().device.type == "cpu":
        raise StealthError(
            f'The {scale} scale needs a GPU. Use `scale="smoke"`, or insist with `device="cpu"`.'
        )
    sources = list(data or plan.data)
    common: dict[str, Any] = {"seed": seed, "device": device, "dtype": dtype}
    to_learn = {str(source): source for source in sources}
    to_learn.setdefault(plan.clinical, plan.clinical)
    texts = [
        text
        for source in to_learn.values()
        for text in Sample.load(
            source, column=column if source in data else None, limit=plan.texts, seed=seed
        ).texts
    ]
    settings = {"scale": scale, "data": [source_name(source) for source in sources]}
    workspace = Workspace(folder / "work")
    models = [str(folder / "models" / preset) for preset in _TRAINED]

    def learn(preset: str, model: str) -> None:
        cache = str(folder / "work" / "targets")
        config = TrainConfig.create(preset=preset, cache=cache, **plan.training, **common)
        train(config, model, texts=texts, progress=progress)

    def study(name: str) -> None:
        options = dict(plan.studies[name]) | common
        if "held_out" in options:  # the other studies train models of their own
            options["models"] = [*models, "full"]
        if name == "benchmark":
            options["column"] = column
        chosen = sources if name == "benchmark" else [plan.clinical]
        run_study(name, chosen, out=folder, progress=progress, **options)

    stages = [
        (f"training {preset}", partial(learn, preset, model), Path(model, "report.json"))
        for preset, model in zip(_TRAINED, models, strict=True)
    ]
    stages += [(name, partial(study, name), folder / f"{name}.json") for name in plan.studies]
    for number, (name, run, product) in enumerate(stages, 1):
        notify(f"[{number}/{len(stages)}] {name}")
        workspace.value([name, settings, common, texts], run)
        if not product.is_file():  # it finished earlier, and its file has been deleted since
            run()
    figures = Figures.of("claims", judge_claims(folder), settings, seed)
    figures.save(folder / "claims.json")
    return figures


def _scale(name: str) -> Scale:
    if name not in SCALES:
        raise UsageError(f"There is no scale {name[:40]!r}. Choose from {', '.join(SCALES)}.")
    return SCALES[name]
