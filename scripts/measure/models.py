"""Measure shipped models against sentence-transformers, from ciphertext under unseen keys.

    python -m scripts.measure.models $DATA/eval full fast byte paper

Writes assets/results/model-NAME.json for each. docs/design/models.md reads the figures.
"""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.data import load_records
from stealth_model.encoder import Encoder, Space, load_encoder
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.evaluation.figures import Figures, shipped_folder
from stealth_model.evaluation.workspace import Workspace
from stealth_model.retrieval import Index
from stealth_model.training.splits import part_of

DOMAINS = [
    "general",
    "ecommerce",
    "medical",
    "technical",
    "content",
    "reading",
    "corporate",
    "finance",
    "legal",
]
SHORT_DOMAINS = ["general", "medical", "reading"]
HELD_OUT = "icd10 held out"
DATA = {
    "full": [*DOMAINS, "multilingual", "long"],
    "fast": DOMAINS,
    "byte": [HELD_OUT, *SHORT_DOMAINS],
    "paper": [HELD_OUT, *SHORT_DOMAINS],
}
SAME = 1 - 1e-6  # texts that the reference puts this close count as one
KEPT = Workspace("runs/reference")


@cache
def baseline() -> PlaintextEmbedder:
    return PlaintextEmbedder(Space.default())


def reference_vectors(texts: list[str]) -> np.ndarray:
    return KEPT.array([Space.default().fingerprint, texts], lambda: baseline().embed(texts))


def model_vectors(encoder: Encoder, texts: list[str]) -> np.ndarray:
    key = Key.generate()
    envelopes = (encrypt(text, key, variants=encoder.config.variants, pad=False) for text in texts)
    return encoder.embed([unlock(envelope, key) for envelope in envelopes]).vectors


def held_out_descriptions() -> list[str]:
    descriptions = {record.fields["description"] for record in load_records("icd10-short")}
    held_out = sorted(text for text in descriptions if part_of(text) == "test")
    return [held_out[n] for n in np.random.default_rng(0).permutation(len(held_out))[:1000]]


def retrieval(encoder: Encoder, texts: list[str]) -> dict[str, float]:
    """The texts are the corpus. The length-only guess picks any text of the right length."""
    targets, vectors = reference_vectors(texts), model_vectors(encoder, texts)
    _, found = Index.from_vectors(targets, texts, encoder.space, kind="flat").nearest(vectors, 1)
    return {
        "texts": len(texts),
        "exact_match": ((targets[found[:, 0]] * targets).sum(1) >= SAME).mean(),
        "cosine": (vectors * targets).sum(1).mean(),
        "least_cosine": (vectors * targets).sum(1).min(),
        "chance": 1 / len(texts),
        "length_only": len({len(text.encode()) for text in texts}) / len(texts),
    }


def similarity(encoder: Encoder, path: Path) -> dict[str, float]:
    pairs = list(load_records(path, column="a"))
    texts = [text for pair in pairs for text in (pair.text, pair.fields["b"])]
    scores = [float(pair.fields["score"]) for pair in pairs]
    ours, theirs = (
        spearmanr((vectors[::2] * vectors[1::2]).sum(1), scores).statistic
        for vectors in (model_vectors(encoder, texts), reference_vectors(texts))
    )
    return {"texts": len(texts), "spearman": ours, "reference_spearman": theirs}


def rows(model: str, folder: Path) -> Iterator[dict[str, object]]:
    encoder = load_encoder(model)
    for name in DATA[model]:
        if name == HELD_OUT:
            texts = held_out_descriptions()
        else:
            texts = [record.text for record in load_records(folder / f"{name}.jsonl")]
        yield {"model": model, "data": name, **retrieval(encoder, texts)}
    if model == "fast":
        yield {"model": model, "data": "stsb", **similarity(encoder, folder / "stsb_pairs.jsonl")}


def main(folder: str, *models: str) -> None:
    for model in models:
        frame = pd.DataFrame(rows(model, Path(folder)))
        settings = {"scheme": "aes-gcm", "lookup": "scan"}
        Figures.of("models", frame, settings, 0).save(shipped_folder() / f"model-{model}.json")
        print(frame.round(4).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
