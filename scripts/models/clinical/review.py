"""Write the second stage's terms: python -m scripts.models.clinical.review MODEL TERMS OUT

A corpus row that MODEL takes for another label sits among that label's messages, and steals them.
So those rows are taught again, beside a sample of TERMS that keeps the rest from being forgotten.
"""

import json
import random
import sys
from collections import defaultdict
from pathlib import Path

import torch

from scripts.models.clinical.terms import NONE
from stealth_model._io import write_text
from stealth_model.data import load_records
from stealth_model.encoder import Space

SAMPLED = 0.6
REPEATS = 4
SURE = 0.7  # a corpus row with less of a chance for its own category is taught again

Row = dict[str, str]


def misplaced_rows(space: Space) -> list[Row]:
    assert space.tuning
    corpus, pull = list(load_records("icd10")), space.tuning.label_pull()
    vectors = torch.tensor(space.embed([row.text for row in corpus]))
    members = defaultdict(list)
    for number, label in enumerate(space.tuning.labels):
        members[label[:3].upper()].append(number)
    chances = (row for some in vectors.split(1024) for row in pull.chances(some))
    return [
        {"text": row.text, "label": row.fields["code"], "source": row.text}
        for row, chance in zip(corpus, chances, strict=True)
        if chance[members[row.fields["code"][:3]]].sum() < SURE
    ]


def ambiguous_abbreviations(rows: list[Row]) -> list[Row]:
    """Each is also taught as no diagnosis, half of the time, so that no meaning is sure."""
    meanings = defaultdict(list)
    for row in rows:
        if row["text"] == row["source"] and row["text"].isupper() and " " not in row["text"]:
            meanings[row["text"]].append(row)
    unsure = (own for own in meanings.values() if len({row["label"][:3] for row in own}) > 1)
    return [row | {"label": NONE} for own in unsure for row in own if row["label"] != NONE]


def main(model: Path, terms: Path, out: Path) -> None:
    rng, rows = random.Random(0), [json.loads(line) for line in terms.read_text().splitlines()]
    misplaced, unsure = misplaced_rows(Space.load(model)), ambiguous_abbreviations(rows)
    rows = [row for row in rows + unsure if row["text"].isupper() or rng.random() < SAMPLED]
    write_text(out, "".join(f"{json.dumps(row)}\n" for row in rows + misplaced * REPEATS))
    print(f"{len(misplaced):,} misplaced corpus rows, {len(rows):,} others", file=sys.stderr)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
