"""A code set as tensors: its codes, its words, and shelves of each code's weighted words."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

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
from stealth_model.encoder.spaces.hub import read_tensors
from stealth_model.errors import StealthError
from stealth_model.findings.letters import LETTER_BITS, spelling_of
from stealth_model.findings.phrases import PhraseTable, phrases_of
from stealth_model.findings.terms import Terms, hash_of
from stealth_model.locations import cache_dir

SPECIAL = (FILLER, WITHOUT, WITH, *SIDES, "chronic")
"""The meanings with the numbers from 1 on."""
GROUP, TAIL, SIDE, EXTENSIONS, BONUS, WORDS = range(6)
"""The fields of a shelved code. Its words come last, and then their gains and costs."""
THREE_LETTERS = 3 * LETTER_BITS
"""A float holds this many bits exactly."""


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
    numbers = {
        word: n
        for n, word in enumerate(
            [*SPECIAL, *sorted({*words, *forms.values()} - {*SPECIAL})], start=1
        )
    }
    phrases = zip(phrases_of(list(forms), lexicon), forms.values(), strict=True)
    table = PhraseTable.of({phrase: numbers[word] for phrase, word in phrases if phrase})

    room = max(map(len, groups.values()))
    shelves: list[list[list[float]]] = [[]]
    homes = {}
    for name, own in groups.items():
        if len(shelves[-1]) + len(own) > room:
            shelves.append([])
        homes[_three(name)] = len(shelves)
        shelves[-1] += [list(_fields(name, one, numbers)) for one in own]
    empty = [0.0] * (WORDS + 3 * MOST_WORDS)
    codes = torch.tensor(sorted(map(spelling_of, code_set)))
    return {
        "word_keys": table.match_keys,
        "word_values": table.match_values,
        "hashes": torch.tensor([[0, 0, 0], *map(_hashes, numbers)]),
        "shelves": torch.tensor([shelf + [empty] * (room - len(shelf)) for shelf in shelves]),
        "home_keys": torch.tensor([sorted(homes)]),
        "home_values": torch.tensor([homes[group] for group in sorted(homes)]),
        # Each code opens a range of one spelling. The next code may close it by opening its own.
        "code_keys": (keys := torch.cat([codes, codes + 1]).unique())[None],
        "code_values": torch.isin(keys, codes).long(),
    }


def _fields(group: str, own: Wording, numbers: dict[str, int]) -> Iterator[float]:
    tail = own.code.removeprefix(group).lstrip(".").ljust(3 * bool(own.extensions), "X")
    yield from (_three(group), _three(tail), SIDES.index(own.side) + 1 if own.side else 0)
    yield from (_three(own.extensions), own.bonus)
    spare = [0] * (MOST_WORDS - len(own.words))
    yield from [-numbers[w[1:]] if w[0] == "-" else numbers[w] for w in own.words] + spare
    for part in range(2):
        yield from [weights[part] for weights in own.words.values()] + spare


def _hashes(meaning: str) -> list[int]:
    """What it adds to a name as it stands, with no side, and with no qualifier either."""
    own = 0 if meaning in (FILLER, WITH) else hash_of(meaning)
    unsided = own * (meaning not in SIDES)
    return [own, unsided, unsided * (meaning not in map(wording.meaning_of, QUALIFIERS))]


def _three(letters: str) -> int:
    return spelling_of(letters) >> THREE_LETTERS + LETTER_BITS
