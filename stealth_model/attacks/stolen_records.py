"""What a thief of the vault's records has to work with."""

from collections.abc import Iterable

import numpy as np

from stealth_model.attacks.probe import unit
from stealth_model.vault.sealing import Identity, SubjectKey

_NONCE_BYTES = 12


def sealed_vectors(vectors: np.ndarray, space: str) -> np.ndarray:
    """Seal `vectors` [n, dim] as the vault does, and read the records back without the key.

    All go under one subject's key, which is the best case for a thief who knows some of the texts.
    """
    key = SubjectKey.generate(Identity("audit", space, vectors.shape[1]), "everyone")
    records = (key.seal(str(row), vector) for row, vector in enumerate(vectors))
    return read_as_vectors(records, vectors.shape[1])


def read_as_vectors(records: Iterable[bytes], dim: int) -> np.ndarray:
    """The floats at the place where a record holds its vector. Unsealed, they are that vector."""
    floats = np.stack([np.frombuffer(record, "<f4", dim, _NONCE_BYTES) for record in records])
    return unit(np.nan_to_num(floats).clip(-1, 1))
