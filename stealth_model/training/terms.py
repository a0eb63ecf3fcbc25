"""The terms of the SIE loss that `sie_pairwise` does not compute. Embeddings have unit length."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_kernels import cosine_distances

MAX_NEGATIVES = 512


def invariance(variants: Tensor) -> Tensor:
    """Eq. 7: the mean distance between two variants of one text. `[batch, variants, dim]`"""
    count = variants.shape[1]
    distances = 1 - variants @ variants.mT  # the diagonal is 0
    return distances.sum((1, 2)).mean() / (count * (count - 1))


def triplet(variants: Tensor, margin: float) -> Tensor:
    """Eq. 10 and 11, with every other text of the batch as a negative. `[batch, variants, dim]`"""
    distances = cosine_distances(variants[:, 0], variants[:, 1])
    hinges = F.relu(distances.diagonal()[:, None] - distances + margin)
    return (hinges.sum() - hinges.diagonal().sum()) / (len(hinges) * (len(hinges) - 1))


def anchor(variants: Tensor, targets: Tensor) -> Tensor:
    """A.7.1: the squared distance from the variants' mean to `g`. Eq. 13 lacks any such tie."""
    return (variants.mean(1) - targets).square().sum(1).mean()


def gromov_wasserstein(embeddings: Tensor, targets: Tensor) -> Tensor:
    """A.7.1: the squared distortion of distances under the best coupling found. `[batch, dim]`"""
    from ot.gromov import gromov_wasserstein as solve

    ours, theirs = cosine_distances(embeddings, embeddings), cosine_distances(targets, targets)
    costs = [matrix.detach().double().cpu().numpy() for matrix in (ours, theirs)]
    # The problem is not convex, so start from the true pairing and from no pairing.
    starts = [np.eye(len(ours)) / len(ours), None]
    couplings = [torch.from_numpy(solve(*costs, G0=start)).to(ours) for start in starts]
    agreement = torch.stack([(ours @ plan @ theirs * plan).sum() for plan in couplings]).max()
    return ours.square().mean() + theirs.square().mean() - 2 * agreement


def info_nce(
    queries: Tensor, targets: Tensor, first: int, temperature: float, count: Tensor | None = None
) -> Tensor:
    """A.7.1: the loss of telling `targets[first + i]` from the other targets, for each query `i`.

    Rows may have any length. Past `MAX_NEGATIVES` targets, evenly spaced ones are the negatives.
    Returns the queries' share of the mean over all targets. Rows from `count` on are padding.
    """
    queries, targets = F.normalize(queries, dim=1), F.normalize(targets, dim=1)
    places = torch.arange(len(targets), device=targets.device)
    real = len(targets) if count is None else count
    own, spacing = places[first : first + len(queries)], -(-real // MAX_NEGATIVES)
    others = places[::spacing] if count is None else places[:MAX_NEGATIVES] * spacing
    positive = (queries * targets[own]).sum(1) / temperature
    negative = queries @ targets[others.clamp(max=len(targets) - 1)].T / temperature
    negative = negative.masked_fill((own[:, None] == others) | (others >= real), -1e4)
    losses = torch.logaddexp(positive, negative.logsumexp(1)) - positive
    return (losses * (own < real)).sum() / real


def group_means(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """`[count, dim]` the mean of `rows` `[n, dim]` in each of their `groups` `[n]`, or zeros."""
    sizes = group_sums(rows.new_ones(len(rows), 1), groups, count)
    return group_sums(rows, groups, count) / sizes.clamp(min=1)


def group_sums(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, rows.shape[1]).index_add(0, groups, rows)
