"""Write the text that `fast` learns from.

python -m scripts.models.text_mix.write $DATA/train OUT.jsonl

The reference labels any text, so what limits `fast` is breadth of style and of vocabulary. Style
comes from the sources. Vocabulary comes from copies of each text with some words swapped.
"""

import json
import random
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import torch
from torch.nn.functional import normalize

from scripts.models import open_text
from stealth_model.data import load_records
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.training.splits import part_of, passages

PASSAGE_BYTES = (80, 120, 200, 300, 600, 1000)
SENTENCES_TOGETHER = (1, 1, 1, 1, 1, 2, 3, 5)
# Sources with little text, or with the informal kind that the others lack, get more copies.
TRAIN_COPIES = {
    "wikitext2": 3,
    "mmlu": 2,
    "banking77": 2,
    "cuad": 1,
    "unfair_tos": 1,
    "pubmedqa_contexts": 2,
    "medquad_answers": 0,
    "medquad_questions": 0,
}


class WordSwapper:
    """Swaps words for their neighbours in the reference's table, and now and then for any word."""

    SWAPPED = 0.35
    ANY_WORD = 0.15
    NEIGHBOURS = 64

    def __init__(self, reference: Reference, rng: random.Random) -> None:
        self.rng = rng
        self.words = [word for word in reference.vocabulary if re.fullmatch("[a-z]{3,}", word)]
        rows = normalize(reference.weights["pieces"][[reference.vocabulary[w] for w in self.words]])
        nearest = [(some @ rows.T).topk(self.NEIGHBOURS + 1).indices for some in rows.split(1024)]
        self.neighbours = dict(zip(self.words, torch.cat(nearest)[:, 1:].tolist(), strict=True))

    def __call__(self, text: str) -> str:
        """Words of under four letters stay, which keeps most of the grammar."""
        return re.sub("[A-Za-z]{4,}", self._swap, text)

    def _swap(self, found: re.Match[str]) -> str:
        rng, near = self.rng, self.neighbours.get(found[0].lower())
        if rng.random() >= self.SWAPPED:
            return found[0]
        if near is None or rng.random() < self.ANY_WORD:
            return rng.choice(self.words)
        return self.words[rng.choice(near)]


def cut(documents: Iterable[str], rng: random.Random) -> Iterator[str]:
    """Passages of mixed sizes. A long document changes size as it goes."""
    for document in documents:
        for stretch in passages(document.replace("<unk>", ""), 2 * max(PASSAGE_BYTES)):
            yield from passages(stretch, rng.choice(PASSAGE_BYTES))


def grouped(sentences: Iterable[str], rng: random.Random) -> Iterator[str]:
    """These sentences stand alone, and messages often do not."""
    pool = list(dict.fromkeys(sentences))
    rng.shuffle(pool)
    remaining = iter(pool)
    while some := list(islice(remaining, rng.choice(SENTENCES_TOGETHER))):
        yield " ".join(some)


def sources(train: Path, rng: random.Random) -> Iterator[tuple[str, Iterable[str], int]]:
    """Each source's name, its texts, and how many swapped copies to make of each."""
    for name, copies in TRAIN_COPIES.items():
        yield name, cut((row.text for row in load_records(train / f"{name}.jsonl")), rng), copies
    yield "icd10-short", (row.text for row in load_records("icd10-short")), 0
    yield "wordnet definitions", open_text.wordnet_definitions(), 0
    yield "wordnet examples", grouped(open_text.wordnet_examples(), rng), 3
    yield "python", open_text.python_functions(), 2
    yield "framenet", grouped(open_text.framenet_sentences(), rng), 1
    yield "product reviews", cut(open_text.product_reviews(), rng), 6
    yield "pros and cons", open_text.pros_and_cons(), 2
    yield "film reviews", cut(open_text.film_reviews(), rng), 1
    yield "masc", cut(open_text.masc_documents(), rng), 5
    yield "speeches", cut(open_text.speeches(), rng), 1
    yield "novels", cut(open_text.novels(), rng), 0


def with_copies(text: str, copies: int, swap: WordSwapper) -> list[str]:
    """Held-out texts get no copies, and no copy is held out, so validation sees only new text."""
    if part_of(text) != "train":
        return [text]
    swapped = (swap(text) for _ in range(copies))
    return list(dict.fromkeys([text, *(copy for copy in swapped if part_of(copy) == "train")]))


def main(train: Path, out: Path) -> None:
    rng = random.Random(0)
    swap = WordSwapper(Reference(), rng)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w") as file:
        for name, texts, copies in sources(train, rng):
            written = total = 0
            for text in filter(str.strip, texts):
                written += len(text)
                for copy in with_copies(text, copies, swap):
                    total += len(copy)
                    file.write(json.dumps({"text": copy, "source": name}) + "\n")
            print(f"{name}: {written // 1000} kB, {total // 1000} with copies", file=sys.stderr)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
