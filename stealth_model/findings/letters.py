"""How a mention is spelt, as a number. That tells a typed code, or a name's own initials."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.findings.phrases import compact_rows

MOST_LETTERS, LETTER_BITS = 7, 7
_CONTINUATION = "##"


class Kinds(NamedTuple):
    continues: Tensor
    """Whether a piece continues a word."""
    opens_word: Tensor
    """Whether it is the first of a word, and no mark."""


class Letters(nn.Module):
    table: Tensor
    """`[vocabulary, MOST_LETTERS + 2]` a piece's capitals and digits, and if it continues a word.

    A full stop has none. Any other mark, or a longer piece, fills one place too many.
    """

    def __init__(self, tokenizer_json: Path) -> None:
        super().__init__()
        vocabulary = json.loads(tokenizer_json.read_bytes())["model"]["vocab"]
        octets = bytearray()
        for piece in sorted(vocabulary, key=vocabulary.__getitem__):
            text = piece.removeprefix(_CONTINUATION).upper()
            if not (text.isascii() and text.isalnum()):
                text = "" if text in (".", "[PAD]") else "?" * (MOST_LETTERS + 1)
            octets += text[: MOST_LETTERS + 1].encode().ljust(MOST_LETTERS + 1, b"\0")
            octets.append(piece.startswith(_CONTINUATION))
        table = torch.frombuffer(octets, dtype=torch.uint8).view(len(vocabulary), -1)
        self.register_buffer("table", table, persistent=False)

    @staticmethod
    @cache
    def of(tokenizer_json: Path, device: torch.device) -> "Letters":
        return Letters(tokenizer_json).to(device)

    def kinds(self, ids: Tensor, steps: Steps) -> Kinds:
        return _kinds(self._rows(ids, steps))

    def forward(self, ids: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
        """`[mentions, pieces]` -> the spelling of each, and that of its words' initials.

        Either is 0 if it has too many letters.
        """
        rows = self._rows(ids, steps)
        letters, initials = rows[..., :-1].flatten(1), rows[..., 0] * _kinds(rows).opens_word
        return _spelling(letters.long(), steps), _spelling(initials.long(), steps)

    def _rows(self, ids: Tensor, steps: Steps) -> Tensor:
        return steps.fetch(self.table, ids.flatten()).unflatten(0, ids.shape)


def _kinds(rows: Tensor) -> Kinds:
    first, continues = rows[..., 0], rows[..., -1] > 0
    return Kinds(continues, (first > 0) & (first != ord("?")) & ~continues)


def spelling_of(text: str) -> int:
    """Spellings sort as their texts do."""
    letters = text.replace(".", "").ljust(MOST_LETTERS, "\0")
    return sum(ord(c) << LETTER_BITS * n for n, c in enumerate(reversed(letters)))


def letters_of(spellings: Tensor) -> Tensor:
    """`[...]` -> `[..., 8]` bytes of ASCII, followed by zeros."""
    letters = (spellings[..., None] >> _shifts(spellings)) & ((1 << LETTER_BITS) - 1)
    return F.pad(letters, (0, 1)).to(torch.uint8)


def mask_of(spellings: Tensor) -> Tensor:
    """Ones in the bits of each letter that a spelling has."""
    present = (letters_of(spellings)[..., :-1] > 0).long()
    return (present << _shifts(spellings)).sum(-1) * ((1 << LETTER_BITS) - 1)


def _spelling(letters: Tensor, steps: Steps) -> Tensor:
    kept = compact_rows(letters, MOST_LETTERS + 1, steps)
    return (kept[:, :-1] << _shifts(kept)).sum(1) * (kept[:, -1] == 0)


def _shifts(like: Tensor) -> Tensor:
    """Where each letter lies in a spelling."""
    return LETTER_BITS * torch.arange(MOST_LETTERS - 1, -1, -1, device=like.device)
