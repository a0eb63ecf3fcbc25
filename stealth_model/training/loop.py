"""The training loop: checkpoints, resuming and stopping. Each kind of run adds how it is scored."""

import copy
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from time import monotonic, time

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from stealth_model._io import digest, write_json, write_text
from stealth_model.encoder import Encoder, Runtime
from stealth_model.encoder.network.backbone import Transformer
from stealth_model.errors import UsageError
from stealth_model.progress import Progress
from stealth_model.training.batches import Batches, TrainingBatch, seal
from stealth_model.training.card import Stop, TrainingReport
from stealth_model.training.config import TrainConfig
from stealth_model.training.distributed import Ranks
from stealth_model.training.learner import Learner, section
from stealth_model.training.run_state import Curves, load_state, save_state
from stealth_model.training.splits import Part
from stealth_model.training.targets import cached_targets

_GPU_WORKERS = 4


class Run(ABC):
    texts: dict[str, list[str]]
    """The texts of each part, which a subclass divides."""
    labels: Sequence[str] = ()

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
        # Batches are read on the host, by a copy that needs no transformer.
        uncopied = {
            id(encoder.space): encoder.space,
            id(encoder.backbone.transformer): nn.Identity(),
        }
        self.reader = copy.deepcopy(encoder, uncopied)
        # The weights stay in float32, and autocast supplies the lower precision.
        self.encoder = encoder.use(replace(runtime, dtype=torch.float32))
        if isinstance(transformer := encoder.backbone.transformer, Transformer):
            transformer.checkpointing = config.gradient_checkpointing

    @abstractmethod
    def validate(self) -> bool:
        """Record the held-out scores, and say whether these weights should be exported now."""

    @abstractmethod
    def finish(self, stopped: Stop) -> TrainingReport:
        """Write the model, its report and its card."""

    @abstractmethod
    def learnt(self) -> dict[str, Tensor]:
        """What an ended run keeps, to be finished again or made longer. It is the model's size."""

    @abstractmethod
    def take_up(self, learnt: dict[str, Tensor]) -> None:
        """The reverse of `learnt`."""

    def export(self) -> None:  # noqa: B027
        """Write a usable model while the run goes on, if this kind of run can."""

    def objective(self, loss: nn.Module) -> tuple[nn.Module, dict[Tensor, float]]:
        """The whole loss, and a multiple of the learning rate for any parameter that needs one."""
        return loss, {}

    def share_done(self) -> float:
        return self.state.step / self.steps

    def prepare(self, loss: nn.Module) -> None:
        space, training = self.encoder.space, self.texts["train"]
        self._check_graphs()
        data = digest([space.fingerprint, *training, *self.labels])
        settings = self.config.defining() | {"data": data}
        config = self.config = self.config.model_copy(update={"batch_size": self._batch_size()})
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
        self.batches = Batches(training, self.targets["train"], config, self.reader, self.ranks)
        per_epoch = max(1, self.batches.per_epoch // config.accumulation)
        self.steps = config.steps or config.epochs * per_epoch
        self.validate_every = config.validate_every or per_epoch
        loss, rates = self.objective(loss)
        self.learner = Learner(self.encoder, loss, config, self.runtime.dtype, self.ranks, rates)
        self.best = section(tensors, "best")
        if tensors:
            (self.take_up if self.state.ended else self.learner.restore)(tensors)
            self.notify(f"Resuming after step {self.state.step:,} of {self.steps:,}")
        self.curves = Curves(self.out, self.state, time()) if self.ranks.leads else None

    def learn(self) -> Stop:
        config, state = self.config, self.state
        stream = self._stream()
        if not state.step:
            self._save()  # claims the folder before any model is written there
        started = saved = monotonic()
        while not (stopped := self._reason_to_stop(monotonic() - started)):
            before = monotonic()
            batches = list(islice(stream, config.accumulation))
            state.waiting_seconds += monotonic() - before
            place = max(state.step, round(self.share_done() * self.steps)) + 1
            values = self.learner.step(batches, min(place, self.steps), self.steps)
            state.seconds += monotonic() - before
            state.step, state.ended = state.step + 1, False
            self.record("train", values)
            due = state.step % self.validate_every == 0 or state.step == self.steps
            improved = due and self.validate()
            if improved or monotonic() - saved >= config.save_seconds:
                self._save()
                saved = monotonic()
            if improved and self.ranks.leads:
                self.export()
            if self.progress:
                self.progress(min(place, self.steps), self.steps)
        if not state.ended:
            self._save()
        return stopped

    def report(
        self,
        stopped: Stop,
        encoder: Encoder,
        test: dict[str, float],
        card: Callable[[Encoder, TrainingReport], str],
    ) -> TrainingReport:
        config, state = self.config, self.state
        names = {
            "data": [_without_folder(name) for name in config.data],
            "start_from": config.start_from and _without_folder(config.start_from),
            "reference": _without_folder(encoder.space.reference_name),
            "corpus": config.corpus and _without_folder(config.corpus),
            "pull": config.pull,
            "keep": config.keep,
            "credit": config.credit,
        }
        report = TrainingReport(
            preset=config.preset,
            parameters=encoder.count_parameters(),
            stopped=stopped,
            steps=state.step,
            best_step=state.best_step,
            seconds=round(state.seconds, 1),
            data_wait_share=round(state.waiting_seconds / max(state.seconds, 1e-9), 4),
            runtime=f"{self.runtime}, {self.ranks.size} x {torch.get_num_threads()} threads",
            texts={part: len(some) for part, some in self.texts.items()},
            test=test,
            match_threshold=encoder.config.match_threshold,
            related_threshold=encoder.config.related_threshold,
            settings=config.defining() | names,
        )
        write_json(self.out / "report.json", asdict(report))
        write_text(self.out / "README.md", card(encoder, report))
        return report

    def clean_up(self, stopped: Stop) -> None:
        """The optimiser's state dwarfs the model, and the targets reveal the texts."""
        if stopped != "time budget":
            save_state(self.out, replace(self.state, ended=True), self.learnt())
        if self.config.cache:
            return
        folders = {targets.folder for targets in self.targets.values()}
        del self.targets, self.batches  # Windows deletes no file that is mapped
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            (self.out / "cache").rmdir()

    def _batch_size(self) -> int:
        """That of the settings, or all the texts if they are fewer."""
        size, available = self.config.batch_size, len(self.texts["train"])
        if size % self.ranks.size:
            raise UsageError(
                f"A batch of {size} does not divide among {self.ranks.size} processes. "
                "Make `batch_size` a multiple of that."
            )
        return min(size, available - available % self.ranks.size)

    def _check_graphs(self) -> None:
        obstacles = {
            "torchrun": self.ranks.joined,
            "gradient_checkpointing": self.config.gradient_checkpointing,
            "loss.gromov_wasserstein": self.config.loss.gromov_wasserstein,
        }
        for name, present in obstacles.items():
            if present and self.config.cuda_graphs:
                raise UsageError(f"cuda_graphs cannot be combined with {name}. Drop one of them.")

    def _stream(self) -> Iterator[TrainingBatch]:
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
        if self.share_done() >= 1:
            return "finished"
        if patience and self.state.stale_checks >= patience:
            return "early stopping"
        if minutes and not self.labels and self.ranks.any(elapsed >= 60 * minutes):
            return "time budget"
        return None

    def embed(self, part: Part, variants: int) -> np.ndarray:
        """The encoder's embeddings of a held-out part, under keys that training never sees."""
        texts = enumerate(self.texts[part])
        messages = [seal(text, self.config, part, 0, number, variants) for number, text in texts]
        return self.encoder.eval().embed(messages, "table").vectors

    def record(self, part: Part, values: dict[str, float]) -> None:
        if self.curves:
            self.state.curve_bytes = self.curves.add(part, self.state.step, values, time())

    def _save(self) -> None:
        if self.ranks.leads:
            best: dict[str, Tensor] = {f"best/{name}": v for name, v in self.best.items()}
            save_state(self.out, self.state, self.learner.state() | best)


def _without_folder(name: str) -> str:
    return Path(name).name if Path(name).exists() else name
