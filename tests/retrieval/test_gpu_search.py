"""Search on a GPU. FAISS's CPU index stands in for its GPU one; `make gpu-check` tries the real."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from stealth_model.retrieval import backend
from stealth_model.retrieval.search import Searcher, unit_rows

pytestmark = pytest.mark.skipif(bool(backend.faiss_obstacle()), reason="needs FAISS")

VECTORS = unit_rows(np.random.default_rng(0).normal(size=(50, 16)), 16)
CUDA = torch.device("cuda")


@pytest.fixture
def faiss(monkeypatch):
    """FAISS as it is with two GPUs."""
    faiss = backend.load_faiss()
    stand_ins = {
        "get_num_gpus": Mock(return_value=2),
        "StandardGpuResources": Mock(),
        "GpuIndexFlatConfig": SimpleNamespace,
        "GpuIndexFlatIP": Mock(side_effect=lambda resources, dim, config: faiss.IndexFlatIP(dim)),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(faiss, name, stand_in, raising=False)
    yield faiss
    backend._gpu_resources.cache_clear()


def described(searcher):
    assert searcher.nearest(VECTORS, 1)[1][:, 0].tolist() == list(range(50))
    return searcher.backend.removeprefix("exact search ")


def test_each_fall_back_from_the_gpu_says_why(faiss):
    assert described(Searcher(VECTORS, gpu=CUDA)) == "by FAISS on the GPU"
    faiss.GpuIndexFlatIP.side_effect = RuntimeError
    assert (
        described(Searcher(VECTORS, gpu=CUDA)) == "on the CPU (the vectors do not fit on the GPU)"
    )
    faiss.get_num_gpus.return_value = 0
    assert described(Searcher(VECTORS, gpu=CUDA)) == "on the CPU (FAISS sees no GPU)"


def test_indexes_go_to_the_gpu_that_was_named_and_share_a_small_scratch_memory(faiss):
    for device in ("cuda", "cuda:1", "cuda:0"):
        described(Searcher(VECTORS, gpu=torch.device(device)))
    assert [call.args[2].device for call in faiss.GpuIndexFlatIP.call_args_list] == [0, 1, 0]
    faiss.StandardGpuResources.assert_called_once()
    faiss.StandardGpuResources().setTempMemory.assert_called_once_with(256 << 20)


def test_only_one_thread_at_a_time_makes_searches_or_frees_an_index(faiss):
    inside, crowds = [], []

    def work(*_):
        inside.append(1)
        time.sleep(0.001)
        crowds.append(len(inside))
        inside.pop()
        return None, None

    index = type("Index", (), {"add": work, "search": work, "__del__": work})
    faiss.GpuIndexFlatIP.side_effect = lambda *_: index()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: backend.GpuVectors(VECTORS, 0).nearest(VECTORS, 1), range(8)))
    assert crowds == [1] * 24
