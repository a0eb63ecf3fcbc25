"""The words that attackers guess, and what the model's own vocabulary tells them."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from tokenizers import Tokenizer

from stealth_model.encoder import Space
from stealth_model.evaluation.metrics import text as text_metrics

Texts = Sequence[str] | np.ndarray
"""An array of strings can be indexed by an array of places."""


def words(text: str) -> list[str]:
    """In lower case, without punctuation."""
    return [word for word in text_metrics.words(text) if word[0].isalnum()]


def content_words(text: str) -> list[str]:
    """Each word once, less English stop words and single letters."""
    return [
        word
        for word in dict.fromkeys(words(text))
        if word not in ENGLISH_STOP_WORDS and not (len(word) == 1 and "a" <= word <= "z")
    ]


def words_recovered(texts: Texts, guesses: Sequence[str]) -> np.ndarray:
    """The share of each text's content words that are among as many first words of its guess.

    The cut makes precision no lower than recall, so a long guess earns nothing.
    """
    shares = []
    for text, guess in zip(texts, guesses, strict=True):
        truth = set(content_words(text))
        found = truth.intersection(content_words(guess)[: len(truth)])
        shares.append(len(found) / max(len(truth), 1))
    return np.array(shares)


class ModelWords:
    """The reference's vocabulary and input embeddings. Whoever has the model has these."""

    def __init__(self, space: Space) -> None:
        self._table = space.reference.weights["pieces"].float().numpy()
        self._tokenizer = Tokenizer.from_file(str(space.reference.tokenizer_file))
        self._tokenizer.no_padding()
        pieces = self._tokenizer.get_vocab()
        self.whole = sorted(piece for piece in pieces if content_words(piece) == [piece])

    def vectors(self, vocabulary: Sequence[str]) -> np.ndarray:
        """`[words, reference width]`: the scaled sum of each word's pieces, centred."""
        ids = [self._tokenizer.encode(word, add_special_tokens=False).ids for word in vocabulary]
        vectors = bags(ids, len(self._table)) @ self._table
        return vectors - vectors.mean(0)


def bags(rows: Sequence[Sequence[int]], columns: int) -> csr_array:
    """`[rows, columns]`: each row's listed columns, scaled to unit length."""
    sizes = np.array([len(row) for row in rows])
    weights = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes).astype(np.float32)
    listed = np.array([column for row in rows for column in row], np.int64)
    return csr_array((weights, listed, np.r_[0, sizes.cumsum()]), shape=(len(rows), columns))
