"""A code set as tensors: its codes, its words, and shelves of each code's weighted words."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from stealth_model._io import digest, write_bytes
from stealth_model.coding import wording
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.wording import (
    FILLER,
    MOST_WORDS,
    QUALIFIERS,
    SIDES,
    WITH,
    WITHOUT,
    Wording,
)
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.lexicon.lookups import Steps
from stealth_model.encoder.spaces.hub import read_tensors
from stealth_model.errors import StealthError
from stealth_model.findings.letters import LETTER_BITS, MOST_LETTERS, spelling_of
from stealth_model.findings.phrases import PhraseTable, phrases_of
from stealth_model.findings.terms import Terms, hash_of
from stealth_model.locations import cache_dir

SPECIAL = (FILLER, WITHOUT, WITH, *SIDES, "chronic")
"""The meanings with the numbers from 1 on."""
THREE_LETTERS = 3 * LETTER_BITS
STEPS = 1000
"""Weights are shelved as whole numbers of these to the unit."""
_FACTS = 6
_Numbers = TypeVar("_Numbers", int, Tensor)


def shelved(meanings: _Numbers) -> _Numbers:
    """A meaning's number as a shelf has it: in 15 bits, the lowest of which says it is lacking."""
    return (2 * abs(meanings) + (meanings < 0)) * (abs(meanings) < 1 << 14)


class Shelf(NamedTuple):
    """For each mention, the shelf that holds its group of codes, and other groups too."""

    groups: Tensor
    """`[mentions, room]`"""
    stems: Tensor
    """Spellings, without a seventh character. A group of those has only that."""
    masks: Tensor
    """Ones in the bits of each letter that a stem has."""
    extensions: Tensor
    sides: Tensor
    bonuses: Tensor
    words: Tensor
    """`[mentions, MOST_WORDS, room]`"""
    gains: Tensor
    costs: Tensor

    @classmethod
    def of(cls, groups: Tensor, tables: dict[str, Tensor], kind: str, steps: Steps) -> "Shelf":
        """`kind` is `codes` for categories, or `endings` for groups of seventh characters."""
        homes = steps.search(tables["home_keys"], tables["home_values"], groups[None])
        facts, words = (steps.fetch(tables[f"{kind}_{part}"], homes) for part in ("facts", "words"))
        words = words.unflatten(1, (3, MOST_WORDS, -1))
        return cls(*facts.unflatten(1, (_FACTS, -1)).unbind(1), *words.unbind(1))


@cache
def code_tables(code_set: CodeSet, terms: Terms, tokenizer_json: Path) -> dict[str, Tensor]:
    """They take a few seconds to make, and are then kept in the cache."""
    recipe = [Path(file).read_bytes() for file in (__file__, wording.__file__, tokenizer_json)]
    name = digest([code_set.fingerprint, wording.SYNONYMS, terms.words, *recipe])[:16]
    file = cache_dir() / "codes" / f"{name}.safetensors"
    with suppress(StealthError):
        return read_tensors(file)
    tables = _build(code_set, terms, Lexicon.from_tokenizer(tokenizer_json))
    with suppress(StealthError, OSError):
        write_bytes(file, save(tables))
    return tables


def _build(code_set: CodeSet, terms: Terms, lexicon: Lexicon) -> dict[str, Tensor]:
    groups = wording.groups(code_set)
    words = {word.lstrip("-") for own in groups.values() for one in own for word in one.words}
    forms = dict(wording.spellings(words | set(terms.words)))
    # The codes' own words come first, so that theirs are numbers that a shelf can hold.
    meanings = dict.fromkeys([*SPECIAL, *sorted(words), *sorted(forms.values())])
    numbers = {word: number for number, word in enumerate(meanings, start=1)}
    phrases = zip(phrases_of(list(forms), lexicon), forms.values(), strict=True)
    table = PhraseTable.of({phrase: numbers[word] for phrase, word in phrases if phrase})

    shelves: dict[str, Tensor] = {}
    homes = {0: 0}
    for kind in "codes", "endings":
        own = {name: of for name, of in groups.items() if name.isdigit() == (kind == "endings")}
        shelves[f"{kind}_facts"], shelves[f"{kind}_words"], places = _shelve(own, numbers)
        homes |= places
    codes = torch.tensor(sorted(map(spelling_of, code_set)))
    return {
        "word_keys": table.match_keys,
        "word_values": table.match_values,
        "hashes": torch.tensor([[0, 0, 0], *map(_hashes, numbers)]),
        **shelves,
        "home_keys": torch.tensor([sorted(homes)]),
        "home_values": torch.tensor([homes[group] for group in sorted(homes)]),
        # Each code opens a range of one spelling. The next code may close it by opening its own.
        "code_keys": (keys := torch.cat([codes, codes + 1]).unique())[None],
        "code_values": torch.isin(keys, codes).long(),
    }


def _shelve(
    groups: dict[str, list[Wording]], numbers: dict[str, int]
) -> tuple[Tensor, Tensor, dict[int, int]]:
    """The shelves' facts and words, and each group's shelf. Small groups share one."""
    room = max(map(len, groups.values()), default=1)
    room += -room % 32  # whole vectors
    shelves: list[list[tuple[str, Wording]]] = [[], []]  # the first stands for no group
    homes = {}
    for name, own in groups.items():
        if len(shelves[-1]) + len(own) > room:
            shelves.append([])
        homes[_three(name)] = len(shelves) - 1
        shelves[-1] += [(name, one) for one in own]
    facts = np.zeros((len(shelves), _FACTS, room), np.int64)
    words = np.zeros((len(shelves), 3, MOST_WORDS, room), np.int16)
    for number, shelf in enumerate(shelves):
        for place, (name, one) in enumerate(shelf):
            facts[number, :, place] = _facts(name, one)
            for at, (word, (gain, cost)) in enumerate(one.words.items()):
                signed = -numbers[word[1:]] if word[0] == "-" else numbers[word]
                words[number, :, at, place] = (
                    shelved(signed),
                    round(gain * STEPS),
                    round(cost * STEPS),
                )
    return torch.from_numpy(facts).flatten(1), torch.from_numpy(words).flatten(1), homes


def _facts(group: str, own: Wording) -> tuple[int, ...]:
    tail = own.code.removeprefix(group).lstrip(".").ljust(3 * bool(own.extensions), "X")
    stem = tail.rjust(MOST_LETTERS, "\0") if group.isdigit() else group + tail
    side = SIDES.index(own.side) + 1 if own.side else 0
    spellings = spelling_of(stem), spelling_of("\x7f" * len(stem))
    return _three(group), *spellings, _three(own.extensions), side, round(own.bonus * STEPS)


def _hashes(meaning: str) -> list[int]:
    """What it adds to a name as it stands, with no side, and with no qualifier either."""
    own = 0 if meaning in (FILLER, WITH) else hash_of(meaning)
    unsided = own * (meaning not in SIDES)
    return [own, unsided, unsided * (meaning not in map(wording.meaning_of, QUALIFIERS))]


def _three(letters: str) -> int:
    return spelling_of(letters) >> THREE_LETTERS + LETTER_BITS
