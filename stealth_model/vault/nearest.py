"""Exact search over a stream. An index would be a second, unsealed copy of the vectors."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from stealth_model.vault.entries import Entry, Neighbour

_BLOCK = 2048


def nearest(queries: np.ndarray, entries: Iterator[Entry], k: int) -> list[list[Neighbour]]:
    """`queries` [n, dim] and the entries' vectors have length 1. Of equals, the older wins."""
    best: list[list[Neighbour]] = [[] for _ in queries]
    while block := list(islice(entries, _BLOCK)):
        scores = (queries @ np.stack([entry.vector for entry in block]).T).clip(-1, 1)
        for found, row in zip(best, scores, strict=True):
            contenders = np.flatnonzero(row > (found[-1].score if len(found) == k else -np.inf))
            winners = contenders[np.argsort(-row[contenders], kind="stable")[:k]]
            found += (Neighbour(block[i].subject, block[i].id, float(row[i])) for i in winners)
            found.sort(key=lambda neighbour: -neighbour.score)
            del found[k:]
    return best
