"""Train one network after another on an equal budget, and score each on the same held-out texts."""

import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from stealth_model import __version__
from stealth_model._io import digest
from stealth_model.crypto import DEFAULT_SCHEME
from stealth_model.encoder import Encoder
from stealth_model.errors import UsageError
from stealth_model.evaluation.harness import Bench
from stealth_model.evaluation.metrics.geometry import alignment_scores, gromov_wasserstein
from stealth_model.evaluation.metrics.text import TextScorer
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.workspace import counted
from stealth_model.progress import Progress
from stealth_model.training import TrainConfig, train
from stealth_model.training.splits import MIN_TEXTS, split

# Each sets the network, and the steps that every trial of a study gets.
BUDGETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "model": {"layers": 1, "width": 64, "heads": 2, "feedforward": 128, "pooling": "mean"},
        "steps": 150,
        "batch_size": 32,
        "learning_rate": 7e-3,
        "variants": 2,
    },
    "small": {"steps": 2000, "variants": 2},
    "base": {"size": "base", "steps": 2000, "variants": 5},
}


@dataclass(frozen=True)
class Trial:
    name: str
    columns: Mapping[str, Any]
    """What its row says about it."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """How its `TrainConfig` departs from the budget's."""
    loss: Callable[[], nn.Module] | None = None
    adapt: Callable[[Encoder], None] | None = None


def budget_settings(size: str, steps: int | None) -> dict[str, Any]:
    if size not in BUDGETS:
        raise UsageError(f"There is no size {size!r}. Choose from {', '.join(BUDGETS)}.")
    return BUDGETS[size] | ({} if steps is None else {"steps": steps})


def training_study(list_trials: Callable[[], list[Trial]]) -> Callable[..., pd.DataFrame]:
    """Make a study from a function that lists its trials."""

    def measure(
        samples: Sequence[Sample],
        bench: Bench,
        *,
        size: str = "tiny",
        steps: int | None = None,
        scheme: str = DEFAULT_SCHEME,
        only: Collection[str] = (),
        progress: Progress | None = None,
    ) -> pd.DataFrame:
        """A row for each trial, or each that `only` names, and then for `bench`'s contenders.

        The samples are pooled: eight tenths train, and a held-out tenth is scored. `size` is a key
        of `BUDGETS`.
        """
        trials = _chosen(list_trials(), only)
        budget = budget_settings(size, steps)
        shared = budget | {"preset": "byte", "schemes": [scheme], "seed": bench.seed}
        shared |= {"patience": 0, "validate_every": budget["steps"], **bench.placement}
        data = " + ".join(sample.name for sample in samples)
        joined = Sample(data, [text for sample in samples for text in sample.texts])
        with TemporaryDirectory() as scratch:
            folder = bench.workspace.folder or Path(scratch)
            shared["cache"] = str(folder / "targets")
            configs = [_config(shared, trial.settings) for trial in trials]
            arena = _Arena(bench.usable(joined, MIN_TEXTS).texts, bench, folder, configs[0])
            rows = [
                {"model": trial.name, **trial.columns, **arena.run(trial, config)}
                for trial, config in counted(zip(trials, configs, strict=True), progress)
            ]
        for name, vectors in bench.embeddings(arena.test, scheme):
            rows.append({"model": name, **arena.score(vectors)})
        table = pd.DataFrame(rows).assign(texts=len(arena.test))
        table.insert(0, "data", data)
        counts = table.columns.intersection(["variants", "parameters", "steps"])
        return table.astype(dict.fromkeys(counts, "Int64"))

    return measure


class _Arena:
    def __init__(self, texts: list[str], bench: Bench, folder: Path, config: TrainConfig) -> None:
        self.texts, self.bench, self.folder = texts, bench, folder
        self.test = split(
            texts, bench.space, max_bytes=config.max_bytes, held_out=config.validation_size
        ).test
        self.targets = bench.reference(self.test)
        self.scorer = TextScorer(["bleu"])

    def run(self, trial: Trial, config: TrainConfig) -> dict[str, Any]:
        """Trials that differ only in name, as studies' controls do, are trained once."""
        custom = trial.name if trial.loss or trial.adapt else None
        place = [self.bench.space.fingerprint, str(self.bench.runtime)]
        inputs = ["trial", custom, config.defining(), self.texts, place]
        out = self.folder / "runs" / digest([__version__, inputs])[:32]
        row = self.bench.workspace.value(inputs, lambda: self._train(trial, config, out))
        shutil.rmtree(out, ignore_errors=True)  # at the paper's size, 1.6 GB a trial
        return row

    def score(self, vectors: np.ndarray) -> dict[str, float]:
        answers = [self.test[place] for place in (vectors @ self.targets.T).argmax(1)]
        return alignment_scores(vectors, self.targets) | {
            "gromov_wasserstein": gromov_wasserstein(vectors, self.targets),
            "bleu_4": float(self.scorer.score(self.test, answers)["bleu_4"].mean()),
        }

    def _train(self, trial: Trial, config: TrainConfig, out: Path) -> dict[str, Any]:
        made: list[Encoder] = []

        def adapt(encoder: Encoder) -> None:
            made.append(encoder)
            if trial.adapt:
                trial.adapt(encoder)

        loss = trial.loss() if trial.loss else None
        train(config, out, texts=self.texts, space=self.bench.space, loss=loss, adapt=adapt)
        [encoder] = made
        messages, _ = self.bench.unlocked(self.test, config.schemes[0], config.variants or 1)
        vectors = encoder.eval().embed(messages, "table").vectors
        cost = {"parameters": encoder.count_parameters(), "steps": config.steps}
        return self.score(vectors) | cost


def _config(shared: Mapping[str, Any], own: Mapping[str, Any]) -> TrainConfig:
    model = {**shared.get("model", {}), **own.get("model", {})}
    return TrainConfig.create(**{**shared, **own, "model": model})


def _chosen(trials: Sequence[Trial], only: Collection[str]) -> list[Trial]:
    names = [trial.name for trial in trials]
    if unknown := sorted(set(only) - set(names)):
        raise UsageError(f"There is no trial {unknown[0]!r}. Choose from {', '.join(names)}.")
    return [trial for trial in trials if not only or trial.name in only]
