import itertools
import json
import re
from dataclasses import replace

import pytest

from stealth_model.cli.commands import evaluate
from stealth_model.data import Record
from stealth_model.encoder import PRESETS, Space, save_encoder
from stealth_model.evaluation import Figures, running
from stealth_model.evaluation.paper import replication
from stealth_model.evaluation.paper.claims import CLAIMS, FAILS, NOT_TRIED, WITH_CHANGE
from stealth_model.retrieval import Index

WORDS = ["acute", "chronic", "left", "right", "heart", "lung", "kidney", "liver", "fever", "pain"]
ROWS = [(" ".join(three), three[0]) for three in itertools.combinations(WORDS, 3)]


@pytest.fixture
def notes(stealth, tmp_path, tiny_encoder):
    """`notes.csv` and the model `tiny`, in the current folder."""
    (tmp_path / "notes.csv").write_text("text,label\n" + "".join(f"{t},{c}\n" for t, c in ROWS))
    save_encoder(tiny_encoder, tmp_path / "tiny")
    return tmp_path / "notes.csv"


def test_json_has_settings_and_neither_paths_nor_texts(stealth, notes, tmp_path):
    line = "evaluate coverage --metric bleu --limit 40 --seed 3 --json --out out --data"
    done = stealth(line, notes, "--model", tmp_path / "tiny")
    printed = json.loads(done.out)
    assert (printed["seed"], printed["settings"]["limit"], printed["settings"]["seeds"]) == (
        3,
        40,
        5,
    )
    assert "torch" in printed["versions"] and "processor" in printed["hardware"]
    assert {row["model"] for row in printed["rows"]} == {"tiny", "decrypt-then-embed", "chance"}
    half = [
        r["exact_match"] for r in printed["rows"] if (r["model"], r["coverage"]) == ("tiny", 0.5)
    ]
    assert half == [0.5]
    assert str(tmp_path) not in done.out and not any(word in done.out for word in WORDS)
    assert (tmp_path / "out" / "coverage.json").read_text() == done.out


def test_a_table_of_several_files_and_nothing_written(stealth, notes, tmp_path):
    lines = [f"{a};{b};{n},5" for n, ((a, _), (b, _)) in enumerate(itertools.pairwise(ROWS[:9]))]
    (tmp_path / "pairs.csv").write_text("\n".join(["A;B;Score", *lines]))
    before = set(tmp_path.rglob("*"))
    done = stealth("evaluate downstream --model tiny --limit 40 --data pairs.csv notes.csv")
    header, *rows = (line.split() for line in done.out.splitlines())
    assert header[:3] == ["data", "task", "model"]
    assert [row[:2] for row in rows] == [["pairs", "similarity"]] * 3 + [["notes", "probe"]] * 3
    assert set(tmp_path.rglob("*")) == before


def test_a_registered_data_set_from_ones_own_parquet(stealth, notes):
    import pandas as pd

    pd.DataFrame({"TEXT": [text for text, _ in ROWS[:9]]}).to_parquet("mine.parquet")
    done = stealth("evaluate alignment --model tiny --json --data mimic-iii=mine.parquet")
    assert {(r["data"], r["texts"]) for r in json.loads(done.out)["rows"]} == {("mimic-iii", 9)}


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("nonsense", 2, "Choose from accuracy, findings, visits, benchmark"),
        ("alignment --precision 0.9", 2, "--precision does not apply"),
        ("speed --held-out", 2, "--held-out does not apply"),
        ("coverage --scheme xor --scheme rc4", 2, "takes one --scheme"),
        ("benchmark --scheme rot13", 2, "no scheme"),
        ("coverage --coverage 50", 2, "from 0 to 1"),
        ("thresholds --precision 95", 2, "from 0 to 1"),
        ("thresholds --threshold nan", 2, "from -1 to 1"),
        ("benchmark --queries 0", 2, "1 or more"),
        ("alignment --variants 0", 2, "--variants"),
        ("alignment --seed -1", 2, "--seed"),
        ("alignment --threshold 0.5", 2, "--threshold does not apply"),
        ("coverage --plots", 2, "--plots does not apply"),
        ("thresholds --coverage 0.1 --coverage 0.2", 2, "takes one --coverage"),
        ("thresholds --index-label code", 2, "--index-label names a column"),
        ("clustering --seeds 1", 2, "Give --clusters and --seeds"),
        ("keys --size huge", 2, "tiny, small, base"),
        ("keys --steps 0", 2, "steps"),
        ("alignment --data notes.csv", 2, "same name"),
        ("clustering --clusters 100", 1, "needs 200"),
        ("downstream --label-column ward", 1, "Choose from label"),
        ("alignment --data absent.csv", 1, "absent.csv"),
    ],
)
def test_bad_settings(stealth, notes, line, status, words):
    done = stealth(f"evaluate {line} --model tiny --data notes.csv")
    assert (done.status, done.out) == (status, "")
    assert words in done.error


def test_default_models_of_another_space_than_the_index_are_left_out(stealth, notes, tiny_space):
    records = [Record(str(n), text, {"label": label}) for n, (text, label) in enumerate(ROWS)]
    Index.build(records, space=tiny_space, out="index", device="cpu")
    line = "evaluate downstream --data notes.csv --index index --limit 20 --json"
    printed = json.loads(stealth(line).out)
    assert printed["settings"]["models"] == ["full"]
    assert [row["model"] for row in printed["rows"]] == ["full", "decrypt-then-embed", "chance"]
    assert "another embedding space" in stealth(f"{line} --model fast").error


def test_the_default_space_keeps_every_preset():
    assert all(running._belongs_to(Space.default(), preset) for preset in PRESETS)


def test_the_help_names_every_study():
    assert re.findall(r"\w+", evaluate._STUDIES.replace(" or ", " ")) == list(running.STUDIES)


def test_replicate_trains_judges_and_resumes(stealth, notes, tmp_path, tiny_space, monkeypatch):
    smoke = replication.SCALES["smoke"]
    small = replace(
        smoke,
        data=["notes.csv"],
        clinical="notes.csv",
        training=smoke.training | {"steps": 2, "batch_size": 4},
        studies={"coverage": smoke.studies["coverage"], "alignment": smoke.studies["alignment"]},
    )
    monkeypatch.setitem(replication.SCALES, "smoke", small)
    monkeypatch.setattr(Space, "default", lambda: tiny_space)

    first = stealth("replicate --out run --json")
    assert first.err.startswith("Scale smoke: expect about")
    judged = Figures.load("run/claims.json").rows.set_index("claim")
    for study, verdict, command in [
        ("alignment", WITH_CHANGE, "stealth replicate --out run --json"),
        ("coverage", FAILS, "stealth replicate --out run --json"),
        ("losses", NOT_TRIED, "stealth evaluate losses"),
    ]:
        own = judged.loc[[claim.claim for claim in CLAIMS[study]]]
        assert (set(own["verdict"]), set(own["command"])) == ({verdict}, {command})
    assert {"paper", "byte"} < set(Figures.load("run/coverage.json").rows["model"])

    monkeypatch.setattr(replication, "train", None)
    (tmp_path / "run" / "coverage.json").unlink()
    assert stealth("replicate --out run --json").out == first.out


def test_the_paper_scale_says_what_it_needs(stealth, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "A100" in stealth("replicate --scale paper --dry-run").err
    refusal = "needs a GPU. Use --scale smoke, or insist with --device cpu."
    assert refusal in stealth("replicate --scale paper").error
    assert not [*tmp_path.iterdir()]
