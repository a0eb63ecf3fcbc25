"""The Semantic Isomorphism Enforcement loss: Eq. 13 with A.7.1's additions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from stealth_kernels import sie_pairwise
from stealth_model.training import terms
from stealth_model.training.config import LossConfig

_STRUCTURAL = ("topology", "alignment", "gromov_wasserstein")


@dataclass(frozen=True)
class PieceComparison:
    """This rank's pieces beside the whole global batch's targets."""

    states: Tensor
    """`[my pieces, dim]`, which belong with `targets[mine]`."""
    targets: Tensor
    """`[pieces, dim]`"""
    phrases: Tensor
    """`[pieces]`"""
    mine: slice
    my_phrases: slice
    phrase_count: int
    ranks: int = 1
    count: Tensor | None = None
    """With `cuda_graphs`, how many pieces are real. The other states and targets are zero."""


@dataclass(frozen=True)
class Comparison:
    """What a loss is given: the encoder's outputs for a global batch, beside the reference's."""

    messages: Tensor
    """`[batch, dim]`"""
    variants: Tensor
    """`[batch, variants, dim]`"""
    targets: Tensor
    """`[batch, dim]`"""
    samples: Tensor
    """`[batch]` each text's number in the training set."""
    pieces: PieceComparison | None = None
    progress: float | Tensor = 1.0
    """The share of the run that is done. With `cuda_graphs`, which freeze numbers, a tensor."""


class SIELoss(nn.Module):
    """Returns the weighted terms by name. Any module that does the same can replace it."""

    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, batch: Comparison) -> dict[str, Tensor]:
        values = self._sentence_terms(batch)
        if batch.pieces is not None:
            values |= self._piece_terms(batch.pieces)
        # The curriculum: invariance counts from the first step, and structure is phased in.
        rising = self.config.curriculum
        ramp = torch.as_tensor(batch.progress / rising).clamp(max=1) if rising else 1.0
        return {
            name: weight * (ramp if name in _STRUCTURAL else 1.0) * value
            for name, value in values.items()
            if (weight := getattr(self.config, name))
        }

    def _sentence_terms(self, batch: Comparison) -> dict[str, Tensor]:
        config, messages, targets = self.config, batch.messages, batch.targets
        values = {"anchor": terms.anchor(batch.variants, targets)}
        if batch.variants.shape[1] > 1:
            values["invariance"] = terms.invariance(batch.variants)
            values["triplet"] = terms.triplet(batch.variants, config.margin)
        if config.topology or config.alignment:
            pairwise = sie_pairwise(messages, targets, config.concentration)
            values["topology"], values["alignment"] = pairwise
        if config.gromov_wasserstein:
            values["gromov_wasserstein"] = terms.gromov_wasserstein(messages, targets)
        if config.sentence_nce:
            values["sentence_nce"] = terms.info_nce(targets, messages, 0, config.temperature)
        return values

    def _piece_terms(self, pieces: PieceComparison) -> dict[str, Tensor]:
        """Sums over this rank's pieces, scaled so that their mean over ranks is the global mean."""
        config, targets, mine = self.config, pieces.targets, pieces.mine
        errors = (pieces.states - targets[mine]).square().sum()
        values = {"token_anchor": errors / targets.square().sum()}
        if config.token_nce:
            values["token_nce"] = terms.info_nce(
                pieces.states, targets, mine.start, config.temperature, pieces.count
            )
        if config.phrase_nce:
            ours = terms.group_sums(pieces.states, pieces.phrases[mine], pieces.phrase_count)
            theirs = terms.group_sums(targets, pieces.phrases, pieces.phrase_count)
            own, count = pieces.my_phrases, None if pieces.count is None else pieces.phrases[-1] + 1
            values["phrase_nce"] = terms.info_nce(
                ours[own], theirs, own.start, config.temperature, count
            )
        return {name: value * pieces.ranks for name, value in values.items()}
