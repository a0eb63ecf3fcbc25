import sys
from types import SimpleNamespace

import numpy as np
import pytest

from stealth_model.errors import StealthError
from stealth_model.retrieval import Index, search, structures
from stealth_model.retrieval.backend import faiss_obstacle
from stealth_model.retrieval.search import Searcher

needs_faiss = pytest.mark.skipif(bool(faiss_obstacle()), reason=faiss_obstacle() or "")
APPROXIMATE = ["hnsw", "hnsw-pq", "ivf-pq"]


def clustered(rows, dim=32, seed=0):
    centres = np.random.default_rng(0).normal(size=(20, dim))
    random = np.random.default_rng(seed)
    vectors = centres[random.integers(20, size=rows)] + 0.5 * random.normal(size=(rows, dim))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def indexed(vectors, space, kind):
    return Index.from_vectors(vectors, map(str, range(len(vectors))), space, kind=kind)


@pytest.mark.parametrize("rows", [1, 31, 700, 2500])
@pytest.mark.parametrize("queries", [1, 300])
def test_flat_search_equals_a_full_sort(monkeypatch, rows, queries):
    monkeypatch.setattr(search, "_ROWS_AT_ONCE", 1000)
    vectors, asked = clustered(rows), clustered(queries, seed=1)
    table = asked.astype(float) @ vectors.T
    scores, positions = Searcher(vectors).nearest(asked, 7)
    np.testing.assert_allclose(scores, -np.sort(-table)[:, :7], atol=1e-6)
    np.testing.assert_allclose(scores, np.take_along_axis(table, positions, 1), atol=1e-6)


def test_a_score_does_not_depend_on_the_batch():
    searcher, asked = Searcher(clustered(900)), clustered(40, seed=1)
    alone = [searcher.nearest(query[None], 3)[0][0] for query in asked]
    assert np.array_equal(alone, searcher.nearest(asked, 3)[0])


@needs_faiss
@pytest.mark.parametrize("kind", APPROXIMATE)
def test_approximate_kinds_give_exact_scores_after_saving(tiny_space, tmp_path, capfd, kind):
    vectors, asked = clustered(1500), clustered(200, seed=1)
    indexed(vectors, tiny_space, kind).save(tmp_path / "индекс 索引")
    index = Index.load(tmp_path / "индекс 索引", device="cpu")
    assert index.backend == f"{kind} search on the CPU"
    scores, positions = index.nearest(asked, 5)
    table = asked @ vectors.T
    assert (positions[:, 0] == table.argmax(1)).mean() >= 0.99
    np.testing.assert_allclose(scores, np.take_along_axis(table, positions, 1), atol=1e-6)
    assert sorted(index.nearest(asked[:1], 5000)[1][0]) == list(range(1500))
    assert capfd.readouterr() == ("", "")


@needs_faiss
@pytest.mark.parametrize("kind", APPROXIMATE)
def test_a_structure_follows_additions_and_removals(tiny_space, tmp_path, kind):
    vectors = clustered(400)
    index = indexed(vectors, tiny_space, kind)
    index.save(tmp_path, adding=["kidney failure"])
    [[hit]] = index.search(tiny_space.embed(["kidney failure"]), 1)
    assert (index.kind, hit.record.text) == (kind, "kidney failure")

    index.remove(["0", "7"], column="text")
    index.save(tmp_path)
    found = [hits[0].record.text for hits in index.search(vectors[:10], 1)]
    assert [text == str(row) for row, text in enumerate(found)] == [
        row not in (0, 7) for row in range(10)
    ]


@needs_faiss
def test_only_an_option_makes_an_index_approximate():
    assert structures.choose_kind("auto", 10**8) == "flat"
    assert structures.choose_kind("hnsw-pq", 255) == "flat"


@needs_faiss
@pytest.mark.parametrize(("lack", "fix"), [("package", "faiss-cpu"), ("macOS", "STEALTH_FAISS")])
def test_without_faiss_any_index_is_searched_exactly(tiny_space, tmp_path, monkeypatch, lack, fix):
    vectors = clustered(300)
    indexed(vectors, tiny_space, "ivf-pq").save(tmp_path)
    if lack == "package":
        monkeypatch.setitem(sys.modules, "faiss", None)
    else:
        monkeypatch.setattr(
            "stealth_model.retrieval.backend.sys", SimpleNamespace(platform="darwin")
        )
    index = Index.load(tmp_path)
    assert index.nearest(vectors[5:6], 1)[1].item() == 5
    assert "NumPy" in index.backend and fix in index.backend
    with pytest.raises(StealthError, match=fix):
        Index.build(["fever"], space=tiny_space, kind="hnsw")
