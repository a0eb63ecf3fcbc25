"""From a mention to a billable code: its entry gives the category, and its words the rest.

No address, branch or shape here depends on a mention.
"""

from functools import cached_property
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_model._io import StrPath, digest, read_versioned
from stealth_model.answers.records import CHRONIC, CODES_IN_SLOT
from stealth_model.answers.results import Result
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.visit import with_codes
from stealth_model.coding.wording import SIDES
from stealth_model.encoder.lexicon import Lookup
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.encoder.network.readers import LexiconReader
from stealth_model.errors import StealthError
from stealth_model.findings.code_tables import (
    SPECIAL,
    STEPS,
    THREE_LETTERS,
    Shelf,
    code_tables,
    shelved,
)
from stealth_model.findings.finder import Finder, shipped_folder
from stealth_model.findings.index_codes import IndexCodes
from stealth_model.findings.letters import LETTER_BITS, Letters, letters_of, mask_of, spelling_of
from stealth_model.findings.mentions import Names, Slots
from stealth_model.findings.phrases import PhraseTable, compact_rows
from stealth_model.findings.slots import LEADING_PIECES
from stealth_model.findings.terms import SETTLED, Terms, hash_pieces
from stealth_model.retrieval import Index

ENTRIES = 5
"""A mention's nearest entries, which all have a say."""
CALIBRATION = ("coding.json", "stealth-coding", 1)
_FILLER, _WITHOUT, _WITH, _LEFT, _RIGHT, _BOTH, _CHRONIC = range(1, len(SPECIAL) + 1)
_TYPED = len(SIDES) + 1
_MOST_MEANINGS, _SLOTS_AT_ONCE = 10, 64
_ENTRY_WEIGHT, _KNOWN_BONUS, _SETTLED_BONUS = 12.0, 0.9, 8.0
_SIDE_GAIN, _SIDE_HINT, _WRONG_SIDE = 20.0, 0.5, 60.0
_SLIGHT_COST = 0.35  # a code that asserts only this much more is worth taking for its side
_STEPS_IN_SCORE, _LOWEST_SCORE = 64, -200
_FOUR_LETTERS = THREE_LETTERS + LETTER_BITS
_FAMILY_HISTORY = spelling_of("Z80"), spelling_of("Z85")


class Proposals(NamedTuple):
    codes: Tensor
    """`[slots, CODES_IN_SLOT]` spellings: the code, its runners-up, and a guess's rival."""
    sides: Tensor
    """As a record has them."""
    doubts: Tensor
    """`[slots, features]` what the confidence is made from."""


class Coder:
    """For an index that began as a built-in corpus."""

    def __init__(self, index: Index, finder: Finder, code_set: StrPath | None, lookup: Lookup):
        self.code_set = CodeSet.load(code_set)
        if code_set is None and self.code_set.release not in (index.settings.source or ""):
            raise StealthError(
                f"The index is of {index.settings.source}, and the installed release is "
                f"{self.code_set.release}. Give CDC's files for the one you want as `code_set`."
            )
        self._index, self._steps = index.copy(), steps_for(lookup)
        self._lexicon = cast(LexiconReader, finder.encoder.backbone.reader).lexicon
        self._tokenizer = finder.encoder.space.reference.tokenizer_file
        self._letters = Letters.of(self._tokenizer, torch.device("cpu"))
        self._terms = Terms.load(shipped_folder())
        name, kind, version = CALIBRATION
        self._weights = torch.tensor(
            read_versioned(shipped_folder() / name, kind, version)["weights"]
        )

    @property
    def fingerprint(self) -> str:
        tensors = [*vars(self._terms.table).values(), self._weights]
        return digest([self.code_set.fingerprint, *(tensor.numpy() for tensor in tensors)])

    def coded(self, result: Result) -> Result:
        """The last step, which needs neither the text nor torch."""
        return with_codes(result, self.code_set)

    def read(self, slots: Slots) -> Names:
        steps, tables, pieces = self._steps, self._tables, slots.pieces
        continues, is_word = self._letters.kinds(pieces, steps)
        numbers, lengths = self._words(pieces.flatten(), continues.flatten(), steps)
        starts = torch.arange(len(numbers)) % LEADING_PIECES == 0
        reached = steps.walk(starts, lengths.clamp(min=1), LEADING_PIECES).view_as(pieces)
        hashes = steps.fetch(tables["hashes"], numbers).unflatten(0, pieces.shape)
        numbers = numbers.view_as(pieces)

        is_whole = (reached & is_word & (numbers == 0)).sum(1) + pieces[:, -1] == 0
        bags = (hashes * reached[..., None]).sum(1) * is_whole[:, None]
        is_code = (
            steps.search(tables["code_keys"], tables["code_values"], slots.spellings[None]) > 0
        )
        known = slots.spellings * is_code
        known = known + self._rows.own(hash_pieces(slots.typed), steps) * ~is_code
        is_code = known > 0  # a clinic's term stands for its whole code, side and all
        known = known + SETTLED * (known > 0)
        *exact, qualified = self._terms.table(bags, steps).unbind(1)
        for code in *exact, qualified - SETTLED * (qualified > SETTLED):
            known = known + code * (known == 0)

        withouts = (numbers == _WITHOUT).cumsum(1)
        lacking = withouts > ((numbers == _WITH) & (withouts > 0)).cumsum(1)
        signed = numbers * (numbers > _BOTH) * (1 - 2 * lacking.long())
        left, right, both = ((numbers == side).sum(1) > 0 for side in (_LEFT, _RIGHT, _BOTH))
        sides = (left.long() + 2 * right + len(SIDES) * both).clamp(max=len(SIDES))
        is_special = (numbers > 0) & (numbers <= _BOTH)
        entries = steps.search(*self._rows.numbers, known[None] & (SETTLED - 1))
        return Names(
            meanings=compact_rows(signed, _MOST_MEANINGS, steps),
            sides=sides * ~is_code + _TYPED * is_code,
            words=(is_word & reached & ~is_special).sum(1),
            known=known & (SETTLED - 1),
            is_settled=known >= SETTLED,
            has_entry=entries > 0,
            vectors=F.normalize(steps.fetch(self._rows.vectors, entries).float()),
        )

    def entries(self, positions: Tensor) -> Tensor:
        """The spellings of the codes in these rows of the index, cut to four letters."""
        found = self._steps.search(*self._rows.entries, positions.flatten()[None].clamp(min=0))
        return found.view(positions.shape) << THREE_LETTERS

    def is_family_history(self, entries: Tensor) -> Tensor:
        return (entries >= _FAMILY_HISTORY[0]) & (entries < _FAMILY_HISTORY[1])

    def propose(
        self, names: Names, entries: Tensor, cosines: Tensor, sureness: Tensor
    ) -> Proposals:
        """`entries` and `cosines` are `[slots, ENTRIES]`, and `sureness` is in hundredths."""
        parts = (entries, cosines.float(), sureness / 100, *names)
        runs = zip(*(part.split(_SLOTS_AT_ONCE) for part in parts), strict=True)
        proposed = (self._propose(Names(*run[3:]), *run[:3]) for run in runs)
        return Proposals(*map(torch.cat, zip(*proposed, strict=True)))

    def confidence(self, proposals: Proposals) -> Tensor:
        """`[slots]` in hundredths: the probability that the whole code is right."""
        odds = proposals.doubts @ self._weights + 9 * (proposals.sides == _TYPED)
        return (100 * torch.stack([odds, 0 * odds], 1).softmax(1)[:, 0]).round().long().clamp(1, 99)

    @staticmethod
    def octets(codes: Tensor) -> Tensor:
        """`[..., codes]` spellings -> `[..., 8 * codes]` bytes, as a record has them."""
        return letters_of(codes).flatten(-2)

    def _propose(
        self, names: Names, entries: Tensor, cosines: Tensor, sureness: Tensor
    ) -> Proposals:
        is_known, categories = names.known > 0, entries >> _FOUR_LETTERS
        category = (names.known >> _FOUR_LETTERS) + categories[:, 0] * ~is_known
        shelf = Shelf.of(category, self._tables, "codes", self._steps)
        (scores, shared, unmet, fits), stems = _score(shelf, names), shelf.stems
        leads = (cosines - cosines[:, -1:]).clamp(0, 1) * ~is_known[:, None]
        headings = stems >> THREE_LETTERS << THREE_LETTERS
        is_under = (headings[:, None] == entries[..., None]).float()
        scores = scores + _ENTRY_WEIGHT * (leads[:, None] @ is_under)[:, 0]
        is_own = shelf.groups == category[:, None]
        is_named = _agree(shelf, names.known) & is_own & is_known[:, None]
        [named] = _best(scores, is_named, 1)
        # A name stands for its code's own words, so the mention lacks none of them.
        bonus = _of(named, unmet) + _KNOWN_BONUS + _SETTLED_BONUS * names.is_settled
        scores = scores + bonus[:, None] * is_named
        [plain] = _best(scores, is_own, 1)
        bar = _of(plain, unmet)[:, None] * (is_named | (_of(plain, is_named) == 0)[:, None])
        as_good = (unmet < bar + _SLIGHT_COST) & (shared >= _of(plain, shared)[:, None])
        scores = scores + _SIDE_GAIN * fits * as_good
        first, *others = _best(scores, is_own, CODES_IN_SLOT - 1)

        group = _of(first, shelf.extensions)
        endings = Shelf.of(group, self._tables, "endings", self._steps)
        weights, more, *_ = _score(endings, names)
        is_ending = (endings.groups == group[:, None]) & (group > 0)[:, None]
        [ending] = _best(weights, is_ending, 1)
        seventh = _of(ending, endings.stems)
        differs = (categories != category[:, None]) & ~is_known[:, None]
        is_typed = names.sides == _TYPED
        code = (_of(first, stems) + seventh) * ~is_typed + names.known * is_typed
        runners_up = [_of(other, stems) + seventh * (other.sum(1) > 0) for other in others]
        rest = torch.stack([*runners_up, _of(differs & (differs.cumsum(1) == 1), entries)], 1)

        margin = _of(first, scores) - _of(others[0], scores) + 9 * (others[0].sum(1) == 0)
        is_guess = ~is_known
        doubts = [
            torch.ones_like(sureness),
            is_known,
            _of(first, is_named),
            names.is_settled,
            sureness * is_guess,
            0.02 / (1.01 - sureness) * is_guess,
            margin.clamp(0, 2),
            (names.words - _of(first, shared) - _of(ending, more)).clamp(0, 3) * is_guess,
            _of(first, unmet).clamp(0, 3) * (_of(first, is_named) == 0),
            group > 0,
        ]
        is_chronic = (names.meanings == _CHRONIC).sum(1) > 0
        codes = torch.cat([code[:, None], rest * ~is_typed[:, None]], 1)
        return Proposals(codes, names.sides + CHRONIC * is_chronic, torch.stack(doubts, 1).float())

    @cached_property
    def _tables(self) -> dict[str, Tensor]:
        return code_tables(self.code_set, self._terms, self._tokenizer)

    @cached_property
    def _words(self) -> PhraseTable:
        return PhraseTable(self._tables["word_keys"], self._tables["word_values"])

    @cached_property
    def _rows(self) -> IndexCodes:
        return IndexCodes.of(self._index, self._lexicon)


def _of(one_hot: Tensor, values: Tensor) -> Tensor:
    return (values * one_hot).sum(1)


def _score(shelf: Shelf, names: Names) -> tuple[Tensor, ...]:
    """Each code's score, shared words and unmet costs, and how well it has the mention's side."""
    # Arithmetic on 16 bits is several times quicker than comparing them.
    apart = is_word = shelf.words.clamp(max=1)
    for meaning in (shelved(names.meanings)).short().T:
        apart = torch.minimum(apart, shelf.words ^ meaning[:, None, None])
    found = is_word - apart
    shared, gains, unmet = (
        terms.sum(1, dtype=torch.int16)
        for terms in (found, found * shelf.gains, apart * shelf.costs)
    )
    own, said = shelf.sides, names.sides[:, None]
    # Where no code is for both sides, that for the right stands in, and later gets its twin.
    is_half = (own == SIDES.index("right") + 1) & (said == len(SIDES))
    fits = ((own == said) + 0.9 * is_half) * (own > 0)
    sided = _SIDE_HINT * fits - _WRONG_SIDE * ((own > 0) & (fits == 0))
    return (shelf.bonuses + gains - unmet) / STEPS + sided, shared.float(), unmet / STEPS, fits


def _agree(shelf: Shelf, codes: Tensor) -> Tensor:
    """`[slots, room]` whether each has the letters of its slot's code, as far as both go."""
    return (shelf.stems ^ codes[:, None]) & shelf.masks & mask_of(codes)[:, None] == 0


def _best(scores: Tensor, allowed: Tensor, count: int) -> list[Tensor]:
    """`count` one-hot rows for each of `scores`, best first. The earlier code wins a tie."""
    width = scores.shape[1]
    steps = ((scores - _LOWEST_SCORE) * _STEPS_IN_SCORE).long()
    live, chosen = (steps * width + torch.arange(width, 0, -1)) * allowed, []
    for _ in range(count):
        chosen.append((live == live.amax(1, keepdim=True)) & (live > 0))
        live = live * ~chosen[-1]
    return chosen
