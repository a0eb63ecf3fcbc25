"""Build the glossary of mentions: python -m scripts.models.findings.glossary $DATA/train OUT

Each line of `wording/` is `one, another = what they mean`. A phrase in double quotes counts only
where it is a whole mention. The commonest words of conditions also get their likely misspellings.
"""

import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from stealth_model.data import load_records
from stealth_model.encoder import Space
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.findings.glossary import LONGEST_MEANING, Glossary
from stealth_model.findings.phrases import LONGEST_PHRASE, PhraseTable, phrases_of

WORDING = Path(__file__).with_name("wording")
MISSPELT_WORDS, SHORTEST_MISSPELT = 600, 7

_SOUNDS_ALIKE = "a e|e i|i y|a o|c s|c k|ph f|rrh rh|rrh rr|ae e|tion sion|ous us|ence ance|ent ant"
_WORD = re.compile("[a-z]+")


def entries(name: str) -> dict[str, str]:
    lines = (WORDING / f"{name}.txt").read_text().splitlines()
    pairs = (line.split(" = ") for line in lines if line and not line.startswith("#"))
    return {phrase: meaning for phrases, meaning in pairs for phrase in phrases.split(", ")}


def abbreviations() -> dict[str, str]:
    return {short.strip('"'): meaning for short, meaning in entries("abbreviations").items()}


def misspellings(train: Path, vocabulary: set[str]) -> dict[str, str]:
    """None is a word of the code list, of its Index or of medical prose, or is near two words."""

    def words(source: str | Path) -> Counter[str]:
        return Counter(w for row in load_records(source) for w in _WORD.findall(row.text.lower()))

    notes, prose = words(train / "sample_notes.jsonl"), words(train / "medquad_answers.jsonl")
    index = words(train / "icd10cm_index.jsonl")
    named = {row.text.lower().split()[-1] for row in load_records("icd10-short")}
    named |= {row.text.lower() for row in load_records(train / "icd10cm_index.jsonl")}
    real = vocabulary | {*words("icd10-detailed"), *index, *(w for w in prose if prose[w] > 1)}
    common = [w for w, _ in notes.most_common() if w in named and len(w) >= SHORTEST_MISSPELT]
    meant = defaultdict(set)
    for word in [w for w in common if index[w] > 1][:MISSPELT_WORDS]:
        for slip in _slips(word):
            if slip not in real and slip.removesuffix("s") not in real and notes[slip] < 5:
                meant[slip].add(word)
    return {slip: min(own) for slip, own in meant.items() if len(own) == 1}


def build(train: Path, space: Space) -> Glossary:
    tokenizer = space.reference.tokenizer_file
    lexicon, (opening, closing) = Lexicon.from_tokenizer(tokenizer), space.reference.marker_ids
    listed = misspellings(train, set(json.loads(tokenizer.read_bytes())["model"]["vocab"]))
    listed |= entries("abbreviations") | entries("phrases")
    meanings = sorted(set(listed.values()))
    spelt = lexicon.read_public(meanings)
    rows: dict[tuple[int, ...], int] = {(): 0}
    own = dict(zip(meanings, spelt.ids.split(spelt.slots), strict=True))
    numbers = {}
    for text, phrase in zip(
        listed, phrases_of([t.strip('"') for t in listed], lexicon), strict=True
    ):
        meaning = tuple(own[listed[text]].tolist())
        if phrase and text.startswith('"'):  # only as a whole name
            phrase = ((opening, False), *phrase, (closing, False))
            meaning = (opening, *meaning, closing)
        if not 0 < len(phrase) <= LONGEST_PHRASE or len(meaning) > LONGEST_MEANING:
            print(f"Too long: {text} = {listed[text]}", file=sys.stderr)
            continue
        numbers[phrase] = rows.setdefault(meaning, len(rows))
    table = [[*row, *[0] * (LONGEST_MEANING - len(row))] for row in rows]
    return Glossary(PhraseTable.of(numbers), torch.tensor(table, dtype=torch.int16))


def _slips(word: str) -> Iterator[str]:
    """A letter left out, doubled or swapped with the next, or a sound spelt in another way."""
    for at in range(1, len(word) - 1):
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        yield from (head + tail, head + tail[0] + letter + tail[1:])
        if letter in "clmnprst":
            yield head + 2 * letter + tail
    for pair in _SOUNDS_ALIKE.split("|"):
        for one, other in pair.split(), pair.split()[::-1]:
            for found in re.finditer(one, word):
                yield word[: found.start()] + other + word[found.end() :]


if __name__ == "__main__":
    build(Path(sys.argv[1]), Space.default()).save(sys.argv[2])
