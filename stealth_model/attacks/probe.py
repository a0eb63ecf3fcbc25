"""The word probe: which words, added up, make this embedding?

A pooled embedding is nearly a sum of one direction a word. The probe fits those directions by
ridge regression, and then takes an embedding apart by orthogonal matching pursuit.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from stealth_model.attacks.words import ModelWords, Texts, bags, content_words

COMMONEST = "the commonest words of the known texts"
MAX_GUESSES = 64
"""Pursuit stops after this many words, and the rest are guessed by frequency."""

_MAX_WORDS = 30_000
_SHRINKAGE = 0.1
_RIDGE = 0.4
_RIDGE_STEPS = 15
_OVERLAP_RIDGE = 0.05
_PRIOR_WEIGHT = 0.5
_CHUNK = 256


class WordProbe:
    def __init__(self, texts: Texts, vectors: np.ndarray, model: ModelWords) -> None:
        """Learn from `texts` that the adversary knows, and their `vectors` [texts, dim]."""
        contents = [content_words(text) for text in texts]
        counts = Counter(word for content in contents for word in content)
        self._commonest = [word for word, _ in counts.most_common(_MAX_WORDS)]
        self._vocabulary = list(dict.fromkeys(self._commonest + model.whole))
        places = {word: place for place, word in enumerate(self._commonest)}
        rows = [[places[word] for word in content if word in places] for content in contents]
        presence, seen = bags(rows, len(places)), slice(len(places))

        self._mean = vectors.mean(0)
        centred = vectors - self._mean
        spreads, axes = np.linalg.eigh(_shrunk(centred.T @ centred / len(centred)))
        self._whitening = axes / np.sqrt(spreads)
        whitened = centred @ self._whitening

        # A map from input embeddings gives a direction even to words that no known text has.
        inputs = model.vectors(self._vocabulary)
        sums = _centred(presence @ inputs[seen])
        directions = inputs @ np.linalg.solve(_shrunk(sums.T @ sums), sums.T @ whitened)
        directions[seen] += _ridge(presence, _centred(whitened - presence @ directions[seen]))
        self._directions = unit(directions)
        frequencies = np.array([counts[word] + 0.5 for word in self._vocabulary], np.float32)
        self._prior = _PRIOR_WEIGHT * np.log(frequencies)

    def commonest(self, sizes: Sequence[int]) -> list[str]:
        """The best guesses of someone who has no embedding."""
        return [" ".join(self._commonest[:size]) for size in sizes]

    def guess(self, vectors: np.ndarray, sizes: Sequence[int]) -> list[str]:
        """`sizes[n]` words for each of `vectors` [n, dim], likeliest first."""
        whitened = ((vectors - self._mean) @ self._whitening).astype(np.float32)
        steps = np.minimum(sizes, min(MAX_GUESSES, len(self._vocabulary)))
        chosen = [
            row
            for start in range(0, len(whitened), _CHUNK)
            for row in self._pursue(whitened[start : start + _CHUNK], steps[start : start + _CHUNK])
        ]
        guesses = []
        for row, step, size in zip(chosen, steps, sizes, strict=True):
            found = [self._vocabulary[place] for place in row[:step]]
            guesses.append(" ".join(list(dict.fromkeys(found + self._commonest[:size]))[:size]))
        return guesses

    def _pursue(self, vectors: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """-> `[n, most steps]` places in the vocabulary."""
        chosen = np.zeros((len(vectors), steps.max()), np.int64)
        rest = vectors.copy()
        for step in range(steps.max()):
            live = steps > step
            # Scaled like this, a word that is absent scores as a standard normal variable.
            scores = (unit(rest[live]) * vectors.shape[1] ** 0.5) @ self._directions.T + self._prior
            np.put_along_axis(scores, chosen[live, :step], -np.inf, 1)
            chosen[live, step] = scores.argmax(1)
            basis = self._directions[chosen[live, : step + 1]]
            overlaps = basis @ basis.swapaxes(1, 2) + _OVERLAP_RIDGE * np.eye(step + 1)
            amounts = np.linalg.solve(overlaps, basis @ vectors[live, :, None])
            rest[live] = vectors[live] - (amounts * basis).sum(1)
        return chosen


def word_counts(texts: Texts) -> list[int]:
    """How many guesses each text allows. Attacker, baseline and control are all told this."""
    return [len(content_words(text)) for text in texts]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length 1. A row of zeros stays one."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(lengths, 1e-12)).astype(np.float32)


def _centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(0)


def _shrunk(moments: np.ndarray) -> np.ndarray:
    size = len(moments)
    return moments + (_SHRINKAGE * moments.trace() / size + 1e-9) * np.eye(size, dtype=np.float32)


def _ridge(design: csr_array, targets: np.ndarray) -> np.ndarray:
    """A fixed number of conjugate-gradient steps, since the vocabulary is too large to invert."""
    words, transposed = design.shape[1], design.T
    normal = LinearOperator((words, words), lambda x: transposed @ (design @ x) + _RIDGE * x)
    scale = diags_array(1 / (design.power(2).sum(0) + _RIDGE))
    columns = (transposed @ targets).T
    return np.stack([cg(normal, b, M=scale, maxiter=_RIDGE_STEPS)[0] for b in columns], axis=1)
