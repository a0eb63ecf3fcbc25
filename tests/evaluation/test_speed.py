"""What the speed study reports and how it treats its baselines. No timing is asserted."""

from types import SimpleNamespace

import pytest
import torch

from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.baseline import DecryptThenEmbed
from stealth_model.evaluation.studies import speed
from stealth_model.evaluation.studies.onnx_baseline import onnx_is_comparable

TEXTS = ["acute asthma", "heart failure with fever", "\u200b", "left lung injury, " * 30, "cut off"]


def test_every_contender_gives_the_same_answers(tiny_encoder):
    pytest.importorskip("sentence_transformers")
    steps = []
    table = speed.measure_speed(
        {"notes": TEXTS},
        models=[tiny_encoder],
        limit=4,
        repeats=2,
        progress=lambda *s: steps.append(s),
    )
    baselines = [*speed.BASELINES.values()][: 1 + onnx_is_comparable(tiny_encoder.runtime)]
    assert table.model.tolist() == [*baselines, "full", "full"]
    assert table.lookup.tolist()[-2:] == ["scan", "table"]
    assert set(zip(table.data, table.texts, table.exact_match, strict=True)) == {("notes", 3, 1.0)}
    assert table.least_score.min() >= 0.9999
    ratios = table.texts_per_second / table.texts_per_second[0]
    assert table.vs_torch.tolist() == pytest.approx(ratios.tolist(), rel=0.05, abs=0.01)
    assert (table[["read_ms", "network_ms", "search_ms"]] > 0).all(axis=None)  # each stage was seen
    assert steps[-1] == (len(steps), len(steps))


@pytest.mark.parametrize("best", [8, 64, 256])
def test_the_baseline_gets_its_best_batch_size(best):
    workload = SimpleNamespace(
        texts=range(1000),
        device=torch.device("cpu"),
        seconds=lambda baseline, *_: abs(baseline.batch_size - best),
    )
    baseline = DecryptThenEmbed(None, frozenset(), batch_size=1)
    assert speed._at_best_batch_size(baseline, workload).batch_size == best


def test_nothing_to_time_is_refused(tiny_encoder):
    pytest.importorskip("sentence_transformers")
    with pytest.raises(UsageError, match="nothing to time"):
        speed.measure_speed({"notes": TEXTS}, repeats=0)
    with pytest.raises(StealthError, match="blank has no text"):
        speed.measure_speed({"blank": [" "]}, models=[tiny_encoder])
