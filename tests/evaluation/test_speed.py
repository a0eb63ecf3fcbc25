"""What the speed study reports and how it treats its baselines. No timing is asserted."""

import gc
import json
import os
import signal
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from stealth_model.encoder import load_encoder
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.studies import speed, speed_coding, speed_runtimes
from stealth_model.evaluation.studies.speed_peers import tune_batch_size
from stealth_model.retrieval import Index

TEXTS = ["acute asthma", "heart failure with fever", "\u200b", "left lung injury, " * 30, "cut off"]


@pytest.fixture(scope="module")
def coding(tiny_space, tmp_path_factory):
    """An index of three labelled rows, and three messages of which one has the wrong label."""
    folder = tmp_path_factory.mktemp("coding")
    for name, labels in ("corpus", "abc"), ("asked", "abb"):
        rows = zip(["acute asthma", "heart failure", "fever"], labels, strict=True)
        lines = [json.dumps({"text": text, "label": label}) for text, label in rows]
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    Index.build(
        folder / "corpus.jsonl",
        out=folder / "index",
        space=tiny_space,
        label_column="label",
        show_texts=True,
    )
    return {"coding": folder / "asked.jsonl", "index": folder / "index"}


@pytest.fixture(scope="module")
def table(tiny_encoder, coding):
    pytest.importorskip("sentence_transformers")
    steps = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(speed_runtimes, "_LONG_BYTES", 600)
        table = speed.measure_speed(
            {"notes": TEXTS},
            models=[
                tiny_encoder,
                load_encoder(space=tiny_encoder.space, device="cpu", dtype="int8"),
            ],
            limit=4,
            repeats=2,
            device="cpu",
            progress=lambda *s: steps.append(s),
            **coding,
        )
    shares = [done / total for done, total in steps]
    assert shares == sorted(set(shares)) and shares[-1] == 1
    return table


def test_the_default_job_comes_first_even_without_its_peer(table):
    assert [*zip(table.part[:2], table.job[:2], table.lookup[:2], strict=True)] == [
        ("default job", "batch", "scan"),
        ("default job", "one", "scan"),
    ]
    assert table.vs_peer.isna().all()


def test_every_contender_gives_the_same_answers(table):
    rows = table[table.part == "texts"]
    peers = ["torch", *(["onnx"] if find_spec("onnxruntime") else [])]
    peers += ["openvino"] if find_spec("openvino") else []
    exact = rows[rows.dtype == "float32"]
    assert exact.model.tolist() == [*(f"decrypt-then-embed ({p})" for p in peers), "full", "full"]
    assert rows.lookup.tolist()[-4:] == ["scan", "table"] * 2
    assert set(zip(rows.data, rows.texts, rows.exact_match, strict=True)) == {("notes", 3, 1.0)}
    assert exact.least_score.min() >= 0.9999
    assert (rows[["read_ms", "network_ms", "search_ms"]] > 0).all(axis=None)  # each stage was seen


def test_ratios_are_against_the_fastest_of_each_kind(table):
    rows = table[table.part == "texts"]
    peers = rows[rows.lookup.isna()]
    for ratio, figure, best in [
        ("vs_torch", "texts_per_second", peers.texts_per_second.iloc[0]),
        ("vs_fastest", "texts_per_second", peers.texts_per_second.max()),
        ("vs_float32", "texts_per_second", peers[peers.dtype == "float32"].texts_per_second.max()),
        ("latency_vs_fastest", "latency_ms", peers.latency_ms.min()),
    ]:
        assert [*rows[ratio]] == pytest.approx([*rows[figure] / best], rel=0.1, abs=0.01), ratio
    long = table[table.part == "long message"]
    assert long.dtype.tolist() == ["float32", "float32", "int8"]
    expected = long.latency_ms / long.latency_ms.iloc[0]
    assert [*long.latency_vs_torch] == pytest.approx([*expected], rel=0.1, abs=0.01)


def test_int8_is_held_against_float32(table):
    exact, rounded = table[table.part == "coding"].itertuples()
    assert (exact.accuracy, rounded.accuracy_loss) == pytest.approx((2 / 3, 0))
    assert 0.99 < rounded.mean_cosine < 1
    assert (rounded.matches_lost, rounded.index_rows) == (0, 3)
    assert rounded.search_ms > 0


def test_a_lost_match_would_be_counted(coding, monkeypatch):
    def spoilt(*args, **options):
        encoder = load_encoder(*args, **options)
        encoder.projection.bias.data += 1
        return encoder

    monkeypatch.setattr(speed_coding, "load_encoder", spoilt)
    _, rounded = speed_coding.Coding(*coding.values(), "cpu").rows(["int8"])
    assert rounded["matches_lost"] == 3


def test_no_runtime_reports_to_its_maker(table):
    assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1" or "onnxruntime" not in sys.modules
    assert not [name for name in sys.modules if name.startswith("openvino") and "telemetry" in name]


def test_signals_still_arrive_once_the_runtimes_are_freed(table):
    gc.collect()
    caught = []
    before = signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, before)
    assert caught == [signal.SIGTERM]


@pytest.mark.parametrize("best", [8, 64, 256])
def test_the_baseline_gets_its_best_batch_size(best):
    baseline = SimpleNamespace(batch_size=1)
    tune_batch_size(baseline, lambda: abs(baseline.batch_size - best), 5, 1000)
    assert baseline.batch_size == best


def test_nothing_to_time_is_refused(tiny_encoder, coding):
    pytest.importorskip("sentence_transformers")
    with pytest.raises(UsageError, match="nothing to time"):
        speed.measure_speed({"notes": TEXTS}, repeats=0)
    with pytest.raises(UsageError, match="default or runtimes"):
        speed.measure_speed({"notes": TEXTS}, only=["notes"])
    with pytest.raises(UsageError, match="`notes` belongs to the part default"):
        speed.measure_speed({"notes": TEXTS}, notes="notes.txt", only=["runtimes"])
    with pytest.raises(StealthError, match="blank has no text"):
        speed.measure_speed({"blank": [" "]}, models=[tiny_encoder], index=coding["index"])
    with pytest.raises(StealthError, match="blank has no text"):
        speed.measure_speed({"blank": [" "]}, models=[tiny_encoder], only=["runtimes"])
    with pytest.raises(StealthError, match="The peer is"):
        speed.measure_speed({"notes": TEXTS}, index=coding["index"], only=["default"])
