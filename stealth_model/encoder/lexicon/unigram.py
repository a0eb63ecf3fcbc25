"""SentencePiece's Unigram: normalise, then take the likeliest way to cut each word (Viterbi)."""

from itertools import accumulate
from operator import and_

import torch
from torch import Tensor

from stealth_kernels.scan import shifted, viterbi
from stealth_kernels.scan.networks import either
from stealth_model.encoder.lexicon import charsmap
from stealth_model.encoder.lexicon.charsmap import ROLE_BITS, UNIT_BYTES
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.lexicon.splitter import Decoded, Splitter, Stretches
from stealth_model.encoder.lexicon.symbols import (
    LENGTH_BITS,
    LENGTH_MASK,
    NOTHING,
    SPACE,
    STRANGER,
    pack,
)
from stealth_model.encoder.lexicon.unigram_tables import UnigramLayout
from stealth_model.encoder.lexicon.utf8 import POINT_BITS

# Normalising can lengthen a text, and no shape may show by how much. Only two Arabic ligatures
# give more than two symbols a byte, and the longer gives 12 more.
_SYMBOLS_PER_BYTE = 2
_SPARE_SYMBOLS = 12


class Unigram(Splitter):
    cpu_positions = 1 << 17  # each group goes through the whole of a large vocabulary
    character_keys: Tensor
    character_values: Tensor
    replace_keys: Tensor
    replace_values: Tensor
    pool_keys: Tensor
    pool_values: Tensor
    lattice: Tensor

    def __init__(self, layout: UnigramLayout, tables: dict[str, Tensor]) -> None:
        super().__init__(tables)
        self.layout = layout

    def room(self, size: int) -> int:
        return _SYMBOLS_PER_BYTE * size + _SPARE_SYMBOLS + 2  # a space before, and nothing after

    def forward(self, texts: Decoded, steps: Steps) -> tuple[Tensor, Stretches]:
        rooms = [self.room(size - 1) for size in texts.stretches.sizes]
        stretches = Stretches(rooms, texts.stretches.device)
        symbols = self._spell(self._normalise(texts, steps), texts.stretches, stretches, steps)
        return self._split(symbols, stretches, steps), stretches

    def _normalise(self, texts: Decoded, steps: Steps) -> Tensor:
        """For each byte, the run of the pool that it becomes: `start << LENGTH_BITS | length`."""
        stretches = texts.stretches
        points = texts.labels & ((1 << POINT_BITS) - 1)
        characters = steps.search(self.character_keys, self.character_values, points[None])
        outside = texts.filler | (stretches.left == 0)
        in_character = texts.labels != points
        roles = either(outside, charsmap.CONTROL, characters)
        in_grapheme = in_character | _joins(points, roles, steps, stretches.longest)

        *grapheme, too_long = _unbroken(in_grapheme, UNIT_BYTES)
        whole = ~in_grapheme & ~too_long
        character = _unbroken(in_character, UNIT_BYTES - 1)
        unit = [own | (whole & joined) for own, joined in zip(character, grapheme, strict=True)]
        keys = texts.octets
        for ahead, included in enumerate(unit, 1):
            keys = (keys << 8) | (shifted(texts.octets, -ahead) * included)
        replaced = steps.search(self.replace_keys, self.replace_values, keys[None])

        silent = in_character | outside
        for ahead, included in enumerate(unit, 1):
            silent = silent | shifted(included & (replaced != 0), ahead)
        unchanged = ((characters >> ROLE_BITS) << LENGTH_BITS) | 1
        return (replaced + unchanged * (replaced == 0)) * ~silent

    def _spell(self, runs: Tensor, source: Stretches, target: Stretches, steps: Steps) -> Tensor:
        """Lay out each text's `runs` as symbols, after a space. What finds no room is unknown."""
        lengths = runs & LENGTH_MASK
        before = lengths.cumsum(0) - lengths
        places = torch.arange(len(target.left), device=target.device)
        lasts = target.lasts[source.owners]
        begins = torch.minimum(target.origins[lasts] + 1 + before - before[source.origins], lasts)
        # Each position belongs to the last run that begins at or before it.
        offsets = steps.search(begins[None], (runs >> LENGTH_BITS) - begins, places[None])
        sources = (places + offsets).clamp(min=0)
        symbols = steps.search(self.pool_keys, self.pool_values, sources[None])

        ranks, left = places - target.origins, target.left
        totals = source.totals(before + lengths)[target.owners]
        symbols = either((left == 1) & (totals > ranks), STRANGER, symbols)
        symbols = either(ranks == 0, SPACE, symbols)
        return symbols * ((ranks <= totals) & (totals > 0) & (left > 0))

    def _split(self, symbols: Tensor, stretches: Stretches, steps: Steps) -> Tensor:
        """`id + 1` wherever a piece ends in `symbols` [positions], and 0 elsewhere."""
        keys = torch.stack(pack(symbols.flip(0), self.layout, len(self.match_keys))).flip(1)
        matches = steps.search(self.match_keys, self.match_values, keys)
        costs, ids = steps.fetch(self.lattice, matches >> LENGTH_BITS).chunk(2, 1)
        starts = symbols <= SPACE
        lengths = viterbi(starts, costs, stretches.longest)
        word_ends = ~shifted(~starts, -1)
        ends = steps.walk(word_ends.flip(0), lengths.flip(0), stretches.longest).flip(0)
        chosen = lengths[:, None] == torch.arange(1, ids.shape[1] + 1, device=stretches.device)
        numbers = ((ids * chosen).sum(1).long() + 1) * ends

        following = shifted(symbols, -1)
        spare = following == SPACE if self.layout.keeps_last_space else following <= SPACE
        numbers = numbers * ((symbols != NOTHING) & ~((symbols == SPACE) & spare))
        numbers = steps.compact(numbers, stretches.origins, stretches.longest)
        unknown = numbers == self.layout.unknown_id + 1
        return numbers * ~(unknown & shifted(unknown, 1))  # a run of unknown pieces is one


def _joins(points: Tensor, roles: Tensor, steps: Steps, longest: int) -> Tensor:
    """Whether the character that begins at each position is in the grapheme of the one before.

    The rules for Hangul, flags and CR LF are left out, since they change no piece.
    """

    def has(role: int) -> Tensor:
        return (roles & role) != 0

    joinable = ~has(charsmap.CONTROL) & shifted(~has(charsmap.CONTROL), 1)

    def runs_from(origins: Tensor, role: int) -> Tensor:
        within = has(role) & joinable
        members = origins | within
        return steps.walk(origins | ~within, members.long(), longest) & members

    picture, consonant = has(charsmap.PICTURE), has(charsmap.CONSONANT)
    after_picture = shifted(runs_from(picture, charsmap.IN_PICTURE), len(charsmap.JOINER.encode()))
    joiners = after_picture & (points == ord(charsmap.JOINER))
    linkers = runs_from(consonant, charsmap.IN_CONJUNCT) & has(charsmap.LINKER)
    return joinable & (
        has(charsmap.EXTENDING)
        | shifted(has(charsmap.PREPENDING), 1)
        | (picture & shifted(joiners, 1))
        | (consonant & shifted(runs_from(linkers, charsmap.IN_CONJUNCT), 1))
    )


def _unbroken(joined: Tensor, reach: int) -> list[Tensor]:
    """For `n` from 1 to `reach`, whether all the next `n` positions are `joined`."""
    return list(accumulate((shifted(joined, -ahead) for ahead in range(1, reach + 1)), and_))
