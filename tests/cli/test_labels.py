"""From a file of labels to answers with a confidence, by the commands alone."""

import json

import pytest

from tests.training.test_labels import labelled, write


@pytest.fixture
def files(stealth, tmp_path):
    write(tmp_path / "known.csv", labelled(700, 0, noise=0.25), ("text", "label"))
    write(tmp_path / "new.csv", labelled(200, 1, noise=0.4), ("text", "label"))
    assert stealth("keygen --out key").status == 0
    assert stealth("encrypt new.csv --key key --out new.enc").status == 0
    return tmp_path


def test_train_index_reconstruct_and_evaluate(stealth, files, tiny_reference):
    line = "train --data known.csv --label-column label --steps 60 --learning-rate 3e-3 --out mine"
    trained = stealth(line, "--dtype", "float32", "--reference", tiny_reference)
    assert trained.status == 0 and "before" in trained.err and "after" in trained.err
    assert not trained.out and "stealth index known.csv --label-column label" in trained.err
    assert stealth("index known.csv --group-by label --model mine --out index").status == 0
    line = "reconstruct new.enc --key key --index index --model mine --codes-only label"
    done = stealth(line, "--min-confidence", 0.8)
    truths = [organ for _, organ in labelled(200, 1, noise=0.4)]
    given = [(row["label"], truth) for row, truth in zip(done.rows, truths, strict=True)]
    right = [label == truth for label, truth in given if label]
    assert len(right) > 90 and sum(right) > 0.9 * len(right)
    assert all(row["confidence"] < 0.8 for row in done.rows if row["status"] == "review")
    assert " review" in done.err

    line = "evaluate accuracy --data new.csv --index index --json --out alone"
    assert {row["model"] for row in json.loads(stealth(line).out)["rows"]} == {"mine"}
    line = "index known.csv --label-column label --show-texts --model mine --out index --replace"
    assert stealth(line).status == 0
    line = "evaluate accuracy --data new.csv --index index --known new.csv --json --out out"
    rows = json.loads(stealth(line, "--min-confidence", 0.8).out)["rows"]
    assert {row["count"] for row in rows if row["texts"] == "new"} == {0}
    rows = {row["model"]: row for row in rows if row["texts"] == "all"}
    assert [*rows] == ["mine", "decrypt-then-embed", "3-gram TF-IDF"]
    assert rows["mine"]["accuracy"] > rows["decrypt-then-embed"]["accuracy"] + 0.1
    assert rows["mine"]["confident_precision"] == pytest.approx(sum(right) / len(right), abs=1e-5)
    assert rows["mine"]["curve"][-1] == pytest.approx(rows["mine"]["accuracy"], abs=1e-5)
    assert rows["decrypt-then-embed"]["confident_share"] is None
    assert "Share answered" in (files / "out/accuracy.svg").read_text()


def test_any_index_can_be_calibrated(stealth, files, tiny_reference):
    assert (
        stealth("index known.csv --show-texts --out index --reference", tiny_reference).status == 0
    )
    line = "reconstruct new.enc --key key --index index"
    assert {row["confidence"] for row in stealth(line).rows} == {None}
    assert "--min-confidence" in stealth(line, "--min-confidence", 0.5).error
    assert "--out" in stealth("calibrate new.csv --index icd10").error
    assert "now gives a confidence" in stealth("calibrate new.csv --index index").err
    assert all(0 < row["confidence"] < 1 for row in stealth(line).rows)

    assert "--show-texts" in stealth("index new.csv --add --out index").error
    added = stealth("index new.csv --add --show-texts --out index")
    assert "the calibration is dropped" in added.err and "whole rows" in added.err
    assert {row["confidence"] for row in stealth(line).rows} == {None}
