import errno
import json
import os

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from stealth_model.encoder import Encoder, load_encoder, resolve_runtime
from stealth_model.errors import StealthError, UsageError
from stealth_model.training import LossConfig, SIELoss, TrainConfig
from stealth_model.training.batches import Batches
from stealth_model.training.distributed import Ranks
from stealth_model.training.learner import Learner
from stealth_model.training.targets import cached_targets
from stealth_model.training.validation import NEVER, calibrate

LONGER = {"steps": 120, "validate_every": 60, "variants": 1, "batch_size": 32}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def curves(folder):
    return [json.loads(line) for line in (folder / "curves.jsonl").read_text().splitlines()]


def test_byte_learns_and_paper_does_not(run):
    assert run("byte", **LONGER).test["recall_at_1"] > 0.6
    assert run("paper", preset="paper", **LONGER).test["recall_at_1"] < 0.25


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_byte_learns_on_a_gpu_across_a_resume(run, dtype):
    settings = LONGER | {"device": "cuda", "dtype": dtype}
    run(**settings | {"steps": 8})
    report = run(**settings)
    assert "cuda" in report.runtime
    assert report.test["recall_at_1"] > 0.6


def test_paper_learns_under_xor_with_one_key(run):
    report = run(preset="paper", schemes=["xor"], fixed_key=True, **LONGER)
    assert report.test["recall_at_1"] > 0.4


def test_fast_learns_to_stand_in_for_the_layer_it_lacks(run, tmp_path):
    fast = {"preset": "fast", "model": {"reference_layers": [0]}, "validate_every": 60}
    before = run("before", **fast, steps=1, learning_rate=1e-9).test["cosine"]
    after = run("after", **fast, steps=60).test["cosine"]
    assert 1 - after < (1 - before) / 3
    assert not any("reader" in name for name in load_file(tmp_path / "after/model.safetensors"))


def test_a_run_can_start_from_a_trained_model(run, tmp_path):
    trained = run("first", **LONGER).test["cosine"]
    idle = {"steps": 1, "learning_rate": 1e-9, "variants": 1}
    report = run("second", start_from=str(tmp_path / "first"), options={"space": None}, **idle)
    assert report.test["cosine"] == pytest.approx(trained, abs=1e-3)
    assert run("new", **idle).test["cosine"] < trained - 0.1
    assert "from the weights of `first`" in (tmp_path / "second" / "README.md").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preset": "paper"}, "has preset = byte, but this run has paper"),
        ({"model": {"layers": 2}}, "has layers = 1, but this run has 2"),
        ({"reference": "another"}, "Drop `reference` or `start_from`"),
    ],
)
def test_a_model_of_another_kind_is_no_start(run, tmp_path, changes, message):
    run("first", steps=1)
    with pytest.raises(UsageError, match=message):
        run("second", start_from=str(tmp_path / "first"), **changes)
    assert not (tmp_path / "second").exists()


def test_the_papers_size_takes_a_step(texts, tiny_space, tmp_path):
    config = TrainConfig.create(preset="paper", size="base", batch_size=2, variants=2)
    encoder = Encoder(config.encoder_config(tiny_space.reference), tiny_space)
    assert (encoder.config.layers, encoder.config.width, encoder.config.variants) == (12, 768, 5)
    assert encoder.count_parameters() + 769 * (256 - tiny_space.dim) == 101_869_440
    targets = cached_targets(
        texts[:2], tiny_space, tmp_path, resolve_runtime("cpu"), with_pieces=True
    )
    batch = Batches(texts[:2], targets, config, encoder, Ranks())[0]
    before = encoder.backbone.transformer.layers[0].qkv.weight.clone()
    Learner(encoder, SIELoss(config.loss), config, torch.float32, Ranks()).step([batch], 1, 1)
    moved = (encoder.backbone.transformer.layers[0].qkv.weight - before).abs()
    assert moved.max().item() == pytest.approx(2e-5, rel=0.05)  # Adam's first step is the rate


def test_a_run_leaves_a_model_a_card_and_curves(run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    report, out = run(loss={"gromov_wasserstein": 1}, schemes=["all"]), tmp_path / "model"
    assert load_encoder(out).config.match_threshold == report.match_threshold
    assert f"{report.parameters:,} trained parameters" in (out / "README.md").read_text()
    assert 0 < report.data_wait_share < 1
    assert not (out / "cache").exists()  # its embeddings would be shared with the model
    points = [point for point in curves(out) if point["split"] == "train"]
    assert [point["step"] for point in points] == list(range(1, 13))
    assert {"invariance", "triplet", "gromov_wasserstein", "phrase_nce"} < points[0].keys()
    board = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("train/loss")
    assert [e.value for e in board] == pytest.approx([p["loss"] for p in points], rel=1e-4)


def test_the_seed_alone_decides_the_weights(run, tmp_path):
    run("plain")
    run("same", gradient_checkpointing=True, workers=1)
    run("other", seed=1)
    assert weights(tmp_path / "same") == weights(tmp_path / "plain") != weights(tmp_path / "other")


@pytest.mark.parametrize(
    "recipe",
    [{"accumulation": 2}, {"optimizer": "muon", "dtype": "bfloat16"}, {"dtype": "float16"}],
    ids=str,
)
def test_a_run_stopped_by_its_time_budget_resumes_exactly(run, tmp_path, monkeypatch, recipe):
    run("unbroken", **recipe)
    clock = [0.0]
    monkeypatch.setattr("stealth_model.training.loop.monotonic", lambda: clock[0])

    def tick(done, total):
        clock[0] += 10 * (total == 12)

    report = run(minutes=1, options={"progress": tick}, **recipe)
    assert (report.stopped, report.steps) == ("time budget", 6)
    assert run(**recipe).stopped == "finished"
    assert weights(tmp_path / "model") == weights(tmp_path / "unbroken")
    assert curves(tmp_path / "model") == curves(tmp_path / "unbroken")


def test_a_run_can_be_resumed_with_another_length(run, tmp_path):
    run(steps=4)
    first = curves(tmp_path / "model")
    assert run(steps=8).steps == 8
    assert curves(tmp_path / "model")[: len(first)] == first


def test_a_disk_that_fills_at_any_write_loses_nothing(run, tmp_path, monkeypatch):
    short = {"steps": 4, "validate_every": 2, "cache": str(tmp_path / "cache")}
    run("unbroken", **short)
    allowed = 0

    def fsync(descriptor):
        nonlocal allowed
        if (allowed := allowed - 1) == -1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    for writes in range(13):
        allowed, out = writes, tmp_path / str(writes)
        with pytest.raises(StealthError, match="No space left"):
            run(out.name, **short)
        if (out / "config.json").exists():
            load_encoder(out)
        run(out.name, **short)
        assert weights(out) == weights(tmp_path / "unbroken")
        assert curves(out) == curves(tmp_path / "unbroken")


class Altered(SIELoss):
    """The usual loss, times `factor` in the second half of the run."""

    def __init__(self, factor):
        super().__init__(LossConfig())
        self.factor = factor

    def forward(self, batch):
        factor = self.factor if batch.progress > 0.5 else 1
        return {name: factor * value for name, value in super().forward(batch).items()}


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(run, tmp_path):
    with pytest.raises(StealthError, match="not finite at step 7"):
        run(options={"loss": Altered(torch.nan)})
    assert all(p.isfinite().all() for p in load_encoder(tmp_path / "model").parameters())
    assert run().stopped == "finished"


def test_early_stopping_keeps_the_best_weights(run, tmp_path):
    report = run(steps=60, patience=2, options={"loss": Altered(-1)})
    cosines = {p["step"]: p["cosine"] for p in curves(tmp_path / "model") if "cosine" in p}
    assert report.stopped == "early stopping"
    assert report.best_step == max(cosines, key=cosines.get) == report.steps - 8
    run("short", steps=60, patience=1, options={"loss": Altered(-1)})  # its last weights differ
    assert weights(tmp_path / "model") == weights(tmp_path / "short")


def test_fifty_texts_are_enough_and_an_ended_run_keeps_no_optimiser(run, texts, tmp_path):
    assert run(steps=2, batch_size=64, options={"texts": texts[:50]}).steps == 2
    state = load_file(tmp_path / "model/state.safetensors")
    torch.testing.assert_close(state, load_file(tmp_path / "model/model.safetensors"))


def test_another_run_is_never_overwritten(run, texts, tmp_path):
    run(steps=1)
    with pytest.raises(StealthError, match="a run with other seed"):
        run(steps=1, seed=1)
    with pytest.raises(StealthError, match="a run with other data"):
        run(steps=1, options={"texts": texts[:200]})
    (tmp_path / "model/state.safetensors").unlink()
    with pytest.raises(StealthError, match="already holds a model"):
        run(steps=1)


def test_thresholds_follow_what_a_model_can_be_trusted_with():
    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    targets, others, noise = map(unit, np.random.default_rng(0).normal(size=(3, 400, 256)))
    # This model's cosine to the reference is about 0.8, and unrelated texts score about 0.2.
    match, related = calibrate(unit(0.8 * targets + 0.6 * noise), targets, others)
    assert 0.7 < related <= match < 0.8
    assert calibrate(noise, targets, others) == (NEVER, NEVER)
