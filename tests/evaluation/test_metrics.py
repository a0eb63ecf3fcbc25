import math

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

from stealth_model.errors import UsageError
from stealth_model.evaluation import TextScorer
from stealth_model.evaluation.metrics import geometry, matching, wordnet
from stealth_model.evaluation.metrics.labels import agreement, are_icd_codes, icd_categories
from stealth_model.evaluation.metrics.text import words
from stealth_model.evaluation.metrics.uncertainty import (
    bootstrap_interval,
    difference_p,
    least_proportion,
)

TRUTH, ANSWER = "the cat sat on the mat", "the cat sat on a mat"


def score(metric, truth, answer):
    return TextScorer([metric]).score([truth], [answer]).iloc[0].tolist()


def on_circle(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1).astype("f")


def test_bleu_is_the_geometric_mean_of_the_precisions():
    precisions = [5 / 6, 3 / 5, 2 / 4, 1 / 3]
    expected = [math.prod(precisions[:n]) ** (1 / n) for n in (1, 2, 3, 4)]
    assert score("bleu", TRUTH, ANSWER) == pytest.approx(expected)


def test_bleu_penalises_a_short_answer_and_not_a_short_text():
    assert score("bleu", TRUTH, "the cat sat") == pytest.approx([math.exp(1 - 6 / 3)] * 4)
    assert score("bleu", "Cholera", "cholera") == pytest.approx([1] * 4)
    assert score("bleu", "a b c d", "d c b a") == pytest.approx([1, 0, 0, 0])


def test_rouge():
    assert score("rouge", TRUTH, ANSWER) == pytest.approx([5 / 6, 3 / 5, 5 / 6])
    assert score("rouge", "a b c d", "c d a") == pytest.approx([6 / 7, 2 / 5, 4 / 7])


@pytest.mark.parametrize("text", ["你好世界", "привет большой мир", "नमस्ते दुनिया", "สวัสดี"])
def test_identical_texts_score_1_in_any_script(text):
    assert score("rouge", text, text) + score("bleu", text, text) == pytest.approx([1] * 7)


def test_words():
    assert words("Don't 你好, नमस्ते") == ["don", "'", "t", "你", "好", ",", "नमस्ते"]


def test_meteor_counts_stems_and_synonyms():
    if wordnet.load_wordnet() is None:
        pytest.skip(wordnet.WORDNET_FIX)
    assert score("meteor", "red cars stop", "red auto stops") == pytest.approx([1 - 0.5 / 3**3])
    recall, fragments = 2 / 4, 2 / 2
    expected = recall / (0.9 + 0.1 * recall) * (1 - 0.5 * fragments**3)
    assert score("meteor", "red cars stop here", "red stop") == pytest.approx([expected])


def test_meteor_without_wordnet_is_missing_and_says_why(monkeypatch):
    monkeypatch.setattr(wordnet, "load_wordnet", lambda: None)
    scorer = TextScorer(["bleu", "meteor"])
    table = scorer.score([TRUTH, TRUTH], [TRUTH, ""])
    assert table["meteor"].isna().all()
    assert table["bleu_4"].tolist() == pytest.approx([1, 0])
    assert "wordnet-base" in scorer.unavailable["meteor"]


def test_bertscore_is_greedy_matching_whatever_shares_the_batch(tiny_reference):
    from transformers import AutoModel, AutoTokenizer

    truth, answer = "acute kidney failure", "chronic lung disease of the heart"
    model, tokenizer = (auto.from_pretrained(tiny_reference) for auto in (AutoModel, AutoTokenizer))
    with torch.no_grad():
        truths, answers = (
            F.normalize(model(**tokenizer(text, return_tensors="pt"))[0][0])
            for text in (truth, answer)
        )
    cosines = answers @ truths.T
    precision, recall = cosines.amax(1)[1:-1].mean().item(), cosines.amax(0)[1:-1].mean().item()

    scorer = TextScorer(["bertscore"], bertscore_model=str(tiny_reference), device="cpu")
    table = scorer.score([truth, "fever " * 99, truth, truth], [answer, "pain", truth, " "])
    f1 = 2 * precision * recall / (precision + recall)
    assert table.iloc[0].tolist() == pytest.approx([precision, recall, f1], abs=1e-5)
    assert table["bertscore_f1"][2:].tolist() == pytest.approx([1, 0], abs=1e-5)


def test_unknown_metric():
    with pytest.raises(UsageError, match="bleu, rouge"):
        TextScorer(["blue"])


def test_bootstrap_interval_is_near_the_normal_one():
    assert bootstrap_interval([0, 1] * 200) == pytest.approx((0.451, 0.549), abs=0.006)
    assert bootstrap_interval([1, 1, math.nan]) == (1, 1)
    assert np.isnan(bootstrap_interval([1])).all()


def test_wilson_interval():
    assert least_proportion(20, 20) == pytest.approx(20 / (20 + 1.959964**2))


def test_friedman():
    always_ordered = np.arange(3.0)[:, None] + np.zeros(5)
    assert difference_p(always_ordered) == pytest.approx(math.exp(-10 / 2))  # chi-squared is 10
    assert difference_p(1 + 1e-7 * always_ordered) == 1
    assert math.isnan(difference_p(always_ordered[:1]))


def test_labels():
    assert are_icd_codes(["E11.9|E10", "a00"]) and not are_icd_codes(["yes", "no"])
    found = agreement(
        icd_categories(["E11.9|E10", "A00", ""]), icd_categories(["E10.1", "A01", "B"])
    )
    np.testing.assert_array_equal(found, [1, 0, np.nan])


def test_ranks_and_answers():
    corpus, queries = on_circle(0, 30, 60, 90), on_circle(0, 70)
    found = matching.retrieve(queries @ corpus.T, labels=["a", "b", "b", "c"])
    assert found["answer"].tolist() == [0, 2]
    assert found["score"].tolist() == pytest.approx([1, math.cos(math.radians(10))])
    assert found["exact_match"].tolist() == found["recall_at_1"].tolist() == [1, 0]
    assert found["mrr"].tolist() == pytest.approx([1, 1 / 3])
    assert found["recall_at_5"].tolist() == found["label_agreement"].tolist() == [1, 1]


def test_a_collapsed_model_gets_no_credit_for_ties():
    assert matching.own_ranks(np.ones((3, 3))).tolist() == [1, 2, 3]


def test_threshold_rates():
    answers = pd.DataFrame(
        {
            "score": [0.99, 0.95, 0.92, 0.5],
            "exact_match": [1, 0, 0, 0],
            "label_agreement": [1, 1, 0, 0],
        }
    )
    row, nothing = matching.threshold_curve(answers, [0.92, 1.0]).to_dict("records")
    assert (row["answered"], row["no_match_rate"]) == (3, 0.25)
    assert [row["false_match_rate"], row["wrong_label_rate"]] == pytest.approx([2 / 3, 1 / 3])
    assert nothing["no_match_rate"] == 1 and math.isnan(nothing["precision"])


def test_threshold_for_precision_never_splits_a_tie():
    scores, right = [0.9] * 10 + [0.8, 0.8] + [0.7] * 8, [1] * 11 + [0] * 9
    answers = pd.DataFrame({"score": scores, "exact_match": right, "label_agreement": math.nan})
    chosen = [matching.threshold_for_precision(answers, wanted) for wanted in (1, 0.9, 0.5)]
    assert chosen == [0.9, 0.8, 0.7]
    assert matching.threshold_for_precision(answers[5:], 1) is None


def test_a_rotation_keeps_distances_and_loses_coordinates():
    targets, turned = on_circle(0, 60, 180), on_circle(90, 150, 270)
    scores = geometry.alignment_scores(turned, targets)
    assert [scores["cosine"], scores["distortion"]] == pytest.approx([0, 1], abs=1e-6)
    assert [scores["distance_pearson"], scores["pca_variance"]] == pytest.approx([1, 1])
    assert scores["separation"] == pytest.approx(0.5 + 0.02 * (1.5 - 0.5))
    assert geometry.alignment_error(turned, targets) == pytest.approx(0, abs=1e-6)


def test_collapse():
    targets, collapsed = on_circle(0, 90), on_circle(45, 45)
    assert geometry.alignment_error(collapsed, targets) == pytest.approx(math.sqrt(2))
    assert geometry.gromov_wasserstein(collapsed, targets) == pytest.approx(2 / 4, abs=1e-6)
    assert geometry.dimension_values(collapsed, targets)["pearson"].tolist() == [0, 0]
    assert geometry.cosine_histogram(collapsed, targets, 4)["share"].tolist() == [0, 0, 0, 1]


def test_gromov_wasserstein_ignores_the_pairing():
    targets = on_circle(0, 20, 90, 200)
    assert geometry.gromov_wasserstein(targets[::-1].copy(), targets) == pytest.approx(0, abs=1e-6)
