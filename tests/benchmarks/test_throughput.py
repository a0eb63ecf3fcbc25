"""Envelopes a second, from ciphertext to answer, against the paper's 1,000 on a GPU."""

import random
import time

import pytest
import torch

pytest.importorskip("Crypto", reason="only what the kernels need is installed")

from stealth_model.crypto import Key, encrypt
from stealth_model.encoder import load_encoder
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index

CLAIMED_PER_SECOND = 1000
WORDS = """acute chronic left right upper lower heart lung kidney liver bone skin fever pain failure
disease infection injury fracture with without after before and of the patient reports denies"""
ON_GPU = torch.cuda.is_available()


@pytest.mark.parametrize("lookup", ["scan", "table"])
@pytest.mark.parametrize("pieces", [16, 128])
@pytest.mark.parametrize("model", ["full", "fast"])
def test_throughput(benchmark, capsys, model, pieces, lookup):
    """Each of `WORDS` is one piece. A CPU gets fewer envelopes, and no verdict."""
    rng, key = random.Random(0), Key.generate()
    count = 4096 if ON_GPU else 2048 // pieces
    texts = [" ".join(rng.choices(WORDS.split(), k=pieces)) for _ in range(count)]
    envelopes = [encrypt(text, key) for text in texts]
    encoder = load_encoder(model)
    reconstructor = Reconstructor(Index.build(texts, space=encoder.space), encoder, lookup=lookup)
    seconds = []

    def reconstruct():
        started = time.perf_counter()
        results = list(reconstructor.reconstruct(envelopes, key))
        seconds.append(time.perf_counter() - started)
        return results

    benchmark.group = f"throughput, {pieces} pieces, {encoder.runtime}"
    results = benchmark.pedantic(reconstruct, rounds=3, warmup_rounds=1)
    assert all(result.status != "error" for result in results)
    if model == "full":
        assert min(result.score for result in results) >= 0.999

    rate = benchmark.extra_info["per_second"] = round(count / min(seconds))
    verdict = "met" if rate >= CLAIMED_PER_SECOND else "MISSED"
    claim = f"the paper's 1,000 {verdict}" if ON_GPU else "not measured on a GPU"
    with capsys.disabled():
        print(f" {model}, {lookup}, {pieces} pieces, {encoder.runtime}: {rate} a second, {claim}")
