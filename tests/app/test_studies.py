import json

import pytest

from pages.common import engine, recorded, training

VIEWS = {
    "home": [None],
    "encrypt": [None],
    "reconstruct": [None],
    "coverage": [None],
    "attacks": ["Adversaries", "Shred a subject"],
    "alignment": ["Diagnostics", "Clusters", "Training", "Number of keys", "Losses"],
    "benchmarks": [
        "Claims",
        "Right codes",
        "Useful tasks",
        "Domains and schemes",
        "Speed",
        "Kernels",
    ],
}
WITHOUT_CHARTS = [("home", None), ("attacks", "Shred a subject"), ("benchmarks", "Claims")]


def shares(visitor):
    return {name: int(value.rstrip("%")) for name, value in visitor.figures.items()}


@pytest.mark.parametrize(("page", "view"), [(p, v) for p, views in VIEWS.items() for v in views])
def test_each_page_works_when_opened_first(visit, page, view):
    visitor = visit(page, **{f"{page}_view": view})
    assert [tab.label for tab in visitor.app.tabs] == VIEWS[page] or view is None
    assert not visitor.texts("notice bad") + visitor.texts("empty")
    charts = visitor.app.get("vega_lite_chart")
    assert bool(charts) != ((page, view) in WITHOUT_CHARTS)
    for chart in charts:
        spec = json.loads(chart.proto.spec)
        encoding = spec.get("layer", [spec])[0]["encoding"]
        assert encoding["x"]["title"] and encoding["y"]["title"] and encoding["tooltip"]
        assert chart.proto.alt in [caption.value for caption in visitor.app.caption]


def test_missing_results_and_models_have_an_empty_state(visit, monkeypatch, tmp_path):
    for module in (engine, recorded, training):
        monkeypatch.setattr(module, "assets_dir", lambda: tmp_path)
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "speed.json").write_text('{"rows": [')
    views = [("attacks", "Adversaries"), ("alignment", "Training"), ("alignment", "Losses")]
    for page, view in [*views, ("benchmarks", "Speed"), ("benchmarks", "Kernels")]:
        assert visit(page, **{f"{page}_view": view}).texts("empty")
    assert "missing" in visit("reconstruct", model="fast").texts("notice bad")[0]


def test_an_index_that_cannot_be_opened_gets_a_plain_message(visit, monkeypatch, tmp_path):
    monkeypatch.setenv("STEALTH_APP_INDEX", str(tmp_path))
    assert str(tmp_path) in visit("reconstruct").texts("notice bad")[0]
    assert visit("encrypt").figures["Ciphertext"]


def test_coverage_moves_exact_answers_and_the_threshold_moves_the_rest(visit):
    visitor = visit("coverage")
    assert shares(visitor.set(coverage=100))["exact"] == 100
    loose = shares(visitor.set(coverage=20, threshold=0.0))
    assert [row[0] for row in visitor.rows] == ["Exact"] * 2 + ["Related"] * 2 + ["Wrong"] * 2
    strict = shares(visitor.set(threshold=0.98))
    assert loose["exact"] == strict["exact"] == 20
    assert loose["no match"] == 0 < strict["no match"]
    assert loose["wrong"] > strict["wrong"]


def test_coverage_runs_on_a_visitors_corpus(visit):
    fruit = [f"a {look} {kind}" for kind in ("pear", "plum") for look in ["red", "ripe", "big"]]
    others = ["tax return", "slow train", "loud music", "cold water", "open door", "wet dog"]
    visitor = visit("coverage", corpus_source="Upload", coverage=0, threshold=0.0)
    assert "needs 10" in visitor.upload("corpus", "c.txt", b"a\nb").texts("notice bad")[0]
    visitor.click("Remove").upload("corpus", "c.txt", "\n".join(fruit + others).encode())
    assert shares(visitor)["exact"] == 0
    for outcome, message, answer, _ in visitor.rows:
        assert {message, answer} <= {*fruit, *others}
        assert outcome == "Wrong" or {message, answer} <= {*fruit}


def test_alignment_tells_the_default_model_from_the_papers(visit):
    visitor = visit("alignment").set(aligned_scheme="aes-cbc")
    assert visitor.figures["Mean cosine"] == "1.000"
    assert float(visitor.set(aligned_model="paper").figures["Mean cosine"]) < 0.6


def test_a_defence_stops_an_attack_both_as_recorded_and_live(visit):
    visitor = visit("attacks", attack="linkage")
    assert "Attack · leaks" in visitor.figures
    assert ">Recorded<" in visitor.html
    visitor.click("Rerun live")
    assert ">Live<" in visitor.html
    assert visitor.rows
    exposed = float(visitor.figures["Attack · leaks"])
    [defended] = [v for k, v in visitor.set(defence_vault=True).figures.items() if "Attack" in k]
    assert float(defended) < exposed / 2


def test_shredding_closes_the_vaults_copy_and_not_the_plain_one(visit):
    visitor = visit("attacks", attacks_view="Shred a subject", shredded=["Subject A"])
    first, second, _ = visitor.rows
    assert first == ["Subject A", "Leaks Type 2 diabetes mellitus", "Cannot be opened"]
    assert second[1] == second[2] == "Leaks Alcohol related disorders"
