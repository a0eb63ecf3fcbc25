"""What the coder needs of an index: each row's code, each code's vector, and a clinic's terms."""

import json
from dataclasses import dataclass
from itertools import islice
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_model.coding.corpora import OWN
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.findings.code_tables import THREE_LETTERS
from stealth_model.findings.letters import LETTER_BITS, spelling_of
from stealth_model.findings.slots import LEADING_PIECES
from stealth_model.findings.terms import CodeTable, hash_pieces
from stealth_model.retrieval import Index
from stealth_model.retrieval.segment import Segment
from stealth_model.retrieval.storage import row_lines

_LARGEST = 2**15 - 1
_Row = tuple[str, str, str]
"""Its id, text and code."""
_listed: WeakKeyDictionary[Segment, list[_Row]] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class IndexCodes:
    entries: tuple[Tensor, Tensor]
    """A table from a row's position to the first four letters of its code."""
    numbers: tuple[Tensor, Tensor]
    """A table from a code to the row of `vectors` for that code, or for the nearest above it."""
    vectors: Tensor
    """In 16 bits, since every pass reads them all. The first is zero."""
    own: CodeTable
    """From the pieces of a clinic's own term to its code."""

    @classmethod
    def of(cls, index: Index, lexicon: Lexicon) -> "IndexCodes":
        rows = [row for segment in index.segments for row in _rows_of(segment)]
        spelt = {c: spelling_of(c[:8]) * c.isascii() for c in {code for _, _, code in rows}}
        firsts = torch.tensor([spelt[code] >> THREE_LETTERS for _, _, code in rows])
        values, counts = firsts.unique_consecutive(return_counts=True)
        kept = [(at, rows[at]) for at in index.positions()]
        named = sorted((spelt[code], at) for at, (name, _, code) in kept if name == code)
        vectors = torch.from_numpy(index.vectors([at for _, at in named]))
        numbers = {0: 0} | {spelling: number for number, (spelling, _) in enumerate(named, start=1)}
        # Where the index lacks a heading, the first code under it stands in.
        for number, (spelling, _) in enumerate(named, start=1):
            for cut in range(LETTER_BITS, THREE_LETTERS + LETTER_BITS + 1, LETTER_BITS):
                numbers.setdefault(spelling >> cut << cut, number)
        keys = sorted(numbers)

        own = [
            (text, name.partition(OWN)[2], code) for _, (name, text, code) in kept if OWN in name
        ]
        pieces = lexicon.read_public([text for text, _, _ in own])
        ids = iter(pieces.ids.tolist())
        typed = [
            [*islice(ids, count), *[0] * LEADING_PIECES][:LEADING_PIECES] for count in pieces.slots
        ]
        # An id that an earlier release made has no whole code in it.
        whole = [
            spelling_of(rest.split("-")[0] if rest.startswith(code) else code)
            for _, rest, code in own
        ]
        names = hash_pieces(torch.tensor(typed, dtype=torch.int64).view(-1, LEADING_PIECES))
        # Two terms can have the same pieces. If their codes differ, the search decides.
        codes: dict[int, int] = {}
        for key, spelling in zip(names.tolist(), whole, strict=True):
            codes[key] = spelling * (codes.get(key, spelling) == spelling)
        return cls(
            ((counts.cumsum(0) - counts)[None], values),
            (torch.tensor([keys]), torch.tensor([numbers[key] for key in keys])),
            F.pad(vectors * _LARGEST, (0, 0, 1, 0)).round().short(),
            CodeTable.of(*torch.tensor([[*codes], [*codes.values()]], dtype=torch.int64)),
        )


def _rows_of(segment: Segment) -> list[_Row]:
    if segment not in _listed:
        rows = json.loads(b"[%b]" % b",".join(row_lines(segment.rows)))
        _listed[segment] = [(name, text, cells.get("code", "")) for name, text, cells in rows]
    return _listed[segment]
