"""Several processes under `torchrun`. Without it, all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# The other ranks wait while the first embeds the whole data set.
_TIMEOUT = timedelta(hours=12)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device | None = None
    joined: bool = False
    """Whether there is a process group, as there is under `torchrun` even with one process."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's `[n, ...]` rows as `[size * n, ...]`, with gradients for this rank's."""
        return _Gather.apply(rows, self) if self.joined else rows

    def mean(self, values: Tensor) -> Tensor:
        """Values on the host go through Gloo, so that agreeing on them never waits for a GPU."""
        if self.joined:
            values = values.clone()
            dist.all_reduce(values)
        return values / self.size

    def any(self, flag: bool) -> bool:
        return bool(self.mean(torch.tensor(float(flag))))

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        if not self.leads:
            dist.barrier()
        yield
        if self.leads and self.joined:
            dist.barrier()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, ranks: Ranks) -> Tensor:
        ctx.ranks = ranks
        parts = [torch.empty_like(rows) for _ in range(ranks.size)]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every rank computes the same loss from these rows, and DDP averages where it should sum.
        return gradient[ctx.ranks.share(len(gradient))] * ctx.ranks.size, None


@contextmanager
def join(device: torch.device) -> Iterator[Ranks]:
    """Join `torchrun`'s process group: NCCL with one GPU a process, or Gloo on CPUs."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 and not dist.is_torchelastic_launched():
        yield Ranks(device=device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT
    )
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), device, joined=True)
    finally:
        dist.destroy_process_group()
