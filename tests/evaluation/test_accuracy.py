import pandas as pd
import pytest

from stealth_model.data import Record
from stealth_model.errors import StealthError
from stealth_model.evaluation import Sample, measure_accuracy
from stealth_model.evaluation.studies import accuracy
from stealth_model.retrieval import Index


def test_equally_sure_answers_are_taken_together():
    answers = pd.DataFrame(
        {"right": [1, 1, 1, 0, 0.0], "confidence": [0.99, 0.95, 0.9, 0.9, 0.2], "score": 0}
    )
    figures = accuracy._figures(answers, min_confidence=0.9, precision=0.95)
    assert (figures["accuracy"], figures["share_at_precision"]) == (0.6, 0.4)
    assert (figures["confident_share"], figures["confident_precision"]) == (0.8, 0.75)


def test_codes_count_by_category_with_and_without_known_texts(tiny_space, tmp_path):
    codes = {"acute kidney failure": "N17.9", "chronic lung disease": "J44.9"}
    rows = [Record(code, text, {"code": code}) for text, code in codes.items()]
    Index.build(rows, out=tmp_path / "index", group_by="code", space=tiny_space)
    (tmp_path / "terms.csv").write_text("text,label\nFever,R50.9\n")
    sample = Sample.of([*codes, "fever"], ["N17.0|N19", "J44", "R50.9"])
    terms = tmp_path / "terms.csv"
    table = measure_accuracy([sample], index=tmp_path / "index", train=terms, known=terms)
    found = table.set_index(["texts", "model"]).accuracy
    assert found["all"].to_dict() == pytest.approx(
        {"full": 2 / 3, "decrypt-then-embed": 2 / 3, "3-gram TF-IDF": 1}
    )
    assert set(found["new"]) == {1}


def test_texts_without_labels_are_refused():
    with pytest.raises(StealthError, match="has no labels"):
        measure_accuracy([Sample.of(["fever"])])
