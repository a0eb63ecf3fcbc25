"""Keyword matching on word pieces."""

import torch
from torch import Tensor


class Keywords:
    def __init__(self, documents: list[Tensor], vocabulary_size: int) -> None:
        """Weigh each piece by how few of `documents` (piece ids) hold it, as BM25 does."""
        holders = torch.cat([document.unique() for document in documents])
        counts = torch.bincount(holders, minlength=vocabulary_size)
        self._weights = torch.log1p((len(documents) - counts + 0.5) / (counts + 0.5))

    def coverage(self, message: Tensor, entries: list[Tensor]) -> Tensor:
        """The share [entries] of the message's pieces, by weight, that each entry holds."""
        pieces = message.unique()
        weights = self._weights[pieces]
        held = torch.stack([torch.isin(pieces, entry) for entry in entries])
        return (held * weights).sum(1) / weights.sum()
