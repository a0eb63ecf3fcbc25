"""Time what `scan` does before the transformer, in one thread's CPU time.

python scripts/measure_reader.py

That is reading the pieces, fetching their rows and judging legibility. Before each round, as many
bytes as the network has in int8 go through the cache, as they would between two messages.
"""

import json
import random
import statistics
import time
from collections.abc import Callable

import torch

from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.encoder import Space
from stealth_model.encoder.lexicon import Lexicon, PieceTable

WORDING = "patient reports acute pain of the left lung, with dyspnea and a fever since Monday."
NETWORK_BYTES = 11 << 20
CASES = {  # texts, bytes in each, whether they are padded, and rounds
    "one short message": (1, 50, False, 201),
    "the same, padded": (1, 50, True, 201),
    "a note of 100 words": (1, 560, False, 101),
    "the same note, padded": (1, 560, True, 101),
    "256 short messages": (256, 50, False, 11),
    "256 paragraphs": (256, 240, False, 5),
    "one message of 64 KiB": (1, 1 << 16, False, 5),
}


def measure(space: Space, count: int, size: int, pad: bool, rounds: int) -> dict[str, float]:
    rng, key, network = random.Random(0), Key.generate(), torch.ones(NETWORK_BYTES // 4)
    texts = [" ".join(rng.choices(WORDING.split(), k=size))[:size] for _ in range(count)]
    variants = [unlock(encrypt(text, key, pad=pad), key).variants[0] for text in texts]
    sealed = [v.ciphertext for v in variants], [v.keystream for v in variants], [pad] * count
    lexicon = Lexicon.from_tokenizer(space.reference.tokenizer_file)
    table = PieceTable(space.reference.weights["pieces"])

    def run() -> int:
        pieces = lexicon.read(*sealed, "scan")
        space.legibility.unknown_shares(pieces, "scan")
        return len(table(pieces.ids, "scan"))

    def milliseconds(work: Callable[[], object]) -> float:
        network.sum()
        started = time.thread_time()
        work()
        return 1e3 * (time.thread_time() - started)

    figures = {"pieces_each": round(run() / count, 1)}
    for dtype in "float32", "int8":
        table.use_int8(dtype == "int8")
        median = statistics.median(milliseconds(run) for _ in range(rounds))
        figures[f"{dtype}_ms_each"] = round(median / count, 3)
    return figures


if __name__ == "__main__":
    torch.set_num_threads(1)
    default = Space.default()
    print(json.dumps({name: measure(default, *case) for name, case in CASES.items()}, indent=2))
