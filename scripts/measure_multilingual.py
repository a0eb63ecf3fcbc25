"""Compare `scan` with sentence-transformers on a multilingual encoder, in one thread's CPU time.

python scripts/measure_multilingual.py DATA/eval/multilingual.jsonl

Both sides go from envelopes to embeddings, in float32. Peak memory is as Linux reports it.
"""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder import Lookup, Space, load_encoder
from stealth_model.encoder.baseline import PlaintextEmbedder
from stealth_model.pipeline.embedding import BATCH_ENVELOPES

REFERENCE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH_SIZES = (16, 32, 64, 128)
ROUNDS = 3


def cpu_seconds(run: Callable[[], object]) -> float:
    started = time.process_time()
    run()
    return time.process_time() - started


def measure(texts: list[str]) -> dict[str, object]:
    space = Space.fit(REFERENCE, texts[:100])
    encoder, key = load_encoder(space=space, device="cpu"), Key.generate()
    envelopes = [encrypt(text, key, pad=False) for text in texts]

    def read(lookup: Lookup, count: int = len(texts)) -> np.ndarray:
        messages = [unlock(envelope, key) for envelope in envelopes[:count]]
        starts = range(0, count, BATCH_ENVELOPES)
        batches = [messages[start : start + BATCH_ENVELOPES] for start in starts]
        return np.concatenate([encoder.embed(batch, lookup).vectors for batch in batches])

    vectors = read("scan")
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # before the other side loads
    embedder = PlaintextEmbedder(space, device="cpu")

    def decrypt_then_embed(batch_size: int, count: int = len(texts)) -> np.ndarray:
        return embedder.embed([decrypt(one, key) for one in envelopes[:count]], batch_size)

    cosines = (vectors * decrypt_then_embed(BATCH_SIZES[0])).sum(1)
    best = min(BATCH_SIZES, key=lambda size: cpu_seconds(partial(decrypt_then_embed, size)))
    contenders = {
        "sentence-transformers": partial(decrypt_then_embed, best),
        "scan": partial(read, "scan"),
        "table": partial(read, "table"),
    }
    rounds = [[cpu_seconds(run) for run in contenders.values()] for _ in range(ROUNDS)]
    rates = dict(zip(contenders, len(texts) / np.median(rounds, 0), strict=True))
    return {
        "texts_per_cpu_second": {name: round(rate, 1) for name, rate in rates.items()},
        "scan_vs_sentence_transformers": round(rates["scan"] / rates["sentence-transformers"], 2),
        "first_text_alone_ms": {
            name: round(1e3 * statistics.median(cpu_seconds(partial(run, 1)) for _ in range(9)))
            for name, run in contenders.items()
        },
        "sentence_transformers_batch_size": best,
        "scan_peak_gb": round(peak_kib * 1024 / 1e9, 2),
        "least_cosine": round(float(cosines.min()), 6),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="JSON Lines with a `text` in each")
    lines = parser.parse_args().data.read_bytes().splitlines()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    print(json.dumps(measure([json.loads(line)["text"] for line in lines]), indent=2))
