"""How a mention is spelt, as a number. That tells a typed code, or a name's own initials."""

import json
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.findings.phrases import compact_rows

MOST_LETTERS, LETTER_BITS = 7, 7
_CONTINUATION = "##"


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

    def continues(self, ids: Tensor, steps: Steps) -> Tensor:
        """Whether each piece continues a word."""
        return steps.fetch(self.table, ids.flatten())[:, -1].view(ids.shape) > 0

    def opens_word(self, ids: Tensor, steps: Steps) -> Tensor:
        """Whether each piece is the first of a word, and no mark."""
        rows = steps.fetch(self.table, ids.flatten()).unflatten(0, ids.shape)
        return (rows[..., 0] > 0) & (rows[..., 0] != ord("?")) & (rows[..., -1] == 0)

    def forward(self, ids: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
        """`[mentions, pieces]` -> the spelling of each, and that of its words' initials.

        Either is 0 if it has too many letters.
        """
        rows = steps.fetch(self.table, ids.flatten()).long().unflatten(0, ids.shape)
        initials = rows[..., 0] * self.opens_word(ids, steps)
        return _spelling(rows[..., :-1].flatten(1), steps), _spelling(initials, steps)


def spelling_of(text: str) -> int:
    """Spellings sort as their texts do."""
    letters = text.replace(".", "").ljust(MOST_LETTERS, "\0")
    return sum(ord(c) << LETTER_BITS * n for n, c in enumerate(reversed(letters)))


def letters_of(spellings: Tensor) -> Tensor:
    """`[...]` -> `[..., 8]` bytes of ASCII, followed by zeros."""
    shifts = [spellings >> LETTER_BITS * place for place in reversed(range(MOST_LETTERS))]
    return (torch.stack([*shifts, 0 * spellings], -1) & ((1 << LETTER_BITS) - 1)).to(torch.uint8)


def _spelling(letters: Tensor, steps: Steps) -> Tensor:
    *kept, extra = compact_rows(letters, MOST_LETTERS + 1, steps).unbind(1)
    places = (letter << LETTER_BITS * place for place, letter in enumerate(reversed(kept)))
    return sum(places, 0 * extra) * (extra == 0)
