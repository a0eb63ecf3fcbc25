"""Tables 19 and 20: do encrypted embeddings fall into the plaintext's clusters?"""

from collections.abc import Sequence
from itertools import permutations, product

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from stealth_model.crypto import DEFAULT_SCHEME
from stealth_model.errors import UsageError
from stealth_model.evaluation.harness import Bench
from stealth_model.evaluation.metrics.geometry import alignment_error
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.workspace import counted
from stealth_model.progress import Progress


def cluster(vectors: np.ndarray, clusters: int = 10, seed: int = 0) -> np.ndarray:
    """Each row's k-means cluster, from the best of ten starts."""
    distinct = len(np.unique(vectors, axis=0))
    return KMeans(min(clusters, distinct), n_init=10, random_state=seed).fit_predict(vectors)


def measure_clustering(
    samples: Sequence[Sample],
    bench: Bench,
    *,
    schemes: Sequence[str] = (DEFAULT_SCHEME,),
    clusters: int = 10,
    seeds: int = 5,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each data set, scheme and model.

    `ari` compares k-means runs with different seeds, and `ari_same_seed` those with the same one.
    `seed_ari` is the plaintext against itself: the most that `ari` can be expected to reach.
    """
    if clusters < 2 or seeds < 2:
        raise UsageError("There is nothing to compare. Give `clusters` and `seeds` of 2 or more.")
    draws = range(bench.seed, bench.seed + seeds)

    def runs(vectors: np.ndarray) -> np.ndarray:
        """`[seeds, texts]`"""
        return bench.workspace.array(
            ["k-means", vectors, clusters, [*draws]],
            lambda: np.stack([cluster(vectors, clusters, seed) for seed in draws]),
        )

    def across_seeds(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
        return [adjusted_rand_score(ours[i], theirs[j]) for i, j in permutations(range(seeds), 2)]

    rows = []
    usable = [bench.usable(sample, 2 * clusters) for sample in samples]
    for sample, scheme in counted(product(usable, schemes), progress):
        targets = bench.reference(sample.texts)
        theirs = runs(targets)
        seed_ari = np.mean(across_seeds(theirs, theirs))
        for model, vectors in bench.embeddings(sample.texts, scheme):
            ours = runs(vectors)
            agreements = across_seeds(ours, theirs)
            scores = {
                "ari": np.mean(agreements),
                "ari_std": np.std(agreements),
                "ari_same_seed": np.mean([*map(adjusted_rand_score, ours, theirs)]),
                "seed_ari": seed_ari,
                "alignment_error": alignment_error(vectors, targets),
                "texts": len(targets),
            }
            rows.append({"data": sample.name, "scheme": scheme, "model": model, **scores})
    return pd.DataFrame(rows)
