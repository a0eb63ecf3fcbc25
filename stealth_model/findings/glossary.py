"""Rewrites the abbreviations, misspellings and everyday words of a mention as the code list's.

It is applied to mentions alone, where "PE" is an embolism and not a physical examination.
"""

from pathlib import Path
from typing import Self

import torch
from safetensors.torch import save
from torch import Tensor, nn

from stealth_model._io import StrPath, write_bytes
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.spaces.hub import read_tensors
from stealth_model.findings.phrases import PhraseTable, compact_rows

LONGEST_MEANING = 16
"""In pieces."""
_FILE = "glossary.safetensors"


class Glossary(nn.Module):
    meanings: Tensor
    """`[1 + meanings, LONGEST_MEANING]` pieces, followed by zeros. The first row has none."""

    def __init__(self, phrases: PhraseTable, meanings: Tensor) -> None:
        super().__init__()
        self.phrases = phrases
        self.register_buffer("meanings", meanings)

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        stored = read_tensors(Path(folder, _FILE))
        phrases = PhraseTable(stored["phrases.match_keys"], stored["phrases.match_values"])
        return cls(phrases, stored["meanings"])

    def save(self, folder: StrPath) -> None:
        write_bytes(Path(folder, _FILE), save(self.state_dict()))

    def forward(self, ids: Tensor, continues: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
        """`[notes, rows]` pieces -> the same rewritten, and where each replaced phrase began.

        The longest phrase wins, from left to right. What no longer fits in a row is cut off.
        """
        notes, rows = ids.shape
        ids, starts = ids.flatten(), torch.arange(ids.numel(), device=ids.device) % rows == 0
        numbers, lengths = self.phrases(ids, continues.flatten(), steps)
        reached = steps.walk(starts, lengths.clamp(min=1), rows)
        cells = steps.fetch(self.meanings, numbers * reached).long()
        cells[:, 0] += ids * (reached & (numbers == 0))
        replaced = (reached & (numbers > 0)).view(notes, rows)
        return compact_rows(cells.view(notes, -1), rows, steps), replaced
