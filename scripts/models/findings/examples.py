"""Marked notes as tensors: the pieces, what `clinical` makes of them, and their labels."""

import random
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from scripts.models.findings.grammar import HEADINGS, MARKS, unmarked
from stealth_model._io import digest, write_bytes
from stealth_model.encoder import Space, resolve_runtime
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.findings.tagger import Kind

UNLABELLED = -100
NOTES_IN_SHARD = 500
LOWER_CASE, UPPER_CASE, WRAPPED, RUN_ON, NO_BLANK_LINES = 0.2, 0.05, 0.15, 0.12, 0.3

_ANY = (1 << len(Kind)) - 1
_KINDS = dict(zip(MARKS, [*(1 << kind for kind in list(Kind)[1:]), _ANY - 1, _ANY], strict=True))
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


@dataclass(frozen=True)
class Example:
    text: str
    labels: Tensor
    """`[pieces, 5]`: the piece, a bit for each kind that it may be, whether it begins a mention,
    whether that is addressed, and its heading."""
    states: Tensor | None = None


def labelled(notes: Sequence[str], lexicon: Lexicon) -> list[Example]:
    texts, spans = zip(*map(unmarked, notes), strict=True)
    pieces = lexicon.read_public(texts, locate=True)
    assert pieces.extents
    found = iter(zip(pieces.ids.tolist(), pieces.extents.starts.tolist(), strict=True))
    rows = []
    for text, own, count in zip(texts, spans, pieces.slots, strict=True):
        places = [n for n, letter in enumerate(text) for _ in letter.encode()]
        rest, before = iter(own), ""
        span, last = next(rest, None), None
        for _ in range(count):
            piece, start = next(found)
            while span and span.end <= places[start]:
                span = next(rest, None)
            mark = span.mark if span and span.start <= places[start] else ""
            rows.append([piece, *_labels(mark, span != last, before)])
            last, before = span if mark else None, mark
    labels = torch.tensor(rows, dtype=torch.int16).split(pieces.slots)
    return [Example(text, own) for text, own in zip(texts, labels, strict=True) if len(own)]


def with_states(examples: Sequence[Example], space: Space, work: Path) -> list[Example]:
    """The encoder reads each note once, and its states are kept in `work`."""
    read: list[Example] = []
    for first in range(0, len(examples), NOTES_IN_SHARD):
        some = examples[first : first + NOTES_IN_SHARD]
        texts = [example.text for example in some]
        file = work / f"{digest([space.fingerprint, *texts])[:16]}.safetensors"
        if not file.exists():
            chunks = space.read(texts, resolve_runtime("cpu", "int8"), keep_states=True)
            states = torch.cat([cast(Tensor, pooled.states).half() for _, pooled in chunks])
            write_bytes(file, save({"states": states}))
        each = load_file(file)["states"].split([len(example.labels) for example in some])
        read += [Example(e.text, e.labels, own) for e, own in zip(some, each, strict=True)]
    return read


def laid_out(text: str, rng: random.Random) -> str:
    """In another case, or with other line breaks. Its pieces, and so its states, stay the same."""
    if rng.random() < NO_BLANK_LINES:
        text = re.sub(r"\n\s*\n", "\n", text)
    if rng.random() < RUN_ON:
        text = re.sub(r"(?<=[.:])\s*\n\s*", rng.choice([" ", " ", "  "]), text)
    if rng.random() < WRAPPED:
        width = rng.randint(36, 100)
        text = re.sub(rf"(?m)(?=.{{{width + 1}}})(.{{1,{width}}}) ", "\\1\n", text)
    elif rng.random() < WRAPPED:
        text = re.sub(r"(,| or| and) ", lambda at: at[1] + rng.choice("\n      "), text)
    chance = rng.random()
    return text.translate(
        _LOWER if chance < LOWER_CASE else _UPPER if chance > 1 - UPPER_CASE else {}
    )


def _labels(mark: str, is_first: bool, before: str) -> tuple[int, int, int, int]:
    if not mark or mark[0] == "#":
        return 1 << Kind.NOTHING, UNLABELLED, UNLABELLED, HEADINGS.index(mark[1]) + 1 if mark else 0
    begins = UNLABELLED if mark == "?" or (is_first and before == "?") else is_first
    addressed = UNLABELLED if mark in ("?", "~") or mark[-1] == "." else mark[-1] == "!"
    return _KINDS[mark[0]], begins, addressed, 0
