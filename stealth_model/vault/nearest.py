"""Exact search over a stream. An index would be a second, unsealed copy of the vectors."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from stealth_model.vault.entries import Entry, Neighbour

_BLOCK = 2048


def nearest(queries: np.ndarray, entries: Iterator[Entry], k: int) -> list[list[Neighbour]]:
    """`queries` [n, dim] and the entries' vectors have length 1. Of equals, the older wins."""
    from stealth_model.retrieval.search import keep_best  # which loads torch, as shredding need not

    names: list[tuple[str, str]] = []
    scores, places = np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
    while block := list(islice(entries, _BLOCK)):
        cosines = (queries @ np.stack([entry.vector for entry in block]).T).clip(-1, 1)
        # Only an entry that beats some query's k-th best is sorted, or has its name kept.
        to_beat = scores[:, -1:] if scores.shape[1] == k else -np.inf
        rising = np.flatnonzero((cosines > to_beat).any(0))
        numbers = np.tile(len(names) + np.arange(len(rising)), (len(queries), 1))
        names += [(block[n].subject, block[n].id) for n in rising]
        scores, places = keep_best(np.c_[scores, cosines[:, rising]], np.c_[places, numbers], k)
    return [
        [Neighbour(*names[int(place)], float(score)) for score, place in zip(*row, strict=True)]
        for row in zip(scores, places, strict=True)
    ]
