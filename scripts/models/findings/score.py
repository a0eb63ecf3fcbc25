"""Score a findings head on the development set: python scripts/findings_score.py HEAD

findings_dev.txt is model-written and model-labelled, in other words than the training phrases.
The head's design was chosen on it. Its lines that hold one name also make up lists.
"""

import random
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from findings_grammar import MARKS, unmarked
from torch import Tensor

from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.encoder import load_encoder
from stealth_model.findings.finder import Finder
from stealth_model.findings.slots import slots_for
from stealth_model.findings.tagger import Tagger
from stealth_model.findings.tags import Tags
from stealth_model.retrieval import open_index

LISTS = 100
SEPARATORS = {"lists with commas": ", ", "lists without punctuation": " "}

Found = list[tuple[str, str]]
"""Each mention's category and mark."""


class Coder:
    def __init__(self, head: Path) -> None:
        self.encoder = load_encoder("clinical", device="cpu", dtype="bfloat16")
        self.finder = Finder(self.encoder, Tagger.load(head))
        self.index = open_index("icd10", space=self.encoder.space)

    def categories(self, vectors: Tensor) -> list[str]:
        return [hit.record.fields["code"][:3] for [hit] in self.index.search(vectors.numpy(), 1)]

    def alone(self, names: Sequence[str]) -> dict[str, str]:
        vectors = torch.from_numpy(self.encoder.space.embed(names, dtype="bfloat16"))
        return dict(zip(names, self.categories(vectors), strict=True))

    @torch.no_grad()
    def read(self, texts: Sequence[str]) -> dict[str, list[Found]]:
        """With the mentions encoded again, as shipped, and with their states merely averaged."""
        key, slots = Key.generate(), [slots_for(len(text.encode())) for text in texts]
        messages = [unlock(encrypt(text, key), key) for text in texts]
        [chunk] = self.encoder.encode(messages, "table", keep_states=True)
        mentions, pieces, states = (
            self.finder.read(chunk, slots),
            chunk.tokens.pieces,
            chunk.encoded.states,
        )
        assert states is not None
        tags = Tags(self.finder.tagger, chunk.encoded.inputs, states, pieces.slots, pieces.counts)
        inside, begins, _ = tags.mentions()
        numbers = (begins.cumsum(0) - 1)[inside]
        sums = states.new_zeros(int(begins.sum()), states.shape[1])
        averaged = self.encoder._project(F.normalize(sums.index_add(0, numbers, states[inside])))
        marks = [
            [MARKS[kind - 1] for kind in own if kind] for own in mentions.assertions.split(slots)
        ]
        assert not mentions.overflow.any()
        ways = {"encoded again": mentions.vectors[mentions.assertions > 0], "averaged": averaged}
        coded = {way: iter(self.categories(vectors)) for way, vectors in ways.items()}
        return {way: [[(next(c), m) for m in own] for own in marks] for way, c in coded.items()}


def score(name: str, notes: Sequence[str], coder: Coder, show: bool = False) -> None:
    texts, spans = zip(*map(unmarked, notes), strict=True)
    named = [
        [(t[s.start : s.end], s.mark) for s in own] for t, own in zip(texts, spans, strict=True)
    ]
    alone = coder.alone(sorted({mention for own in named for mention, _ in own}))
    for way, answers in coder.read(texts).items():
        counts: Counter[str] = Counter()
        for note, own, found in zip(notes, named, answers, strict=True):
            wanted = [(alone[mention], mark) for mention, mark in own]
            counts.update(wanted=len(wanted), given=len(found))
            for category, mark in wanted:
                marks = [other for code, other in found if code == category]
                counts.update({"found": bool(marks), mark: bool(marks), mark * 2: mark in marks})
            if show and way != "averaged" and wanted != found:
                print(f"  {note}\n    wanted {wanted}\n    found  {found}", file=sys.stderr)
        right = ", ".join(f"{m} {counts[m * 2]}/{counts[m]}" for m in MARKS if counts[m])
        recall, precision = (counts["found"] / counts[total] for total in ("wanted", "given"))
        print(f"{name}, {way}: recall {recall:.3f}, precision {precision:.3f}; {right}")


def main(head: Path) -> None:
    lines = Path(__file__).with_name("findings_dev.txt").read_text().splitlines()
    names = [line for line in lines if line.count("[") == 1 and line[0] + line[-1] == "[]"]
    coder, rng = Coder(head), random.Random(0)
    sentences = [line for line in lines if line not in names]
    score("sentences", sentences, coder, show=True)
    ended = [line.rstrip(".") + "." for line in rng.sample(sentences, len(sentences))]
    score("notes", [" ".join(ended[at : at + 12]) for at in range(0, len(ended), 12)], coder)
    score("names", names, coder, show=True)
    for name, separator in SEPARATORS.items():
        lists = [separator.join(rng.sample(names, rng.randint(2, 5))) for _ in range(LISTS)]
        score(name, lists, coder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
