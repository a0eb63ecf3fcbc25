"""An encoder with its loss and optimisers: everything that one training step changes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stealth_kernels.graphs import Replay, map_tensors
from stealth_model.encoder import Encoder
from stealth_model.errors import StealthError, UsageError
from stealth_model.training.batches import PieceTargets, TrainingBatch
from stealth_model.training.config import TrainConfig
from stealth_model.training.distributed import Ranks
from stealth_model.training.muon import muon
from stealth_model.training.sie import Comparison, PieceComparison
from stealth_model.training.terms import group_means


class _Losses(nn.Module):
    """Batch in, named losses out. DDP wraps this, so that a loss may have parameters too."""

    def __init__(self, encoder: Encoder, loss: nn.Module, dtype: torch.dtype, ranks: Ranks) -> None:
        super().__init__()
        self.encoder, self.loss, self.dtype, self.ranks = encoder, loss, dtype, ranks

    def forward(self, batch: TrainingBatch, progress: float | Tensor) -> dict[str, Tensor]:
        device = self.encoder.runtime.device
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            encoded = self.encoder(batch.tokens, "table", keep_states=batch.pieces is not None)
        comparison = Comparison(
            messages=self.ranks.gather(encoded.messages),
            variants=self.ranks.gather(encoded.variants.unflatten(0, (len(encoded.messages), -1))),
            targets=batch.targets,
            samples=batch.samples,
            pieces=self._pieces(encoded.states, batch.pieces) if batch.pieces else None,
            progress=progress,
        )
        return self.loss(comparison)

    def _pieces(self, token_states: Tensor, pieces: PieceTargets) -> PieceComparison:
        covered = token_states.index_select(0, pieces.tokens)
        states = self.encoder.projection(group_means(covered, pieces.owners, len(pieces.mine)))
        if pieces.count is not None:
            states = (
                states * (torch.arange(len(states), device=states.device) < pieces.count)[:, None]
            )
        return PieceComparison(
            states=states,
            targets=pieces.states.float(),
            phrases=pieces.phrases,
            mine=slice(pieces.mine.start, pieces.mine.stop),
            my_phrases=slice(pieces.my_phrases.start, pieces.my_phrases.stop),
            phrase_count=pieces.phrase_count,
            ranks=self.ranks.size,
            count=pieces.count,
        )


class Learner:
    def __init__(
        self,
        encoder: Encoder,
        loss: nn.Module,
        config: TrainConfig,
        dtype: torch.dtype,
        ranks: Ranks,
        rates: Mapping[Tensor, float] | None = None,
    ) -> None:
        """`rates` has a multiple of the learning rate for each parameter that needs its own."""
        device = encoder.runtime.device
        self.config, self.ranks = config, ranks
        self.losses = _Losses(encoder, loss.to(device), dtype, ranks)
        self.optimizers = _optimizers(self.losses, encoder, config, rates or {})
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.parallel = None
        if ranks.joined:
            # Some choices of weights leave the aggregation unused.
            self.parallel = DistributedDataParallel(self.losses, find_unused_parameters=True)
            # The buffers are frozen tables. As an argument, this has two names across versions.
            self.parallel.broadcast_buffers = False
        self.replay = Replay(self._add_gradients, device) if config.cuda_graphs else None
        self._terms: list[str] = []

    def step(self, batches: Sequence[TrainingBatch], step: int, steps: int) -> dict[str, float]:
        """Learn from `batches` as update number `step` (from 1) of `steps`."""
        self.losses.train()
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=self.replay is None)  # a graph adds at fixed addresses
        terms = self.ranks.mean(self._accumulate(batches, step / steps))
        rate = self.config.learning_rate * schedule(step, steps, self.config.warmup)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("multiple", 1)
        length = nn.utils.clip_grad_norm_(self.losses.parameters(), self.config.clip)
        *values, norm = torch.cat([terms, length[None]]).tolist()  # the step's one wait
        totals, loss = dict(zip(self._terms, values, strict=True)), sum(values)
        # Under float16 an overflowing gradient is routine: the scaler skips that update.
        if not math.isfinite(loss) or not (math.isfinite(norm) or self.scaler.is_enabled()):
            raise StealthError(
                f"The loss is not finite at step {step}; the last good checkpoint is untouched. "
                "Start a new run with a lower learning rate, or with `dtype=bfloat16` or float32."
            )
        if math.isfinite(norm):
            for optimizer in self.optimizers:
                optimizer.step()  # the scaler's own `step` would wait to learn the same
        self.scaler.update()
        return {"loss": loss, **totals, "learning_rate": rate}

    def state(self) -> dict[str, Tensor]:
        """Flat tensors, so that they can be stored without pickling."""
        state = {f"weights/{name}": value for name, value in self.losses.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for parameter, moments in optimizer.state_dict()["state"].items():
                state |= {f"optimizer{number}/{parameter}/{k}": v for k, v in moments.items()}
        for name, value in self.scaler.state_dict().items():
            dtype = torch.float64 if isinstance(value, float) else torch.int64
            state[f"scaler/{name}"] = torch.tensor(value, dtype=dtype)
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        self.losses.load_state_dict(section(state, "weights"))
        for number, optimizer in enumerate(self.optimizers):
            moments: dict[int, dict[str, Tensor]] = {}
            for name, value in section(state, f"optimizer{number}").items():
                parameter, moment = name.split("/")
                moments.setdefault(int(parameter), {})[moment] = value
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        self.scaler.load_state_dict({k: v.item() for k, v in section(state, "scaler").items()})

    def _accumulate(self, batches: Sequence[TrainingBatch], progress: float) -> Tensor:
        """Add up the batches' gradients, and return the mean of each term."""
        device, parts = self.losses.encoder.runtime.device, []
        for batch in batches:
            if self.replay:
                parts.append(self.replay(batch, torch.tensor(progress), len(batches)))
                continue
            moved = map_tensors(lambda tensor: tensor.to(device, non_blocking=True), batch)
            defer = self.parallel is not None and batch is not batches[-1]
            with self.parallel.no_sync() if self.parallel and defer else nullcontext():
                parts.append(self._add_gradients(moved, progress, len(batches)))
        return torch.stack(parts).sum(0)

    def _add_gradients(self, batch: TrainingBatch, progress: float | Tensor, among: int) -> Tensor:
        losses = (self.parallel or self.losses)(batch, progress)
        if not losses:
            raise UsageError("No loss term applies. Give one a weight above 0.")
        self._terms = list(losses)
        values = torch.stack(list(losses.values())) / among
        self.scaler.scale(values.sum()).backward()
        return values.detach()


def schedule(step: int, steps: int, warmup: float) -> float:
    """A.1: a linear warm-up over the share `warmup`, then a cosine. Steps count from 1."""
    rising = round(warmup * steps)
    if step <= rising:
        return step / rising
    return (1 + math.cos(math.pi * (step - 1 - rising) / (steps - rising))) / 2


def section(state: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def _optimizers(
    model: nn.Module, encoder: Encoder, config: TrainConfig, rates: Mapping[Tensor, float]
) -> list[torch.optim.Optimizer]:
    """Muon, if chosen, takes the transformer's matrices. AdamW takes the rest."""
    rate, decay = config.learning_rate, config.weight_decay
    inner = encoder.backbone.transformer.parameters() if config.optimizer == "muon" else ()
    matrices = [parameter for parameter in inner if parameter.ndim == 2]
    taken = set(map(id, [*matrices, *rates]))
    rest = [parameter for parameter in model.parameters() if id(parameter) not in taken]
    groups = [
        {"params": [p for p in rest if p.ndim >= 2], "weight_decay": decay},
        {"params": [p for p in rest if p.ndim < 2], "weight_decay": 0.0},
        *({"params": [p], "weight_decay": 0.0, "multiple": each} for p, each in rates.items()),
    ]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, rate, fused=True)]
    if matrices:
        optimizers.append(muon(matrices, rate, decay))
    return optimizers
