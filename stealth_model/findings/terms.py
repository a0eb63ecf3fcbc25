"""Names whose code is known: those of the Alphabetic Index, everyday ones, and a clinic's own.

The embedding is sometimes sure of a wrong code for a common name. These need no search.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import save
from torch import Tensor

from stealth_model._io import StrPath, write_bytes
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.spaces.hub import read_tensors
from stealth_model.findings.letters import LETTER_BITS, MOST_LETTERS
from stealth_model.findings.slots import LEADING_PIECES

_FILE = "terms.safetensors"
SETTLED = 1 << MOST_LETTERS * LETTER_BITS
"""Added to the code of a name that settles it. The Index often points only to a code's heading."""
_HASH_BITS = 55  # a mention's add up to a key of the search


@dataclass(frozen=True, repr=False)
class CodeTable:
    """From a number to a code's spelling, without showing which."""

    keys: Tensor
    """`[1, 2 * entries]` where each one's range of a single number opens, and where it closes."""
    rows: Tensor
    codes: Tensor
    """`[1 + distinct codes, 1]`. The first is 0, for a number that has no entry."""

    @classmethod
    def of(cls, numbers: Tensor, codes: Tensor) -> Self:
        order = numbers.argsort()
        distinct, rows = torch.cat([codes.new_zeros(1), codes[order]]).unique(return_inverse=True)
        keys = torch.stack([numbers[order], numbers[order] + 1], 1).view(1, -1)
        values = torch.stack([rows[1:], 0 * rows[1:]], 1).flatten()
        first = codes.new_zeros(1)
        return cls(torch.cat([first[None], keys], 1), torch.cat([first, values]), distinct[:, None])

    def __call__(self, numbers: Tensor, steps: Steps) -> Tensor:
        rows = steps.search(self.keys, self.rows, numbers.flatten()[None])
        return steps.fetch(self.codes, rows).view(numbers.shape)


@dataclass(frozen=True, repr=False, eq=False)
class Terms:
    """A name is kept only as the sum of its words' hashes, so their order does not matter."""

    table: CodeTable
    words: tuple[str, ...]

    @staticmethod
    @cache
    def load(folder: Path) -> "Terms":
        stored = read_tensors(folder / _FILE)
        words = bytes(stored["words"].numpy()).decode().split("\n")
        return Terms(CodeTable.of(stored["names"], stored["codes"]), tuple(words))

    @staticmethod
    def save(folder: StrPath, codes: Mapping[tuple[str, ...], int], words: Iterable[str]) -> None:
        """`codes` has a spelling for each name's meanings, and `words` are the names' own."""
        names = {sum(map(hash_of, meanings)): code for meanings, code in codes.items()}
        listed = torch.tensor(list("\n".join(sorted(words)).encode()), dtype=torch.uint8)
        tensors = {"names": torch.tensor([*names]), "codes": torch.tensor([*names.values()])}
        write_bytes(Path(folder, _FILE), save(tensors | {"words": listed}))


def hash_of(meaning: str) -> int:
    return int.from_bytes(hashlib.sha256(meaning.encode()).digest()[:8]) >> 64 - _HASH_BITS


def hash_pieces(pieces: Tensor) -> Tensor:
    """`[..., LEADING_PIECES]` -> `[...]`, which differs for any other wording."""
    return (pieces * torch.tensor(_PLACE_HASHES).to(pieces.device, non_blocking=True)).sum(-1)


_PLACE_HASHES = [hash_of(str(place)) >> 15 for place in range(LEADING_PIECES)]
