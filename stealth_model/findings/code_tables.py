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
from stealth_model.coding.wording import FILLER, MOST_WORDS, SIDES, WITH, WITHOUT, Wording
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.spaces.hub import read_tensors
from stealth_model.errors import StealthError
from stealth_model.findings.letters import LETTER_BITS, spelling_of
from stealth_model.findings.phrases import PhraseTable, phrases_of
from stealth_model.locations import cache_dir

SPECIAL = (FILLER, WITHOUT, WITH, *SIDES)
"""The meanings with the numbers from 1 on."""
GROUP, TAIL, SIDE, EXTENSIONS, BASE, WORDS = range(6)
"""The fields of a shelved code. Its words come last, and then their weights."""
THREE_LETTERS = 3 * LETTER_BITS
"""A float holds this many bits exactly."""


@cache
def code_tables(code_set: CodeSet, tokenizer_json: Path) -> dict[str, Tensor]:
    """They take a few seconds to make, and are then kept in the cache."""
    recipe = [Path(file).read_bytes() for file in (__file__, wording.__file__, tokenizer_json)]
    name = digest([code_set.fingerprint, wording.SYNONYMS, *recipe])[:16]
    file = cache_dir() / "codes" / f"{name}.safetensors"
    with suppress(StealthError):
        return read_tensors(file)
    tables = _build(code_set, Lexicon.from_tokenizer(tokenizer_json))
    with suppress(StealthError, OSError):
        write_bytes(file, save(tables))
    return tables


def _build(code_set: CodeSet, lexicon: Lexicon) -> dict[str, Tensor]:
    groups = wording.groups(code_set)
    words = {word.lstrip("-") for own in groups.values() for one in own for word in one.weights}
    numbers = {word: n for n, word in enumerate([*SPECIAL, *sorted(words - {*SPECIAL})], start=1)}
    forms = {form: numbers[word] for form, word in wording.spellings(words) if word in numbers}
    phrases = zip(phrases_of(list(forms), lexicon), forms.values(), strict=True)
    table = PhraseTable.of({phrase: number for phrase, number in phrases if phrase})

    room = max(map(len, groups.values()))
    shelves: list[list[list[float]]] = [[]]
    homes = {}
    for name, own in groups.items():
        if len(shelves[-1]) + len(own) > room:
            shelves.append([])
        homes[_three(name)] = len(shelves)
        shelves[-1] += [list(_fields(name, one, numbers)) for one in own]
    empty = [0.0] * (WORDS + 2 * MOST_WORDS)
    codes = torch.tensor(sorted(map(spelling_of, code_set)))
    return {
        "word_keys": table.match_keys,
        "word_values": table.match_values,
        "shelves": torch.tensor([shelf + [empty] * (room - len(shelf)) for shelf in shelves]),
        "home_keys": torch.tensor([sorted(homes)]),
        "home_values": torch.tensor([homes[group] for group in sorted(homes)]),
        # Each code opens a range of one spelling. The next code may close it by opening its own.
        "code_keys": (keys := torch.cat([codes, codes + 1]).unique())[None],
        "code_values": torch.isin(keys, codes).long(),
    }


def _fields(group: str, own: Wording, numbers: dict[str, int]) -> Iterator[float]:
    tail = own.code.removeprefix(group).lstrip(".")
    yield from (_three(group), _three(tail), SIDES.index(own.side) + 1 if own.side else 0)
    yield from (_three(own.extensions), own.base)
    spare = [0] * (MOST_WORDS - len(own.weights))
    yield from [-numbers[w[1:]] if w[0] == "-" else numbers[w] for w in own.weights] + spare
    yield from [*own.weights.values(), *spare]


def _three(letters: str) -> int:
    return spelling_of(letters) >> THREE_LETTERS + LETTER_BITS
