"""What training on labels adds to a reference: small changes of weight, and a vector a label."""

import gzip
import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch import Tensor, nn

from stealth_model.encoder.network.linear import Linear, is_cpu_inference, rounded_rows
from stealth_model.encoder.spaces.calibration import Calibration

LABELS = "labels"
# Values are rounded to a quarter of their tensor's spread, which gzip packs in about four bits.
_STEPS_IN_SPREAD = 4
_PULLED_ROWS = 128  # at once on a CPU, so that their chances stay in the cache


@dataclass(frozen=True)
class Tuning:
    name: str
    base: str
    """The fingerprint of the space that was tuned."""
    packed: bytes = field(repr=False)
    """From `pack`: the difference of each weight from the reference's, and `LABELS`."""
    temperature: float
    pull: float
    match_threshold: float = 0.995
    """Labels draw different texts close together, so only a cosine near 1 means the same text."""
    calibration: Calibration | None = None
    labels: tuple[str, ...] = field(default=(), repr=False)
    """The name of each row of `LABELS`, for a run that goes on from this one."""
    column: str = ""
    """The corpus column that holds the labels."""
    off_topic: tuple[str, ...] = ()
    """The labels that the corpus lacks. A message that is nearest to one of them has no answer."""

    @cached_property
    def fingerprint(self) -> str:
        settings = f"{self.base} {self.temperature} {self.pull} "
        return hashlib.sha256(settings.encode() + self.packed).hexdigest()

    def tensor(self, name: str) -> Tensor | None:
        stored = self._stored
        return stored[name] * stored[f"{name}/step"] if name in stored else None

    @cached_property
    def off_topic_vectors(self) -> Tensor:
        """`[off-topic labels, dim]`"""
        off_topic = set(self.off_topic)
        return self.label_pull().vectors[[n for n, x in enumerate(self.labels) if x in off_topic]]

    def label_pull(self) -> "LabelPull":
        labels = self.tensor(LABELS)
        assert labels is not None
        return LabelPull(F.normalize(labels), self.temperature, self.pull)

    @cached_property
    def _stored(self) -> dict[str, Tensor]:
        return load(gzip.decompress(self.packed))


class LabelPull(nn.Module):
    """Moves an embedding towards the vectors of the labels that it probably has.

    A label's vector sums up all its training texts, which a corpus may lack. Corpus rows move too,
    so a text still meets itself at a cosine of 1. Every vector is read, whatever the text.
    """

    def __init__(self, vectors: Tensor, temperature: float, strength: float) -> None:
        super().__init__()
        self.cosines, self.blend = Linear.frozen(vectors), Linear.frozen(vectors.T)
        self.temperature, self.strength = temperature, strength

    @property
    def vectors(self) -> Tensor:
        """`[labels, dim]`"""
        return self.cosines.weight

    def forward(self, rows: Tensor) -> Tensor:
        """`[n, dim]` unit rows -> the same. A zero row, which stands for no text, stays zero."""
        if not is_cpu_inference(self, rows):
            return self._pulled(rows)
        padded = F.pad(rows, (0, 0, 0, rounded_rows(len(rows)) - len(rows)))
        return torch.cat([self._pulled(some) for some in padded.split(_PULLED_ROWS)])[: len(rows)]

    def _pulled(self, rows: Tensor) -> Tensor:
        lengths = rows.norm(dim=1, keepdim=True)
        return F.normalize(rows + self.strength * lengths * self.blend(self.chances(rows)))

    def chances(self, rows: Tensor) -> Tensor:
        """`[n, dim]` -> `[n, labels]`"""
        return (self.cosines(rows) / self.temperature).softmax(1)


def scaled(packed: bytes, factor: float) -> bytes:
    """`packed` with every weight's change multiplied, and the labels' vectors as they are."""
    stored = load(gzip.decompress(packed))
    for name in stored.keys() - {f"{LABELS}/step"}:
        if name.endswith("/step"):
            stored[name] = stored[name] * factor
    return _compressed(stored)


def pack(tensors: dict[str, Tensor]) -> bytes:
    stored: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        values = tensor.detach().float().cpu()
        spread = (values.square().sum() / values.count_nonzero().clamp(min=1)).sqrt()
        step = torch.maximum(spread / _STEPS_IN_SPREAD, values.abs().max() / 127).clamp(min=1e-12)
        stored |= {name: (values / step).round().to(torch.int8), f"{name}/step": step}
    return _compressed(stored)


def _compressed(stored: dict[str, Tensor]) -> bytes:
    return gzip.compress(save(stored), compresslevel=6, mtime=0)
