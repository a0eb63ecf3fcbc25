"""The app's own calculations, apart from any page."""

import threading

import numpy as np
import pytest
from typer.testing import CliRunner

from pages.common import live
from pages.common.jobs import Job
from pages.common.staged_index import StagedIndex, first_stage_file
from pages.encrypt_parts.byte_statistics import (
    entropy,
    random_entropy,
    repeated_blocks,
    telling_rows,
)
from stealth_model.cli.main import app
from stealth_model.coding.corpora import Icd10
from stealth_model.data import Record, load_records
from stealth_model.encoder import Space
from stealth_model.errors import StealthError
from stealth_model.retrieval import Index, builtin


def test_byte_statistics():
    assert [entropy(data) for data in (b"", b"aaaa", b"aabb", bytes(range(256)))] == [0, 0, 1, 8]
    assert 3.8 < random_entropy(16) <= 4 < 7.9 < random_entropy(8192) < 8
    assert repeated_blocks(b"ab" b"cd" b"ab" b"ef" b"cd" b"a", 2) == [1, 2, 1, None, 2]  # fmt: skip
    assert telling_rows([None, None, 1, 1, 1, 2, None, 2], 1, 8, 4) == [2, 3, 5, 7]


def test_a_staged_index_answers_from_the_categories_and_is_built_once(
    tiny_space, tmp_path, monkeypatch
):
    rows = [Record(t, t, {"code": t}) for t in ("fever", "asthma", "acute fever", "left lung")]
    sizes = {"icd10-categories": 2, "icd10": 4}
    monkeypatch.setattr(Icd10, "records", lambda corpus: iter(rows[: sizes[corpus.name]]))
    monkeypatch.setenv("STEALTH_CACHE", str(tmp_path))
    reports = []

    def report(*counts):
        reports.append(counts)

    staged = StagedIndex("icd10", report, space=tiny_space)
    assert (len(staged.index), staged.whole, reports[-1][0]) == (2, False, 2)
    staged.finish(report)
    assert (len(staged.index), staged.whole, reports[-1]) == (4, True, (4, 4))

    reports.clear()
    again = StagedIndex("icd10", report, space=tiny_space)
    again.finish(report)
    assert (len(again.index), reports) == (4, [])


@pytest.mark.parametrize("model", ["clinical", "full"])
def test_the_shipped_categories_are_what_indexing_gives(model, tmp_path, monkeypatch):
    space = Space.of_model(model) or Space.default()
    assert first_stage_file(space).exists(), "run scripts/models/clinical/categories.py"
    monkeypatch.setattr(builtin, "cache_dir", lambda: tmp_path)
    shipped = StagedIndex("icd10", pytest.fail, space=space).index  # nothing is left to embed
    rows, some = list(load_records("icd10-categories")), range(0, len(shipped), 40)
    assert list(shipped) == rows
    assert (shipped.settings.builtin, shipped.settings.group_by) == ("icd10-categories", "code")
    fresh = Index.build([rows[place] for place in some], space=space, dtype="float32")
    np.testing.assert_allclose(shipped.vectors(some), fresh.vectors(range(len(some))), atol=5e-4)


@pytest.mark.parametrize(
    ("column", "outcomes"), [("code", ["related", "wrong"]), (None, ["wrong", "related"])]
)
def test_outcomes_by_label_and_by_shared_words(column, outcomes):
    rows = {"flu": "J11", "left arm": "S42", "grippe": "J11.1", "left leg": "S82", "gout": "M10"}
    records = [Record(text, text, {"code": code}) for text, code in rows.items()]
    targets = np.array([[1, 0, 0], [0, 1, 0], [0.8, 0, 0.6], [0, 0.6, 0.8], [0, 0, 1]], "float32")
    answers = live.answers_by_coverage(
        live.EmbeddedRows(records, targets[:2], targets), [0, 1], column
    )
    assert answers.answer.tolist() == ["grippe", "left leg", "flu", "left arm"]
    assert answers.outcome.tolist() == [*outcomes, "exact", "exact"]
    shares = live.outcome_shares(live.at_threshold(answers, 0.8))
    assert (shares[outcomes[0]][0], shares["no match"][0], shares.exact[1]) == (0.5, 0.5, 1)


def test_clusters_agree_only_if_the_embeddings_do():
    noise = np.random.default_rng(0).normal(size=(60, 8))
    targets = np.repeat(10 * np.eye(8)[:3], 20, axis=0) + noise
    assert live.cluster_map(targets, targets, 3)[1:] == (1, 1)
    assert abs(live.cluster_map(noise, targets, 3)[1]) < 0.1
    _, agreement, ceiling = live.cluster_map(noise, noise, 6)
    assert agreement == ceiling < 0.9


def test_shares_sum_to_a_hundred():
    assert live.whole_percents([1 / 3, 1 / 3, 1 / 3, 0]) == [34, 33, 33, 0]
    for counts in np.random.default_rng(0).multinomial(300, [0.4, 0.3, 0.2, 0.1], 200):
        percents = live.whole_percents(counts / 300)
        assert sum(percents) == 100 and np.abs(percents - counts / 3).max() < 1


def test_a_job_stops_once_nothing_holds_it():
    dropped, ended, reached = threading.Event(), threading.Event(), []

    def work(report):
        try:
            dropped.wait()
            report("halfway", 0.5)
            reached.append("the end")
        finally:
            ended.set()

    Job("work", work)
    dropped.set()
    assert ended.wait(60) and not reached
    held = Job("work", work)
    assert (held.result(), held.label, reached) == (None, "halfway", ["the end"])


def test_demo_refuses_an_index_that_is_not_there(tmp_path):
    with pytest.raises(StealthError, match="neither a folder"):
        CliRunner().invoke(app, ["demo", "--index", str(tmp_path / "no")], catch_exceptions=False)


def test_demo_refuses_a_code_set_that_is_none(tmp_path):
    with pytest.raises(StealthError, match="no tabular list"):
        CliRunner().invoke(app, ["demo", "--code-set", str(tmp_path)], catch_exceptions=False)
