import html
import json
import re

import pyarrow as pa
import pytest

from pages.alignment_parts import training
from pages.attacks_parts.attack_runs import _cases
from pages.common import engine, recorded
from stealth_model.attacks import ATTACKS
from stealth_model.encoder import load_encoder
from stealth_model.retrieval import Index
from tests.app import commands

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
    for code in map(html.unescape, re.findall("<code>(.*?)</code>", visitor.html)):
        if code.startswith(commands.STARTS) and page in ("alignment", "benchmarks"):
            commands.check(code)
    settings = ("slider", "selectbox", "radio", "toggle", "checkbox", "button_group", "text_area")
    assert all(widget.key for kind in settings for widget in visitor.app.get(kind))  # or it is lost
    charts = visitor.app.get("vega_lite_chart")
    assert bool(charts) != ((page, view) in WITHOUT_CHARTS)
    for chart in charts:
        spec = json.loads(chart.proto.spec)
        encoding = spec.get("layer", [spec])[0]["encoding"]
        assert encoding["x"]["title"] and "title" in encoding["y"] and encoding["tooltip"]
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
    for outcome, message, answer, _ in visitor.rows[3:]:  # after the preview
        assert {message, answer} <= {*fruit, *others}
        assert outcome == "Wrong" or {message, answer} <= {*fruit}


def test_alignment_tells_the_default_model_from_the_papers(visit):
    visitor = visit("alignment").set(aligned_scheme="aes-cbc")
    assert visitor.figures["Mean cosine"] == "1.000"
    assert float(visitor.set(aligned_model="paper").figures["Mean cosine"]) < 0.6


def test_alignment_has_clinical(visit, clinical_index, monkeypatch):
    index = Index.load(clinical_index)
    trained = visit("alignment", alignment_view="Training")
    assert "88.7% of the texts found the right ICD category" in trained.app.caption[1].value
    monkeypatch.setattr(engine.ready(), "models", engine.ICD_MODELS)
    monkeypatch.setattr(engine, "index", {"clinical": index}.get)
    monkeypatch.setattr(
        engine, "encoder", lambda model, exact: load_encoder(model, space=index.space)
    )
    visitor = visit("alignment", aligned_model="clinical")
    assert visitor.figures["Mean cosine"] == "1.000"
    assert "tuned on such texts" in visitor.html and "No training run" not in visitor.html


def test_the_gap_in_the_caption_is_that_of_the_lines_drawn(visit):
    chart = visit("alignment", aligned_model="paper").app.get("vega_lite_chart")[0].proto
    drawn = pa.ipc.open_stream(chart.datasets[0].data.data).read_pandas()
    lines = drawn.pivot(index="dimension", columns="side", values="value")
    assert f"{(lines.encrypted - lines.plaintext).abs().mean():.3f} apart" in chart.alt


def score(visitor):
    [(verdict, value)] = [pair for pair in visitor.figures.items() if "Attack" in pair[0]]
    return verdict.removeprefix("Attack · "), value


def test_a_live_run_and_the_defence_both_keep_the_chosen_case(visit):
    visitor = visit("attacks", attack="linkage").set(case_linkage="50% of the corpus")
    assert score(visitor) == ("leaks", "0.45") and ">Recorded<" in visitor.html
    exposed = float(score(visitor.click("Rerun live"))[1])
    assert 0.3 < exposed < 0.7 and visitor.rows
    assert float(score(visitor.set(defence_vault=True))[1]) < exposed / 2
    assert ">Live<" in visitor.html and "sealed, 50% of the corpus" in visitor.html


def test_the_defence_switch_shows_the_same_recorded_case(visit):
    visitor = visit("attacks", attack="chosen-plaintext")
    assert score(visitor) == ("leaks", "1.00")
    assert score(visitor.set(**{"defence_per-message keys": True})) == ("no gain", "0.07")
    assert "Scored on 60 targets, from a sample of 2,000" in visitor.set(attack="pages").html
    visitor.set(attack="length")
    assert "padded bytes, among 2,000" in visitor.html
    visitor.set(case_length="bytes and pieces, among 100")
    assert score(visitor) == ("leaks", "0.04") and "still leaks" in visitor.html
    for attack in ATTACKS.values():
        cases = (c for run in recorded.load_all("attacks") for c in _cases(attack, run, 0).values())
        assert all(bool(case.defended) == bool(attack.defence) for case in cases), attack.name


def test_each_metric_has_a_row_and_the_leak_of_byte_shows(visit):
    visitor = visit("attacks", attack="membership")
    assert len(visitor.app.selectbox[0].options) == 4
    assert (visitor.app.selectbox[0].value, score(visitor)) == ("byte: AUC", ("leaks", "0.60"))
    assert [button.label for button in visitor.app.button if button.disabled] == ["Rerun live"]
    assert len(visitor.set(attack="ciphertext-only").app.selectbox[0].options) == 3


def test_claims_has_the_security_claims_with_each_change_and_pass_mark(visit):
    rows = visit("benchmarks").rows
    security = [row for row in rows if "stealth attack" in row[0] or "$DATA attacks" in row[0]]
    assert ["Does not replicate" in row[0] for row in security] == [0, 1, 0, 1, 0]
    for claim, _, mark, *_ in rows:
        assert ("The change: " in claim) == ("with a stated change" in claim)
        assert mark.startswith("at ") or "Not tried" in claim


def test_kernels_has_every_machine_and_no_win_without_a_rival(visit, monkeypatch, tmp_path):
    monkeypatch.setattr(recorded, "assets_dir", lambda: tmp_path)
    (tmp_path / "results").mkdir()
    case = {"kernel": "sie", "shape": "256 wide", "dtype": "float32", "pass": "forward"}
    times = [(1, "stealth", 1), (1, "eager", 2), (2, "stealth", 3), (2, "eager", 2)]
    times += [(3, "stealth", 1), (3, "stealth, graphs", 2), (3, "eager", None)]
    rows = [case | dict(zip(("size", "implementation", "ms"), t, strict=True)) for t in times]
    for name, kind in (("kernels", "cpu"), ("kernels-a", "cuda"), ("kernels-b", "cuda")):
        content = {"device": name, "device_type": kind, "rows": rows}
        content |= {} if name == "kernels-b" else {"checks": []}
        (tmp_path / "results" / f"{name}.json").write_text(json.dumps(content))
    visitor = visit("benchmarks", benchmarks_view="Kernels")
    assert visitor.app.get_by_key("kernel_machine").options == ["kernels-a", "kernels-b", "kernels"]
    assert "0.67 to 2.00 times the speed of PyTorch" in visitor.app.caption[0].value
    assert [row[-1] for row in visitor.rows] == ["2.00x", "0.67x"]
    assert "3 texts" not in str(visitor.app.get("vega_lite_chart")[0].proto)
    assert not visitor.texts("notice warn")
    assert "earlier versions" in visitor.set(kernel_machine="kernels-b").texts("notice warn")[0]
    assert "CPU paths" in visitor.set(kernel_machine="kernels").texts("notice warn")[0]


def test_speed_opens_on_the_default_job_and_names_the_processors_feature(
    visit, monkeypatch, tmp_path
):
    (results := tmp_path / "results").mkdir()
    (results / "speed.json").write_text(json.dumps(recorded.load("speed").content))
    monkeypatch.setattr(recorded, "assets_dir", lambda: tmp_path)
    visitor = visit("benchmarks", benchmarks_view="Speed")
    assert "needs a processor with AVX2" in visitor.app.caption[0].value
    job = {"part": "default job", "job": "notes", "data": "a", "dtype": "int8", "index_rows": 9}
    rows = [
        job | {"model": "onnx", "lookup": None, "ms": 50},
        job | {"model": "clinical", "lookup": "scan", "ms": 200},
        job | {"model": "clinical", "lookup": "scan", "ms": 30, "job": "one"},
    ]
    hardware = {"processor": "Zen", "threads": 1, "vnni": False}
    (results / "speed-default.json").write_text(json.dumps({"hardware": hardware, "rows": rows}))
    assert visitor.run().rows[:2] == [
        ["Visit notes", "200", "50", "0.25x"],
        ["One short diagnosis", "30", "", ""],
    ]
    assert "Zen without AVX-512 VNNI" in visitor.html


def test_shredding_leaks_what_the_subjects_wrote_in_any_corpus(visit, monkeypatch, tmp_path):
    texts = ["Where is my parcel?", "Can I pay by card?"]
    Index.build(texts, out=tmp_path / "faq")
    monkeypatch.setenv("STEALTH_APP_INDEX", str(tmp_path / "faq"))
    rows = visit("attacks", attacks_view="Shred a subject").rows
    assert [row[1:3] for row in rows] == [[text, f"Leaks {text}"] for text in texts]


def test_shredding_closes_the_vaults_copy_and_not_the_plain_one(visit):
    visitor = visit("attacks", attacks_view="Shred a subject", shredded=["Subject A"])
    first, second, _ = visitor.rows
    assert first[2:] == ["Leaks Type 2 diabetes mellitus", "Cannot be opened"]
    assert second[2] == second[3] == "Leaks Alcohol related disorders"
