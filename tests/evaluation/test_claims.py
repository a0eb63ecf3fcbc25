import inspect

import pandas as pd
import pytest

from stealth_model.crypto import SCHEMES
from stealth_model.evaluation import Figures, judge_claims, paper_table, running
from stealth_model.evaluation.paper import replication
from stealth_model.evaluation.paper.claims import FAILS, NOISE, NOT_TRIED, REPLICATES, WITH_CHANGE
from stealth_model.evaluation.studies.catalogue import SCORED, SETUP, STUDIES
from stealth_model.locations import bundle_dir
from stealth_model.training import TrainConfig
from stealth_model.training.rivals import RIVALS


@pytest.mark.parametrize(
    ("cosines", "model", "verdict"),
    [
        ({"paper": 0.99, "full": 1.0}, "paper", REPLICATES),
        ({"paper": 0.3, "full": 1.0}, "full", WITH_CHANGE),
        ({"fast": 1.0}, "fast", WITH_CHANGE),
        ({"paper": 0.3, "byte": 0.6, "decrypt-then-embed": 1.0}, "byte", FAILS),
    ],
)
def test_verdicts_follow_the_figures(tmp_path, cosines, model, verdict):
    rows = pd.DataFrame({"model": cosines.keys(), "cosine": cosines.values()})
    Figures.of("benchmark", rows, {}, 0).save(tmp_path / "benchmark.json")
    judged = judge_claims(tmp_path).set_index("claim")
    found = judged.loc["Cosine to the plaintext's embedding"]
    assert (found["model"], found["ours"], found["verdict"]) == (model, cosines[model], verdict)
    assert set(judged.drop(found.name)["verdict"]) == {NOT_TRIED}


@pytest.mark.parametrize(
    ("sie", "texts", "verdict"),
    [(0.19, 300, NOISE), (0.11, 300, NOISE), (0.19, 30_000, WITH_CHANGE), (0.11, 30_000, FAILS)],
)
def test_a_lead_counts_only_beyond_its_noise(tmp_path, sie, texts, verdict):
    rows = pd.DataFrame({"kind": ["sie", "rival"], "bleu_4": [sie, 0.15], "texts": texts})
    Figures.of("losses", rows, {}, 0).save(tmp_path / "losses.json")
    assert judge_claims(tmp_path).set_index("claim").verdict.filter(like="SIE").item() == verdict


def test_the_manual_gives_the_shipped_verdicts():
    lines = (bundle_dir() / "docs" / "paper" / "replication.md").read_text().splitlines()
    cells = {line.split(" | ")[0]: line.strip("| ").split(" | ") for line in lines}
    for claim in judge_claims().itertuples():
        row = cells[f"| {claim.claim}"]
        assert row[-1] == claim.verdict, claim.claim
        if claim.verdict != NOT_TRIED:
            assert float(row[-3].split()[0]) == pytest.approx(claim.ours, abs=6e-4), claim.claim


def test_the_shipped_studies_are_whole():
    shipped = {name: Figures.shipped(name).rows for name in replication.SCALES["paper"].studies}
    for rows in shipped.values():
        assert {"decrypt-then-embed", "chance"} < set(rows["model"])
    schemes = shipped["benchmark"].groupby(["data", "model"])["scheme"].agg(list)
    assert schemes.tolist() == [list(SCHEMES)] * 9 * 6
    assert set(RIVALS) < set(paper_table(17)["loss"]) < set(shipped["losses"]["loss"])
    assert set(shipped["keys"]["variants"].dropna()) == set(range(1, 11))


@pytest.mark.parametrize("scale", replication.SCALES.values(), ids=replication.SCALES)
def test_every_scale_has_valid_settings(scale):
    assert TrainConfig.create(preset="paper", **scale.training).schemes
    assert set(scale.studies) == set(STUDIES) - {"speed", "accuracy", "findings", "visits"}
    for name, options in scale.studies.items():
        running._settings(name, {k: v for k, v in options.items() if k != "limit"})


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_has_the_same_defaults_by_name_as_its_function_has(name):
    parameters = inspect.signature(STUDIES[name].measure).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    supplied = {"progress", "scorer", "limit", "device", "dtype", *SETUP, *SCORED}
    listed = {k: v for k, v in STUDIES[name].options.items() if k in defaults or k not in supplied}
    assert listed == {k: v for k, v in defaults.items() if k in listed or k not in supplied}
