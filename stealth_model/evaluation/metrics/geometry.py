"""How closely embeddings follow the reference's (A.7.2, A.10, A.15).

Throughout, `vectors` and `targets` are `[texts, dim]` unit rows: `f` and `g` of the same texts.
"""

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.decomposition import PCA

from stealth_model.evaluation.metrics.matching import own_ranks
from stealth_model.evaluation.metrics.uncertainty import pearson

_PAIRWISE_TEXTS = 2000
_TRANSPORT_TEXTS = 200


def cosines(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, targets).clip(-1, 1).astype(float)


def pair_distances(vectors: np.ndarray) -> np.ndarray:
    """The cosine distance of each pair among the first 2,000 texts."""
    some = vectors[:_PAIRWISE_TEXTS]
    return 1 - (some @ some.T)[np.triu(np.ones((len(some),) * 2, bool), 1)]


def alignment_error(vectors: np.ndarray, targets: np.ndarray) -> float:
    """A.9: the Frobenius norm of the difference of the distance matrices. It grows with n."""
    difference = pair_distances(vectors).astype(float) - pair_distances(targets)
    return float(np.sqrt(2 * np.square(difference).sum()))


def alignment_scores(vectors: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Every single-number measure but the Gromov-Wasserstein distance, which is slow."""
    own = cosines(vectors, targets)
    ours, theirs = pair_distances(vectors), pair_distances(targets)
    sparse = slice(None, None, len(ours) // 20_000 + 1)
    separation = float(np.percentile(theirs, 1))
    return {
        "cosine": float(own.mean()),
        "cosine_std": float(own.std()),
        "recall_at_1": float((own_ranks(vectors @ targets.T) == 1).mean()),
        "pearson": float(pearson(vectors, targets).mean()),
        "element_pearson": float(pearson(vectors.ravel(), targets.ravel())),
        "dimension_pearson": float(pearson(vectors, targets, axis=0).mean()),
        "distance_pearson": float(pearson(ours, theirs)),
        "distance_ks": float(stats.ks_2samp(ours[sparse], theirs[sparse], method="asymp")[0]),
        "pca_variance": _principal(vectors, targets)[1],
        "distortion": float(1 - own.mean()),
        "distortion_p95": float(np.percentile(1 - own, 95)),
        "separation": separation,
        "within_half_separation": float((1 - own < separation / 2).mean()),
    }


def gromov_wasserstein(vectors: np.ndarray, targets: np.ndarray) -> float:
    """The mean squared distortion under the best coupling found, for the first 200 texts."""
    from stealth_model.training import terms

    both = (torch.tensor(rows[:_TRANSPORT_TEXTS]) for rows in (vectors, targets))
    return max(0.0, float(terms.gromov_wasserstein(*both)))


def dimension_values(vectors: np.ndarray, targets: np.ndarray, text: int = 0) -> pd.DataFrame:
    """For each `dimension`: one text's `encrypted` and `plaintext` value, and all's `pearson`."""
    return pd.DataFrame(
        {
            "dimension": np.arange(vectors.shape[1]),
            "encrypted": vectors[text],
            "plaintext": targets[text],
            "pearson": pearson(vectors, targets, axis=0),
        }
    )


def pca_points(vectors: np.ndarray, targets: np.ndarray) -> pd.DataFrame:
    """Both sets on their joint first two components: `position`, `space`, `x`, `y`."""
    points = _principal(vectors, targets)[0]
    return pd.DataFrame(
        {
            "position": np.tile(np.arange(len(vectors)), 2),
            "space": np.repeat(["encrypted", "plaintext"], len(vectors)),
            "x": points[:, 0],
            "y": points[:, 1],
        }
    )


def cosine_histogram(vectors: np.ndarray, targets: np.ndarray, bins: int = 40) -> pd.DataFrame:
    """The `share` of texts whose cosine lies from `low` to `high`, over -1 to 1."""
    counts, edges = np.histogram(cosines(vectors, targets), bins, (-1, 1))
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:], "share": counts / len(vectors)})


def _principal(vectors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """`[2 * texts, 2]` coordinates, and the share of the variance that they keep."""
    pca = PCA(2, svd_solver="covariance_eigh")
    points = pca.fit_transform(np.concatenate([vectors, targets]))
    return points, float(np.nan_to_num(pca.explained_variance_ratio_).sum())
