"""The formats of a space, a model and a training state. The files must never be remade."""

import json
import shutil
from pathlib import Path

import numpy as np

from stealth_model.crypto.chosen import seal_chosen
from stealth_model.encoder import Space, load_encoder
from stealth_model.training import TrainConfig, train

FOLDER = Path(__file__).parent / "model-v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_the_shipped_space_is_the_released_one():
    space = Space.default()
    assert space.fingerprint == EXPECTED["fingerprint"]
    np.testing.assert_allclose(
        space.embed(["fever"], device="cpu")[0, :8], EXPECTED["g"], atol=1e-4
    )


def test_a_model_embeds_as_it_did():
    encoder = load_encoder(FOLDER, space=Space.default(), device="cpu")
    message = seal_chosen(b"fever", "aes-gcm", seed=0, step=0, sample=0, variants=2)
    np.testing.assert_allclose(encoder.embed([message]).vectors[0, :8], EXPECTED["f"], atol=1e-4)


def test_an_unfinished_run_resumes(tmp_path):
    out, notes = shutil.copytree(FOLDER, tmp_path / "run"), []
    config = TrainConfig.create(FOLDER / "run.toml")
    report = train(config, out, texts=[f"fever {n}" for n in range(60)], notify=notes.append)
    assert "Resuming after step 2 of 4" in notes
    np.testing.assert_allclose(report.test["cosine"], EXPECTED["final_cosine"], atol=1e-3)


def test_an_ended_run_can_be_made_longer(tmp_path):
    out, notes = shutil.copytree(FOLDER.with_name("state-v2"), tmp_path / "run"), []
    config = TrainConfig.create(FOLDER / "run.toml", steps=5)
    report = train(config, out, texts=[f"fever {n}" for n in range(60)], notify=notes.append)
    assert "Resuming after step 4 of 5" in notes
    assert report.test["cosine"] >= EXPECTED["final_cosine"] - 1e-3
