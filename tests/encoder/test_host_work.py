"""What the encoder asks of a GPU's host, counted, replayed and compiled on the CPU."""

import random
from itertools import product

import numpy as np
import pytest
import torch

from stealth_kernels import layer
from stealth_model.encoder import load_encoder
from stealth_model.encoder.network.fixed_shapes import FixedShapes
from stealth_model.encoder.network.packing import Layout
from stealth_model.errors import UsageError
from tests.encoder.test_model import TEXTS, untrained
from tests.kernels.counting import counting
from tests.kernels.pretend_graphs import pretend_graphs


@pytest.fixture(params=["full", "byte"])
def encoder(request, tiny_space, monkeypatch):
    monkeypatch.setattr(layer, "obstacle", lambda *_, **__: "a GPU runs the plain layers")
    if request.param == "full":
        return load_encoder(space=tiny_space, device="cpu")
    return untrained("byte", tiny_space)


def waits(encoder, messages, lookup):
    encoder.embed(messages, lookup)
    lexicon = getattr(encoder.backbone.reader, "lexicon", None)
    with counting(host=lexicon.host_tables() if lexicon else ()) as counts:
        encoder.embed(messages, lookup)
    return counts.waits


@pytest.mark.parametrize("lookup", ["scan", "table"])
@pytest.mark.parametrize("pad", [False, True])
def test_embedding_waits_only_for_its_vectors(encoder, sealed, monkeypatch, lookup, pad):
    monkeypatch.setattr("stealth_model.encoder.network.backbone._CHUNK_BYTES", 300)
    [wait] = waits(encoder, sealed(TEXTS, pad=pad, variants=2), lookup)
    assert wait.startswith("cpu at model.py")


@pytest.mark.parametrize(("pad", "most"), [(False, 2), (True, 1)])
def test_a_large_scan_also_waits_for_its_piece_counts(tiny_encoder, sealed, pad, most):
    assert len(waits(tiny_encoder, sealed(["disease " * 300] * 7, pad=pad), "scan")) == most


def test_padded_envelopes_replay_a_few_graphs(encoder, sealed):
    batches = [["fever"] * 2, ["lung pain"] * 3, ["asthma", "a", "of"] * 2, TEXTS, TEXTS[::-1]]
    batches = [sealed(texts, pad=True) for texts in batches]
    expected = [encoder.embed(batch).vectors for batch in batches]
    with pretend_graphs():
        graphs = encoder.use_cuda_graphs().backbone.graphs
        encoder.embed(sealed(TEXTS)), encoder.embed(sealed(TEXTS))
        assert graphs.replay.captured == 0
        for batch, vectors in zip(batches, expected, strict=True):
            np.testing.assert_allclose(encoder.embed(batch).vectors, vectors, atol=1e-5)
    assert graphs.replay.captured
    assert encoder.use(encoder.runtime).backbone.graphs is None


def test_all_padded_windows_take_one_of_twenty_shapes(tiny_encoder):
    shapes, fixed = set(), FixedShapes(tiny_encoder.backbone.transformer, window=254, markers=2)
    fixed.replay = lambda rows, *_: shapes.add(rows.shape) or rows
    for windows, size in product([1, 2, 9, 33, 300], [4, 18, 19, 66, 67, 130, 200, 256]):
        rows = torch.randn(windows * size, 1)
        assert torch.equal(fixed(rows, Layout([(windows, size)], torch.ones(windows)), None), rows)
    assert len(shapes) == 20


def test_graphs_are_refused_on_a_cpu(tiny_encoder):
    with pytest.raises(UsageError, match="need a GPU"):
        tiny_encoder.use_cuda_graphs()


def test_the_encoder_compiles_whole_for_any_shape(tiny_space, sealed):
    """`fullgraph` fails at a break, and also at the ninth shape that needs a graph of its own."""
    encoder = untrained("full", tiny_space, layers=1, reference_layers=(0,), feedforward=64)
    rng, graphs = random.Random(0), []
    batches = [TEXTS, ["a"], ["lung " * 70], ["", "a b"]]
    batches += [["pain " * rng.randint(1, 90) for _ in range(count)] for count in range(2, 12)]
    batches = [sealed(texts) for texts in batches]
    expected = [encoder.embed(batch).vectors for batch in batches]
    torch.compiler.reset()
    backend = lambda graph, _: graphs.append(graph) or graph.forward  # noqa: E731
    encoder.compile(fullgraph=True, dynamic=True, backend=backend)
    for batch, vectors in zip(batches, expected, strict=True):
        np.testing.assert_allclose(encoder.embed(batch).vectors, vectors, atol=1e-5)
    assert 1 <= len(graphs) <= 3
