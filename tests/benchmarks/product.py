"""The whole product on the device: answers, training and search, on a random reference.

Imports are local, so that a missing package costs only the jobs that need it.
"""

import json
import os
import statistics
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from tests.benchmarks.stand_ins import random_space, random_texts
from tests.benchmarks.timing import spread, time_calls

# The lowest cosine to the CPU's float32 embedding, and the largest relative error in a loss.
LEAST_COSINE = {"float32": 0.99999, "float16": 0.999, "bfloat16": 0.99}
LOSS_TOLERANCE = {"float32": 0.01, "float16": 0.03, "bfloat16": 0.05}
ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "check"}
ONE_RANK |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}


def embeddings(setup, dtype, under=None):
    """Both lookups, with and without padding, against the CPU. Repeats let graphs be replayed."""
    from stealth_model.crypto import Key, encrypt, unlock
    from stealth_model.encoder import load_encoder

    if under:
        setup.need_gpu()
    key, space = Key.generate(), random_space(setup)
    on_cpu = load_encoder(space=space, device="cpu", dtype="float32")
    encoder = load_encoder(space=space, device=setup.device, dtype=dtype)
    if under == "CUDA graphs":
        encoder.use_cuda_graphs()
    elif under == "torch.compile":
        torch.compiler.reset()
        encoder.compile(fullgraph=True, dynamic=True)
    least, waits = 1.0, {}
    count = 64 if setup.on_gpu else 4  # a GPU finds the pieces itself only in 16 KiB or more
    for seed in range(3 if setup.on_gpu else 1):
        texts = [text for size in (3, 16, 40) for text in random_texts(setup, count, size, seed)]
        for padded in False, True:
            messages = [unlock(encrypt(text, key, pad=padded), key) for text in texts]
            expected = on_cpu.embed(messages, "table").vectors
            for lookup in ["scan"] if under else ["scan", "table"]:
                with _counting_waits(setup) as caught:
                    vectors = encoder.embed(messages, lookup).vectors
                waits[f"{lookup}, padded" if padded else lookup] = _waits(caught)
                cosine = float((vectors * expected).sum(1).min())
                assert cosine >= LEAST_COSINE[dtype], f"{lookup} has a cosine of {cosine}"
                least = min(least, cosine)
    assert under != "CUDA graphs" or encoder.backbone.graphs.replay.captured
    return {"least_cosine": round(least, 6)} | ({"waits": waits} if setup.on_gpu else {})


def answers(setup, shape, pieces, dtype, implementation):
    """Every message is in the corpus, and must be found. A rival gets its best batch size."""
    from stealth_model.crypto import Key, encrypt
    from stealth_model.encoder import load_encoder
    from stealth_model.pipeline import Reconstructor

    name, *options = implementation.split(", ")
    if "graphs" in options:
        setup.need_gpu()
    texts, index = _corpus(setup, pieces)
    texts = texts[:1] if shape == "one message" else texts
    key, placed = Key.generate(), {"device": setup.device, "dtype": dtype}
    envelopes = [encrypt(text, key, pad="padded" in options) for text in texts]
    encoder = load_encoder(space=index.space, **placed)
    if "graphs" in options:
        encoder.use_cuda_graphs()
    if name == "stealth":
        ours = Reconstructor(index, encoder, lookup="table" if "table" in options else "scan")
        runs = [lambda: list(ours.reconstruct(envelopes, key))]
    else:
        from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
        from stealth_model.evaluation.baseline import DecryptThenEmbed

        embedder = PlaintextEmbedder(index.space, **placed)
        sizes = (128, 512, 2048) if setup.on_gpu else (32,)
        rivals = [DecryptThenEmbed(embedder, frozenset(), size) for size in sizes]
        runs = [lambda r=r: r.reconstruct(envelopes, key, index, encoder.config) for r in rivals]

    assert [result.text for result in runs[0]()] == texts, "some answers are wrong"
    figures = min((time_calls(setup, run) for run in runs), key=lambda figures: figures["ms"])
    return figures | {"per_second": round(1e3 * len(texts) / figures["ms"])}


def training(setup, dtype, under_torchrun=False, **settings):
    """The loss follows that of the same run on the CPU in float32."""
    if settings.get("cuda_graphs"):
        setup.need_gpu()
    with patch.dict(os.environ, ONE_RANK if under_torchrun else {}):
        losses, _, waits = _train(setup, device=setup.device, dtype=dtype, **settings)
    expected = torch.tensor(_losses_on_the_cpu(setup))
    torch.testing.assert_close(torch.tensor(losses), expected, rtol=LOSS_TOLERANCE[dtype], atol=0)
    return {"waits": waits} if setup.on_gpu else {}


def trainer_step(setup, preset, batch_size, dtype, implementation):
    """From one step of `stealth train` to the next, with its loader and its curves."""
    if graphs := implementation.endswith("graphs"):
        setup.need_gpu()
    settings = {"preset": preset, "batch_size": batch_size, "steps": 4 if setup.tiny else 40}
    _, seconds, _ = _train(setup, device=setup.device, dtype=dtype, cuda_graphs=graphs, **settings)
    return spread(seconds)


def faiss_search(setup):
    """On every GPU, from several threads at once."""
    setup.need_gpu()
    import faiss
    import numpy as np

    from stealth_model.retrieval.search import Searcher, unit_rows

    if not faiss.get_num_gpus():
        raise ModuleNotFoundError("FAISS sees no GPU: it needs faiss-gpu in place of faiss-cpu")
    rows = unit_rows(np.random.default_rng(0).normal(size=(20_320, 256)), 256)
    corpus, queries = rows[320:], rows[:320]
    expected = Searcher(corpus).nearest(queries, 5)[1]
    for gpu in range(faiss.get_num_gpus()):
        searcher = Searcher(corpus, gpu=torch.device("cuda", gpu))
        assert searcher.backend.endswith("on the GPU"), searcher.backend
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(searcher.nearest, np.split(queries, 32), [5] * 32)
        assert np.array_equal(np.vstack([positions for _, positions in found]), expected)


def _train(setup, **settings):
    """Each step's loss, the seconds from step to step, and the usual waits in one."""
    from stealth_model.training import TrainConfig, train

    defaults = {"preset": "byte", "batch_size": 8, "steps": 4 if setup.tiny else 12, "variants": 2}
    config = TrainConfig.create(**defaults | settings, validate_every=1000, validation_size=8)
    texts = [
        text for size in range(2, 10) for text in random_texts(setup, 8 if setup.tiny else 64, size)
    ]
    marks = []

    def mark(done, total):
        if total == config.steps:
            marks.append((_waits(caught), setup.clock()))

    with TemporaryDirectory() as out, _counting_waits(setup) as caught:
        train(config, out, texts=texts, space=random_space(setup), progress=mark)
        points = map(json.loads, Path(out, "curves.jsonl").read_text().splitlines())
    steps = list(pairwise(marks[:-1]))  # the last step validates
    return (
        [point["loss"] for point in points if point["split"] == "train"],
        [after[1] - before[1] for before, after in steps],
        statistics.mode(after[0] - before[0] for before, after in steps),
    )


@cache
def _losses_on_the_cpu(setup):
    return _train(setup, device="cpu", dtype="float32")[0]


@contextmanager
def _counting_waits(setup):
    """Has torch warn at each wait for the GPU, and yields the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if setup.on_gpu:
            torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            if setup.on_gpu:
                torch.cuda.set_sync_debug_mode("default")


def _waits(caught):
    return sum("synchronizing CUDA operation" in str(warning.message) for warning in caught)


@cache
def _corpus(setup, pieces):
    from stealth_model.retrieval import Index

    count = 4 if setup.tiny else 2048 if setup.on_gpu else 128
    texts = random_texts(setup, count, pieces)
    return texts, Index.build(
        texts, space=random_space(setup), device=setup.device, dtype="float32"
    )
