"""Each study's manipulation must change its figures."""

import numpy as np
import pandas as pd
import pytest

from stealth_model.crypto import SCHEMES, BadEnvelope, Key, ciphers, encrypt
from stealth_model.data import Record
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation import (
    Bench,
    Pairs,
    Sample,
    TextScorer,
    measure_alignment,
    measure_benchmark,
    measure_clustering,
    measure_coverage,
    measure_downstream,
    measure_thresholds,
)
from stealth_model.evaluation.baseline import DecryptThenEmbed
from stealth_model.evaluation.harness import BASELINE, CHANCE
from stealth_model.evaluation.metrics.geometry import cosines
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index

BLEU = TextScorer(["bleu"])
EXACT, BLIND = ["full", BASELINE], ["paper", CHANCE]


def by_model(table, column):
    return table.groupby("model")[column].mean()


@pytest.fixture(scope="module")
def index(labelled, sample, tiny_space):
    """Other texts than the sample's, and none at all about the liver."""
    kept = [
        (t, label) for t, label in labelled.items() if t not in sample.texts and label != "liver"
    ]
    records = [Record(str(n), text, {"label": label}) for n, (text, label) in enumerate(kept)]
    return Index.build(records, space=tiny_space, device="cpu", show_texts=True)


def test_benchmark_under_every_scheme(sample, bench):
    table = measure_benchmark([sample], bench, queries=8, scorer=BLEU)
    assert table.groupby("model")["scheme"].agg(list).tolist() == [list(SCHEMES)] * 4
    exact = table[table["model"].isin(EXACT)]
    assert exact[["exact_match", "cosine", "bleu_4", "cosine_low", "scheme_p"]].min().min() > 0.9999
    assert by_model(table, "exact_match")[BLIND].max() < 0.2
    paper = table[table["model"] == "paper"]
    assert paper["cosine"].nunique() == len(SCHEMES)
    assert (paper["cosine_low"] < paper["cosine"]).all()
    assert paper["scheme_p"].between(0, 1, inclusive="neither").all()
    timed = table.groupby("model")["model_ms"].count()
    assert (timed["paper"], timed["full"], timed[CHANCE]) == (len(SCHEMES), 1, 0)


def test_a_faulty_scheme_is_not_hidden_by_reuse(sample, tiny_encoder, monkeypatch):
    checked = ciphers.checked_keystream

    def faulty(scheme, *rest):
        keystream = checked(scheme, *rest)
        keystream[0] ^= scheme.name == "aes-cbc"
        return keystream

    monkeypatch.setattr(ciphers, "checked_keystream", faulty)
    bench, schemes = Bench({"full": tiny_encoder}), ["aes-gcm", "aes-cbc", "rc4"]
    table = measure_benchmark([sample], bench, schemes=schemes, queries=8, scorer=BLEU)
    full = table[table["model"] == "full"]
    assert (full["cosine"] > 0.9999).tolist() == [True, False, True]
    assert full["scheme_p"].max() < 0.01


def test_coverage_bounds_exact_match(sample, bench):
    table = measure_coverage([sample], bench, scorer=BLEU)
    full = table[table["model"] == "full"]
    assert full["coverage"].tolist() == [1, 0.5, 0.2, 0.1, 0.05, 0]
    assert full["exact_match"].tolist() == pytest.approx(full["coverage"].tolist())
    assert full["bleu_4"].diff().max() < 0
    assert (table["exact_match"] <= table["coverage"] + 1e-9).all()
    uncovered = by_model(table[table["coverage"] == 0], "label_agreement")
    assert uncovered[EXACT].min() > 0.8 > 0.5 > uncovered[BLIND].max()


def test_a_higher_threshold_trades_answers_for_precision(sample, bench):
    table = measure_thresholds([sample], bench, coverage=0.5, thresholds=[0, 0.99999])
    rows = table[table["model"] == "full"]
    assert rows["no_match_rate"].tolist()[:2] == [0, 0.5]
    assert rows["false_match_rate"].tolist()[:2] == [0.5, 0]
    assert rows["requested_precision"].count() == 1
    hopeless = table[table["model"] == "paper"].iloc[-1]
    assert np.isnan(hopeless["threshold"]) and hopeless["answered"] == 0


def test_reconstruct_reaches_the_precision_with_the_chosen_threshold(sample, bench, index):
    table = measure_thresholds([sample], bench, index=index, thresholds=[0], precision=0.9)
    everything, chosen = table[table["model"] == "full"].to_dict("records")
    assert everything["precision"] < 0.9

    key, reconstructor = (
        Key.generate(),
        Reconstructor(index, bench.encoders["full"], lookup="table"),
    )
    envelopes = [encrypt(text, key) for text in sample.texts]
    results = reconstructor.reconstruct(envelopes, key, threshold=chosen["threshold"])
    right = [
        result.candidates[0].fields["label"] == label
        for result, label in zip(results, sample.labels, strict=True)
        if result.status == "match"
    ]
    assert len(right) == chosen["answered"]
    assert np.mean(right) == pytest.approx(chosen["precision"]) and np.mean(right) >= 0.9


def test_the_baseline_answers_and_refuses_as_the_full_model_does(tiny_encoder, index):
    key, baseline = Key.generate(), DecryptThenEmbed(PlaintextEmbedder(index.space))
    bad = [encrypt(" ", key), encrypt("fever", Key.generate()), BadEnvelope("9", "Cut short.")]
    for envelopes in (bad, [*bad, encrypt(index[3].text, key), *bad]):
        ours = Reconstructor(index, tiny_encoder, lookup="table").reconstruct(envelopes, key)
        theirs = baseline.reconstruct(envelopes, key, index, tiny_encoder.config)
        assert [(r.id, r.status, r.text, r.error) for r in theirs] == [
            (r.id, r.status, r.text, r.error) for r in ours
        ]
    assert theirs[3].status == "match"


def test_clustering(sample, bench):
    table = measure_clustering([sample], bench, clusters=9, seeds=2).set_index("model")
    assert table.loc[EXACT, "ari_same_seed"].tolist() == [1, 1]
    assert table.loc["full", "ari"] == pytest.approx(table.loc["full", "seed_ari"])
    assert 0.3 < table.loc["full", "seed_ari"] < 1
    assert table.loc[BLIND, "ari"].abs().max() < 0.1
    assert table.loc[EXACT, "alignment_error"].max() < 1e-3
    assert table.loc[BLIND, "alignment_error"].min() > 1


def test_alignment(sample, bench):
    table = measure_alignment([sample], bench, plots=True).set_index("model")
    assert table.loc[EXACT, "dimension_pearson"].min() > 0.9999
    assert table.loc[BLIND, "dimension_pearson"].abs().max() < 0.2
    assert table.loc["full", "gromov_wasserstein"] < 1e-6 < table.loc["paper", "gromov_wasserstein"]
    assert table["within_half_separation"][["full", "paper"]].tolist() == [1, 0]
    assert table.loc["full", "histogram"]["share"][-1] == 1
    points = pd.DataFrame(table.loc["full", "pca"]).pivot(index="position", columns="space")["x"]
    np.testing.assert_allclose(points["encrypted"], points["plaintext"], atol=1e-4)


def test_downstream_tasks(sample, bench, index):
    firsts, seconds = sample.texts[:40], sample.texts[40:]
    alike = cosines(bench.reference(firsts), bench.reference(seconds))
    pairs = Pairs("pairs", list(zip(firsts, seconds, alike**3, strict=True)))
    table = pd.concat(
        [
            measure_downstream([pairs, sample], bench),
            measure_downstream([sample], bench, index=index),
        ]
    )
    assert ((table["score_low"] <= table["score"]) & (table["score"] <= table["score_high"])).all()
    scores = table.pivot(index="model", columns="task", values="score")
    assert scores.loc[EXACT, "similarity"].min() > 0.999
    assert scores.loc[EXACT, "probe"].min() > 0.8
    codable = np.mean([label != "liver" for label in sample.labels])
    assert scores.loc[EXACT, "coding"].between(0.6, codable).all()
    assert scores.loc[BLIND].max().max() < 0.45


def test_the_probe_never_trains_on_what_it_is_tested_on(sample, bench):
    with pytest.raises(StealthError, match="fewer than two labels"):
        measure_downstream([sample], bench, train=sample)


def test_a_repeat_resumes_and_a_change_does_not(sample, untrained, tmp_path, monkeypatch):
    calls, embed = [], untrained.embed
    monkeypatch.setattr(untrained, "embed", lambda *a: calls.append(1) or embed(*a))

    def run(schemes, seed=0):
        calls.clear()
        bench = Bench({"paper": untrained}, seed=seed, work=tmp_path)
        table = measure_benchmark([sample], bench, schemes=schemes, queries=4, scorer=BLEU)
        return table[["model", "cosine"]], len(calls)

    assert run(["xor"])[1] == 1
    first, passes = run(["xor", "rc4"])
    assert passes == 1
    assert run(["xor"], seed=1)[1] == 1
    for piece in tmp_path.iterdir():
        assert piece.stat().st_mode & 0o077 == 0
        piece.write_bytes(piece.read_bytes()[:20])
    again, passes = run(["xor", "rc4"])
    assert passes == 2
    pd.testing.assert_frame_equal(again, first)


def test_samples_are_distinct_and_do_not_depend_on_the_order_of_rows(labelled):
    texts = list(labelled)
    drawn = Sample.of([*texts, *map(str.upper, texts), "x" * 70_000], limit=20)
    assert (len(set(drawn.texts)), drawn.too_long, drawn.labels) == (20, 1, None)
    assert drawn.texts == Sample.of(texts[::-1], limit=50).texts[:20]
    assert drawn.texts != Sample.of(texts, limit=20, seed=1).texts


def test_too_few_or_too_many_texts(bench):
    with pytest.raises(StealthError, match="has 1 distinct texts"):
        measure_alignment([Sample.of(["fever", "Fever", "\u200b"])], bench)
    with pytest.raises(UsageError, match="Lower `limit`"):
        measure_alignment([Sample("many", ["a"] * 10_001)], bench)
