"""The loss of a run with labels: they pull a label's texts together, and SIE keeps the geometry."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model.encoder.spaces.tuning import Tuning
from stealth_model.training.config import LossConfig
from stealth_model.training.sie import Comparison


class LabelLoss(nn.Module):
    """Adds to `inner` the cross-entropy of a text's cosines to a learnt vector for each label."""

    labels: Tensor
    categories: Tensor

    def __init__(
        self,
        inner: nn.Module,
        config: LossConfig,
        labels: Sequence[str],
        targets: np.ndarray,
        category_length: int | None,
        learnt: Tuning | None = None,
    ) -> None:
        """`labels` and `targets` `[texts, dim]` are in the order of the training set.

        A label's vector starts as the mean of its targets, or else as it is in `learnt`.
        """
        super().__init__()
        self.inner, self.config, self.has_categories = inner, config, bool(category_length)
        known = learnt.labels if learnt else ()
        names, numbers = np.unique([*labels, *known], return_inverse=True)
        _, categories = np.unique([name[:category_length] for name in names], return_inverse=True)
        self.names = tuple(names.tolist())
        self.register_buffer("labels", torch.tensor(numbers[: len(labels)]), persistent=False)
        self.register_buffer("categories", torch.tensor(categories), persistent=False)
        sums = torch.zeros(len(names), targets.shape[1])
        sums.index_add_(0, self.labels, torch.tensor(targets))
        if learnt and known:
            sums[numbers[len(labels) :]] = learnt.label_pull().vectors
        self.vectors = nn.Parameter(F.normalize(sums))

    def forward(self, batch: Comparison) -> dict[str, Tensor]:
        config, labels = self.config, self.labels[batch.samples]
        chances = self.logits(batch.messages).log_softmax(1)
        values = {"label": config.label * F.nll_loss(chances, labels)}
        if self.has_categories:
            elsewhere = self.categories != self.categories[labels, None]
            within = chances.masked_fill(elsewhere, -1e4).logsumexp(1)
            values["category"] = -config.category * within.mean()
        return self.inner(batch) | values

    def logits(self, rows: Tensor) -> Tensor:
        """`[n, dim]` unit rows -> `[n, labels]`"""
        return (rows / self.config.temperature) @ F.normalize(self.vectors).T
