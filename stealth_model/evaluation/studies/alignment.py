"""A.7.2, A.9 and A.10: how closely each model's embeddings follow the reference's."""

from collections.abc import Sequence
from itertools import product

import pandas as pd

from stealth_model.crypto import DEFAULT_SCHEME
from stealth_model.evaluation.harness import Bench, check_size
from stealth_model.evaluation.metrics import geometry
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.workspace import counted
from stealth_model.progress import Progress

_PLOTTED_TEXTS = 100


def measure_alignment(
    samples: Sequence[Sample],
    bench: Bench,
    *,
    schemes: Sequence[str] = (DEFAULT_SCHEME,),
    plots: bool = False,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each data set, scheme and model.

    `plots` adds the data of the paper's plots: `dimensions`, `pca` and `histogram`, each a mapping
    from column names to lists. They hold embeddings, which are as revealing as the texts.
    """
    rows = []
    for sample, scheme in counted(product(map(bench.usable, samples), schemes), progress):
        check_size(len(sample.texts), len(sample.texts))
        targets = bench.reference(sample.texts)
        for model, vectors in bench.embeddings(sample.texts, scheme):
            row: dict[str, object] = {"data": sample.name, "scheme": scheme, "model": model}
            row |= geometry.alignment_scores(vectors, targets)
            row["gromov_wasserstein"] = geometry.gromov_wasserstein(vectors, targets)
            row["texts"] = len(targets)
            if plots:
                points = geometry.pca_points(vectors, targets)
                row["dimensions"] = geometry.dimension_values(vectors, targets).to_dict("list")
                row["pca"] = points[points["position"] < _PLOTTED_TEXTS].to_dict("list")
                row["histogram"] = geometry.cosine_histogram(vectors, targets).to_dict("list")
            rows.append(row)
    return pd.DataFrame(rows)
