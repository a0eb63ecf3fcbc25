import numpy as np
import pytest

from stealth_model.data import Record
from stealth_model.errors import StealthError, UsageError
from stealth_model.retrieval import Index

TEXTS = ["acute kidney failure", "chronic lung disease", "fracture of left arm", "heart pain"]


@pytest.fixture
def index(tiny_space):
    return Index.build(TEXTS, space=tiny_space)


def best_texts(index, texts):
    return [hits[0].record.text for hits in index.search(index.space.embed(texts), 1)]


def test_each_text_finds_itself(index):
    found = index.search(index.space.embed(TEXTS), 2)
    assert [hits[0].record.id for hits in found] == ["1", "2", "3", "4"]
    assert [hits[0].score for hits in found] == pytest.approx([1] * 4, abs=1e-5)
    assert all(first.score > second.score for first, second in found)


def test_k_above_the_size_returns_all_there_are(index):
    [hits] = index.search(index.vectors([0]), 10**9)
    assert sorted(hit.position for hit in hits) == [0, 1, 2, 3]


def test_nan_and_zero_queries_get_no_hits(index):
    queries = index.vectors([0, 1, 2])
    queries[0], queries[1] = np.nan, 0
    assert [len(hits) for hits in index.search(queries, 2)] == [0, 0, 2]
    assert index.nearest(queries, 1)[1].tolist() == [[-1], [-1], [2]]
    assert index.search(queries[:0], 2) == []


def test_the_first_of_equal_rows_wins(tiny_space):
    vectors = np.ones((6, tiny_space.dim))
    index = Index.from_vectors(vectors, list("abcdef"), tiny_space)
    assert index.nearest(vectors[:1], 3)[1].tolist() == [[0, 1, 2]]


def test_aliases_do_not_crowd_the_candidates(tiny_space):
    vectors = np.zeros((52, tiny_space.dim))
    vectors[:, 0], vectors[:, 1] = 1, np.arange(52) / 100
    codes = ["A"] * 50 + ["B", ""]
    records = [Record(str(n), f"text {n}", {"code": code}) for n, code in enumerate(codes)]
    index = Index.from_vectors(vectors, records, tiny_space, group_by="code")
    [hits] = index.search(vectors[7:8], 5)
    assert [hit.position for hit in hits] == [7, 50, 51]


def test_texts_without_pieces_are_left_out_and_counted(tiny_space):
    index = Index.build(["fever", "\u200b", " ", "pain"], space=tiny_space)
    assert [(record.id, record.text) for record in index] == [("1", "fever"), ("4", "pain")]
    assert index.skipped == 2


@pytest.mark.parametrize("corpus", [[], ["", "\u200b"]])
@pytest.mark.parametrize("on_disk", [False, True])
def test_an_empty_corpus_is_refused(tiny_space, tmp_path, corpus, on_disk):
    with pytest.raises(StealthError, match="no text to index"):
        Index.build(corpus, space=tiny_space, out=tmp_path / "index" if on_disk else None)
    assert not list(tmp_path.glob("index/[!.]*"))


def test_a_copy_changes_without_its_original(index):
    visitor = index.copy()
    [added] = visitor.add(["liver injury"])
    assert visitor.remove("heart pain", column="text") == 1
    assert best_texts(visitor, ["liver injury"]) == ["liver injury"]
    assert best_texts(visitor, ["heart pain"]) != ["heart pain"]
    assert [record.text for record in index] == TEXTS
    assert visitor.fingerprint != index.fingerprint

    assert visitor.remove(added) == 1
    [hits] = visitor.search(index.space.embed(["liver injury"]), 10)
    assert sorted(hit.record.text for hit in hits) == TEXTS[:3]


def test_a_taken_id_is_refused_or_replaced_and_no_row_is_doubled(index):
    rows = [Record("2", TEXTS[1]), Record("x", "fever")]
    assert index.add(rows) == ["x"]
    assert index.add(rows) == index.add(["fever"]) == []
    changed = [Record("y", "liver injury"), Record("x", "asthma")]
    with pytest.raises(StealthError, match="another row with the id 'x'"):
        index.add(changed)
    assert [row.text for row in index] == [*TEXTS, "fever"]
    assert index.add(changed, replace=True) == ["y", "x"]
    assert list(index)[4:] == changed


def test_the_last_row_cannot_be_removed(index):
    with pytest.raises(StealthError, match="empty"):
        index.remove(TEXTS, column="text")
    assert len(index) == 4


def test_bad_arguments_name_the_fix(index, tiny_space):
    with pytest.raises(StealthError, match="rows of 32 numbers"):
        index.search(np.ones((1, 7)), 1)
    with pytest.raises(UsageError, match="at least 1"):
        index.search(index.vectors(), 0)
    with pytest.raises(StealthError, match="Choose from: id, text"):
        index.remove("x", column="code")
    with pytest.raises(StealthError, match="no column 'code'"):
        Index.build(TEXTS, space=tiny_space, group_by="code")
    with pytest.raises(UsageError, match="ivf-pq"):
        Index.build(TEXTS, space=tiny_space, kind="lsh")
    with pytest.raises(StealthError, match="4 vectors for 1 records"):
        Index.from_vectors(index.vectors(), ["one"], tiny_space)
    with pytest.raises(UsageError, match="not float"):
        Index.build(["fever", float("nan")], space=tiny_space)
