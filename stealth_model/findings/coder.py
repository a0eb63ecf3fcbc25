"""From a mention and its nearest entries to a billable code, by the words that they share.

The nearest entry gives the category. No address, branch or shape depends on a mention.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from stealth_model._io import StrPath, read_versioned
from stealth_model.answers.records import CODES_IN_SLOT
from stealth_model.answers.results import Result
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.visit import with_codes
from stealth_model.coding.wording import MOST_WORDS, SIDES
from stealth_model.encoder.lexicon import Lookup
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.errors import StealthError
from stealth_model.findings import code_tables as fields
from stealth_model.findings.code_tables import SPECIAL, THREE_LETTERS, code_tables
from stealth_model.findings.finder import Finder, Slots
from stealth_model.findings.letters import LETTER_BITS, Letters, letters_of, spelling_of
from stealth_model.findings.phrases import PhraseTable, compact_rows
from stealth_model.findings.slots import select
from stealth_model.locations import assets_dir
from stealth_model.retrieval import Index
from stealth_model.retrieval.segment import Segment
from stealth_model.retrieval.storage import row_lines

ENTRIES = 5
"""A mention's nearest entries, which all have a say."""
CALIBRATION = ("coding.json", "stealth-coding", 1)
_FILLER, _WITHOUT, _WITH, _LEFT, _RIGHT, _BOTH = range(1, len(SPECIAL) + 1)
_TYPED = len(SIDES) + 1
_MOST_MEANINGS, _SLOTS_AT_ONCE = 10, 128
_ENTRY_WEIGHT, _SIDE_GAIN, _WRONG_SIDE = 12.0, 2.0, -30.0
_STEPS_IN_SCORE, _LOWEST_SCORE = 64, -100
_FAMILY_HISTORY = spelling_of("Z80"), spelling_of("Z85")

_listed: WeakKeyDictionary[Segment, "_Rows"] = WeakKeyDictionary()


class Proposals(NamedTuple):
    codes: Tensor
    """`[slots, CODES_IN_SLOT]` spellings: the code, its runners-up, and the rival category's."""
    sides: Tensor
    """`[slots]` 0, or an index into `SIDES` from 1, or one more for a typed code, which has its own."""
    doubts: Tensor
    """`[slots, features]` what the confidence is made from."""


@dataclass(frozen=True, repr=False)
class _Rows:
    """Of one segment of an index."""

    codes: Tensor
    """`[rows]` the first four letters of each one's code."""
    keys: Tensor
    vectors: Tensor
    """The spellings of the codes that have a row of their own, in order, and those rows' vectors."""


class Coder:
    """For an index that began as a built-in corpus."""

    def __init__(self, index: Index, finder: Finder, code_set: StrPath | None, lookup: Lookup):
        self.code_set = CodeSet.load(code_set)
        if code_set is None and self.code_set.release not in (index.settings.source or ""):
            raise StealthError(
                f"The index is of {index.settings.source}, and the installed release is "
                f"{self.code_set.release}. Give CDC's files for the one you want as `code_set`."
            )
        self._segments, self._steps = index.segments, steps_for(lookup)
        self._tokenizer = finder.encoder.space.reference.tokenizer_file
        self._letters = Letters.of(self._tokenizer, torch.device("cpu"))

    def coded(self, result: Result) -> Result:
        """The last step, which needs neither the text nor torch."""
        return with_codes(result, self.code_set)

    def with_typed_codes(self, slots: Slots) -> Slots:
        """A mention that spells a code takes the vector of that code's entry."""
        rows, search = _rows_of(self._segments[0]), self._steps.search
        is_code = self._is_code(slots.spellings)
        numbers = search(rows.keys, self._row_numbers, slots.spellings[None] * is_code) * is_code
        vectors = self._steps.fetch(rows.vectors, numbers)
        is_code = numbers > 0
        vectors = vectors + slots.vectors * ~is_code[:, None]
        return slots._replace(vectors=vectors, reworded=slots.reworded | is_code)

    def entries(self, positions: Tensor) -> Tensor:
        """The spellings of the codes in these rows of the index, cut to four letters."""
        found = self._steps.search(*self._entry_table, positions.flatten()[None].clamp(min=0))
        return found.view(positions.shape) << THREE_LETTERS

    def is_family_history(self, entries: Tensor) -> Tensor:
        return (entries >= _FAMILY_HISTORY[0]) & (entries < _FAMILY_HISTORY[1])

    def propose(
        self, slots: Slots, entries: Tensor, cosines: Tensor, sureness: Tensor
    ) -> Proposals:
        """`entries` and `cosines` are `[slots, ENTRIES]`, and `sureness` is in hundredths."""
        parts = (slots.pieces, slots.spellings, entries, cosines.float(), sureness / 100)
        runs = zip(*(part.split(_SLOTS_AT_ONCE) for part in parts), strict=True)
        return Proposals(*map(torch.cat, zip(*(self._propose(*run) for run in runs), strict=True)))

    def confidence(self, proposals: Proposals) -> Tensor:
        """`[slots]` in hundredths: the probability that the whole code is right."""
        odds = proposals.doubts @ _calibration(assets_dir() / "models" / "findings")
        return (100 * torch.stack([odds, 0 * odds], 1).softmax(1)[:, 0]).round().long().clamp(1, 99)

    @staticmethod
    def octets(codes: Tensor) -> Tensor:
        """`[..., codes]` spellings -> `[..., 8 * codes]` bytes, as a record has them."""
        return letters_of(codes).flatten(-2)

    def _propose(
        self, pieces: Tensor, spellings: Tensor, entries: Tensor, cosines: Tensor, sureness: Tensor
    ) -> Proposals:
        meanings, sides, words = self._read(pieces)
        categories = entries >> THREE_LETTERS + LETTER_BITS
        shelf, scores, shared = self._score(categories[:, 0], meanings, sides)
        stems = (shelf[..., fields.GROUP].long() << THREE_LETTERS) + shelf[..., fields.TAIL].long()
        stems = stems << LETTER_BITS
        for entry, lead in zip(entries.T, (cosines - cosines[:, -1:]).clamp(0, 1).T, strict=True):
            is_under = stems >> THREE_LETTERS == (entry >> THREE_LETTERS)[:, None]
            scores = scores + _ENTRY_WEIGHT * lead[:, None] * is_under
        first, *others = _best(
            scores, shelf[..., fields.GROUP] == categories[:, :1], CODES_IN_SLOT - 1
        )

        def of(chosen: Tensor, values: Tensor) -> Tensor:
            return (values * chosen).sum(1)

        group = of(first, shelf[..., fields.EXTENSIONS]).long()
        endings, fits, more = self._score(group, meanings, sides)
        [ending] = _best(
            fits, (endings[..., fields.GROUP] == group[:, None]) & (group > 0)[:, None], 1
        )
        seventh = of(ending, endings[..., fields.TAIL].long()) >> 2 * LETTER_BITS
        differs = categories != categories[:, :1]
        rival = of(differs & (differs.cumsum(1) == 1), entries)
        is_code = self._is_code(spellings)
        sides = sides * ~is_code + _TYPED * is_code
        code = (of(first, stems) + seventh) * ~is_code + spellings * is_code
        runners_up = [(of(other, stems) + seventh * (other.sum(1) > 0)) for other in others]
        rest = torch.stack([*runners_up, rival], 1) * ~is_code[:, None]

        margin = of(first, scores) - of(others[0], scores) + 9 * (others[0].sum(1) == 0)
        doubts = [
            torch.ones_like(sureness),
            is_code,
            sureness,
            0.02 / (1.01 - sureness),
            cosines[:, 0],
            margin.clamp(0, 2),
            (words - of(first, shared) - of(ending, more)).clamp(0, 3),
            of(first, shelf[..., fields.BASE]).clamp(-3, 0),
            of(first, stems >> THREE_LETTERS == entries[:, :1] >> THREE_LETTERS),
            group > 0,
        ]
        return Proposals(torch.cat([code[:, None], rest], 1), sides, torch.stack(doubts, 1).float())

    def _read(self, pieces: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each mention's meanings `[slots, _MOST_MEANINGS]`, its side, and how many words it has.

        What it says is lacking has a negative number.
        """
        continues = self._letters.continues(pieces, self._steps)
        numbers, _ = self._words(pieces.flatten(), continues.flatten(), self._steps)
        numbers = numbers.view_as(pieces)
        withouts = (numbers == _WITHOUT).cumsum(1)
        lacking = withouts > ((numbers == _WITH) & (withouts > 0)).cumsum(1)
        signed = numbers * (numbers > len(SPECIAL)) * (1 - 2 * lacking.long())
        left, right, both = ((numbers == side).sum(1) > 0 for side in (_LEFT, _RIGHT, _BOTH))
        sides = (left.long() + 2 * right + len(SIDES) * both).clamp(max=len(SIDES))
        is_special = (numbers > 0) & (numbers <= len(SPECIAL))
        words = ((pieces > 0) & ~continues & ~is_special).sum(1)
        return compact_rows(signed, _MOST_MEANINGS, self._steps), sides, words

    def _score(self, groups: Tensor, meanings: Tensor, sides: Tensor) -> tuple[Tensor, ...]:
        """The shelf of each of `groups`, and its codes' scores and shared words `[slots, codes]`."""
        tables, shelves = self._tables, self._tables["shelves"]
        homes = self._steps.search(tables["home_keys"], tables["home_values"], groups[None])
        one_hot = homes[:, None] == torch.arange(1, len(shelves) + 1)
        shelf = select(one_hot, shelves.flatten(1)).unflatten(1, shelves.shape[1:])
        words, weights = shelf[..., fields.WORDS :].split(MOST_WORDS, 2)
        words = words.short()
        shared = torch.zeros_like(words, dtype=torch.bool)
        for meaning in meanings.short().T:
            shared = shared | (words == meaning[:, None, None])
        shared = (shared & (words != 0)).float()
        own, said = shelf[..., fields.SIDE], sides[:, None]
        # Where no code is for both sides, that for the right stands in, and later gets its twin.
        is_half = (own == SIDES.index("right") + 1) & (said == len(SIDES))
        fits = _SIDE_GAIN * (own == said) + _SIDE_GAIN / 2 * is_half
        sided = (own > 0) * (fits + _WRONG_SIDE * (fits == 0))
        return shelf, shelf[..., fields.BASE] + (shared * weights).sum(2) + sided, shared.sum(2)

    def _is_code(self, spellings: Tensor) -> Tensor:
        tables = self._tables
        return self._steps.search(tables["code_keys"], tables["code_values"], spellings[None]) > 0

    @cached_property
    def _tables(self) -> dict[str, Tensor]:
        return code_tables(self.code_set, self._tokenizer)

    @cached_property
    def _words(self) -> PhraseTable:
        return PhraseTable(self._tables["word_keys"], self._tables["word_values"])

    @cached_property
    def _row_numbers(self) -> Tensor:
        return torch.arange(_rows_of(self._segments[0]).keys.shape[1])

    @cached_property
    def _entry_table(self) -> tuple[Tensor, Tensor]:
        """A key wherever the code changes, as an entry's aliases follow it."""
        codes = torch.cat([_rows_of(segment).codes for segment in self._segments])
        values, counts = codes.unique_consecutive(return_counts=True)
        return (counts.cumsum(0) - counts)[None], values


def _best(scores: Tensor, allowed: Tensor, count: int) -> list[Tensor]:
    """`count` one-hot rows for each of `scores`, best first. The earlier code wins a tie."""
    width = scores.shape[1]
    steps = ((scores.clamp(min=_LOWEST_SCORE) - _LOWEST_SCORE) * _STEPS_IN_SCORE).long()
    live, chosen = (steps * width + torch.arange(width, 0, -1)) * allowed, []
    for _ in range(count):
        chosen.append((live == live.amax(1, keepdim=True)) & (live > 0))
        live = live * ~chosen[-1]
    return chosen


def _rows_of(segment: Segment) -> _Rows:
    if segment not in _listed:
        rows = json.loads(b"[%b]" % b",".join(row_lines(segment.rows)))
        codes = [cells.get("code", "") for _, _, cells in rows]
        spelt = {code: spelling_of(code[:8]) if code.isascii() else 0 for code in set(codes)}
        own = sorted((spelt[code], at) for at, code in enumerate(codes) if rows[at][0] == code)
        vectors = torch.from_numpy(segment.vectors[[at for _, at in own]])
        _listed[segment] = _Rows(
            torch.tensor([spelt[code] >> THREE_LETTERS for code in codes]),
            torch.tensor([[0, *(spelling for spelling, _ in own)]]),
            torch.nn.functional.pad(vectors, (0, 0, 1, 0)),
        )
    return _listed[segment]


@cache
def _calibration(folder: Path) -> Tensor:
    name, kind, version = CALIBRATION
    return torch.tensor(read_versioned(folder / name, kind, version)["weights"])
