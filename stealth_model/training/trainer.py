"""`train`: from settings to a model in a folder."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from torch import nn

from stealth_model._io import StrPath
from stealth_model.data import Record, load_records
from stealth_model.encoder import Encoder, Space
from stealth_model.errors import UsageError
from stealth_model.progress import Progress
from stealth_model.training.card import TrainingReport
from stealth_model.training.config import TrainConfig
from stealth_model.training.distillation import Distillation
from stealth_model.training.distributed import join
from stealth_model.training.initial_encoder import initial_encoder
from stealth_model.training.label_tuning import LabelTuning
from stealth_model.training.loop import Run
from stealth_model.training.sie import SIELoss


def train(
    config: TrainConfig,
    out: StrPath,
    *,
    texts: Iterable[str] | None = None,
    space: Space | None = None,
    loss: nn.Module | None = None,
    adapt: Callable[[Encoder], None] | None = None,
    source_of: Callable[[str], StrPath] = str,
    progress: Progress | None = None,
    notify: Callable[[str], None] | None = None,
) -> TrainingReport | None:
    """Train a model into the folder `out`, or resume the run that is there.

    `texts` replaces `config.data`, `loss` replaces `SIELoss`, and `adapt` may change the new
    encoder before training. `source_of` may give each file that `config` names as a `TableSource`.
    Under `torchrun`, only the first rank gets the report.
    """
    runtime = config.runtime()
    records: list[Record] = []
    if texts is None:
        if not config.data:
            raise UsageError("There is no training data. Give `data`, here or in the config.")
        for name in config.data:
            records += load_records(source_of(name), column=config.column)
    elif config.label_column:
        raise UsageError("Labels are read from files. Give `data` in place of `texts`.")
    texts = [record.text for record in records] if texts is None else list(texts)
    encoder = initial_encoder(config, texts, space, adapt)

    with join(runtime.device) as ranks:
        runtime = replace(runtime, device=ranks.device or runtime.device)
        progress, notify = (progress, notify) if ranks.leads else (None, None)
        notify = notify or (lambda message: None)
        setting = config, Path(out), encoder, runtime, ranks, progress, notify
        if not config.label_column and records and "label" in map(str.lower, records[0].fields):
            notify("The labels are not used. To learn from them, give `label_column`.")
        run: Run
        if config.label_column:
            corpus = list(load_records(source_of(config.corpus))) if config.corpus else []
            run = LabelTuning(records, corpus, *setting)
        else:
            run = Distillation(texts, *setting)
        run.prepare(loss or SIELoss(config.loss))
        stopped = run.learn()
        if not ranks.leads:
            return None
        report = run.finish(stopped)
        run.clean_up(stopped)
        return report
