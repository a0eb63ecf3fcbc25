"""Fit the shipped projection: python -m scripts.models.projection.fit $DATA/train assets/space

The result is part of every index's fingerprint, so the shipped one must never be replaced.
"""

import random
import sys
from pathlib import Path

from stealth_model.data import load_records
from stealth_model.encoder import DEFAULT_REFERENCE, Space

PER_FILE = 600
FROM_ICD = 3000
CHARACTERS = 160  # short texts spread over more of the space than paragraphs do


def main(train: Path, out: Path) -> None:
    sources = {str(path): PER_FILE for path in sorted(train.glob("*.jsonl"))} | {
        "icd10-short": FROM_ICD
    }
    texts = []
    for source, count in sources.items():
        records = list(load_records(source))
        texts += [record.text[:CHARACTERS] for record in random.Random(0).sample(records, count)]
    Space.fit(DEFAULT_REFERENCE, texts).save(out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
