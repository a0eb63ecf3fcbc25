"""The training loop: validation, early stopping, checkpoints and resuming."""

import copy
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from time import monotonic, time

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from stealth_model._io import StrPath, write_text
from stealth_model.data import load_records
from stealth_model.encoder import Encoder, Runtime, Space, resolve_runtime, save_encoder
from stealth_model.encoder.transformer import Transformer
from stealth_model.errors import StealthError, UsageError
from stealth_model.progress import Progress
from stealth_model.training import validation
from stealth_model.training.batches import Batch, Batches
from stealth_model.training.card import Report, Stop, model_card
from stealth_model.training.config import TrainConfig
from stealth_model.training.distributed import Ranks, join
from stealth_model.training.learner import Learner, section
from stealth_model.training.records import Curves, load_state, save_state
from stealth_model.training.sie import SIELoss
from stealth_model.training.splits import Part, split
from stealth_model.training.starting import starting_encoder
from stealth_model.training.targets import cached_targets, digest

_GPU_WORKERS = 4


def train(
    config: TrainConfig,
    out: StrPath,
    *,
    texts: Iterable[str] | None = None,
    space: Space | None = None,
    loss: nn.Module | None = None,
    adapt: Callable[[Encoder], None] | None = None,
    progress: Progress | None = None,
    notify: Callable[[str], None] | None = None,
) -> Report | None:
    """Train a model into the folder `out`, or resume the run that is there.

    `texts` replaces `config.data`, `loss` replaces `SIELoss`, and `adapt` may change the new
    encoder before training. Under `torchrun`, only the first rank gets the report.
    """
    runtime = resolve_runtime(config.device, config.dtype)
    if texts is None:
        if not config.data:
            raise UsageError("There is no training data. Give --data, or `data` in the config.")
        texts = (r.text for name in config.data for r in load_records(name, column=config.column))
    texts = list(texts)
    encoder = starting_encoder(config, texts, space, adapt)

    with join(runtime.device) as ranks:
        runtime = replace(runtime, device=ranks.device or runtime.device)
        if not ranks.leads:
            progress = notify = None
        run = _Run(config, Path(out), encoder, runtime, ranks, progress, notify or _ignore)
        run.prepare(texts, loss or SIELoss(config.loss))
        stopped = run.learn()
        return run.finish(stopped) if ranks.leads else None


class _Run:
    def __init__(
        self,
        config: TrainConfig,
        out: Path,
        encoder: Encoder,
        runtime: Runtime,
        ranks: Ranks,
        progress: Progress | None,
        notify: Callable[[str], None],
    ) -> None:
        self.config, self.out, self.runtime, self.ranks = config, out, runtime, ranks
        self.progress, self.notify = progress, notify
        # The weights stay in float32, and autocast supplies the lower precision.
        self.encoder = encoder.use(replace(runtime, dtype=torch.float32))
        if isinstance(transformer := encoder.backbone.transformer, Transformer):
            transformer.checkpointing = config.gradient_checkpointing

    def prepare(self, texts: list[str], loss: nn.Module) -> None:
        config, space = self.config, self.encoder.space
        splits = split(texts, space, max_bytes=config.max_bytes, held_out=config.validation_size)
        self.texts: dict[str, list[str]] = vars(splits)
        self._check_batch_size()
        settings = config.defining() | {"data": digest(splits.train, space)}
        self.state, tensors = load_state(self.out, settings)

        counts = ", ".join(f"{len(some):,} {part}" for part, some in self.texts.items())
        self.notify(f"{self.encoder.count_parameters():,} parameters; {self.runtime}; {counts}")
        with self.ranks.leader_first():
            self.targets = {
                part: cached_targets(
                    some,
                    space,
                    Path(config.cache or self.out / "cache"),
                    self.runtime,
                    with_pieces=part == "train" and config.loss.needs_pieces,
                    progress=self.progress,
                )
                for part, some in self.texts.items()
            }
        self.batches = Batches(
            splits.train, self.targets["train"], config, self.encoder.config, self.ranks
        )
        per_epoch = max(1, self.batches.per_epoch // config.accumulation)
        self.steps = config.steps or config.epochs * per_epoch
        self.validate_every = config.validate_every or per_epoch
        self.learner = Learner(self.encoder, loss, config, self.runtime.dtype, self.ranks)
        self.best = section(tensors, "best")
        if tensors:
            self.learner.restore(tensors)
            self.notify(f"Resuming after step {self.state.step:,} of {self.steps:,}")
        self.curves = Curves(self.out, self.state, time()) if self.ranks.leads else None

    def learn(self) -> Stop:
        config, state = self.config, self.state
        stream = self._stream()
        self._save()  # claims the folder before any model is written there
        started = saved = monotonic()
        while not (stopped := self._reason_to_stop(monotonic() - started)):
            before = monotonic()
            batches = list(islice(stream, config.accumulation))
            state.waiting_seconds += monotonic() - before
            values = self.learner.step(batches, state.step + 1, self.steps)
            state.seconds += monotonic() - before
            state.step += 1
            self._record("train", values)
            due = state.step % self.validate_every == 0 or state.step == self.steps
            improved = due and self._validate()
            if improved or monotonic() - saved >= config.save_seconds:
                self._save()
                saved = monotonic()
            if improved and self.ranks.leads:
                self._export()
            if self.progress:
                self.progress(state.step, self.steps)
        self._save()
        return stopped

    def finish(self, stopped: Stop) -> Report:
        config, state, encoder = self.config, self.state, self.encoder
        if stopped == "time budget":
            self._validate(record=False)  # after the last save, so a resumed run never sees it
        encoder.load_state_dict(self.best)
        self._export()
        test = self._embed("test", encoder.config.variants)
        names = {
            "data": [_without_folder(name) for name in config.data],
            "start_from": config.start_from and _without_folder(config.start_from),
            "reference": _without_folder(encoder.space.reference_name),
        }
        report = Report(
            preset=config.preset,
            parameters=encoder.count_parameters(),
            stopped=stopped,
            steps=state.step,
            best_step=state.best_step,
            seconds=round(state.seconds, 1),
            data_wait_share=round(state.waiting_seconds / max(state.seconds, 1e-9), 4),
            runtime=f"{self.runtime}, {self.ranks.size} x {torch.get_num_threads()} threads",
            texts={part: len(some) for part, some in self.texts.items()},
            test=validation.scores(test, self.targets["test"].sentences),
            match_threshold=encoder.config.match_threshold,
            related_threshold=encoder.config.related_threshold,
            settings=config.defining() | names,
        )
        write_text(self.out / "report.json", json.dumps(asdict(report), indent=2) + "\n")
        write_text(self.out / "README.md", model_card(encoder, report))
        return report

    def _check_batch_size(self) -> None:
        size, available = self.config.batch_size, len(self.texts["train"])
        if size > available:
            raise StealthError(
                f"Too little data: {available} training texts for batches of {size}. "
                "Add texts, or lower --batch-size."
            )
        if size % self.ranks.size:
            raise UsageError(
                f"A batch of {size} does not divide among {self.ranks.size} processes. "
                "Make --batch-size a multiple of that."
            )

    def _stream(self) -> Iterator[Batch]:
        workers, each = self.config.workers, self.config.accumulation
        on_gpu = self.runtime.device.type == "cuda"
        if workers is None:  # on a CPU, workers would take cores from the model
            workers = _GPU_WORKERS if on_gpu else 0
        numbers = range(self.state.step * each, self.steps * each)
        return iter(
            DataLoader(self.batches, None, sampler=numbers, num_workers=workers, pin_memory=on_gpu)
        )

    def _reason_to_stop(self, elapsed: float) -> Stop | None:
        minutes, patience = self.config.minutes, self.config.patience
        if self.state.step >= self.steps:
            return "finished"
        if patience and self.state.stale_checks >= patience:
            return "early stopping"
        if minutes and self.ranks.any(elapsed >= 60 * minutes):
            return "time budget"
        return None

    def _embed(self, part: Part, variants: int) -> np.ndarray:
        texts = self.texts[part]
        return validation.embed_held_out(self.encoder, texts, self.config, part, variants)

    def _validate(self, record: bool = True) -> bool:
        """Whether these are the best weights so far, by A.1's measure: the mean cosine."""
        state = self.state
        vectors = self._embed("validation", self.batches.variants)
        values = validation.scores(vectors, self.targets["validation"].sentences)
        improved = values["cosine"] > state.best_cosine
        if record:
            self._record("validation", values)
            self.notify(
                f"step {state.step:,}: validation cosine {values['cosine']:.4f}, "
                f"R@1 {values['recall_at_1']:.3f}"
            )
            improved = self.ranks.any(improved)  # ranks must agree on when to stop
        state.stale_checks = 0 if improved else state.stale_checks + 1
        if improved:
            state.best_cosine, state.best_step = values["cosine"], state.step
            self.best = copy.deepcopy(self.encoder.state_dict())
        return improved

    def _export(self) -> None:
        encoder = self.encoder
        match, related = validation.calibrate(
            self._embed("validation", self.batches.variants),
            self.targets["validation"].sentences,
            self.targets["train"].sentences,
        )
        encoder.config = replace(encoder.config, match_threshold=match, related_threshold=related)
        save_encoder(encoder, self.out)

    def _record(self, part: Part, values: dict[str, float]) -> None:
        if self.curves:
            self.state.curve_bytes = self.curves.add(part, self.state.step, values, time())

    def _save(self) -> None:
        if self.ranks.leads:
            best: dict[str, Tensor] = {f"best/{name}": v for name, v in self.best.items()}
            save_state(self.out, self.state, self.learner.state() | best)


def _without_folder(name: str) -> str:
    return Path(name).name if Path(name).exists() else name


def _ignore(message: str) -> None:
    pass
