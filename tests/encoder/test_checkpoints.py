import json
import shutil

import numpy as np
import pytest

from stealth_model.encoder import Encoder, Space, load_encoder, preset_config, save_encoder
from stealth_model.errors import StealthError


@pytest.fixture(scope="module")
def saved(tiny_space, tmp_path_factory):
    encoder = Encoder(preset_config("byte", tiny_space.reference), tiny_space).eval()
    folder = tmp_path_factory.mktemp("saved")
    save_encoder(encoder, folder)
    return encoder, folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "model")


def test_a_saved_model_embeds_as_it_did(saved, folder, sealed):
    messages = sealed(["acute kidney failure", "fever"], variants=5)
    loaded = load_encoder(folder, device="cpu")
    assert loaded.config == saved[0].config
    cosines = (loaded.embed(messages).vectors * saved[0].embed(messages).vectors).sum(1)
    np.testing.assert_allclose(cosines, 1, atol=1e-5)


def test_a_hub_id_loads_from_the_hub_cache(folder, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--someone--stealth-byte", "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load_encoder("someone/stealth-byte").config.preset == "byte"


def test_a_model_of_another_space_is_refused(folder):
    with pytest.raises(StealthError, match="another embedding space"):
        load_encoder(folder, space=Space.default())


def test_a_reference_is_not_a_model(tiny_reference):
    with pytest.raises(StealthError, match="not a stealth-model file"):
        load_encoder(tiny_reference)


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "space.json", "projection.safetensors"]
)
def test_a_cut_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(StealthError, match=f"{name} is missing or damaged"):
        load_encoder(folder)
    (folder / name).unlink()
    with pytest.raises(StealthError, match=f"{name} is missing or damaged"):
        load_encoder(folder)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"version": 2}, "Upgrade STEALTH"),
        ("space.json", {"version": 3}, "Upgrade STEALTH"),
        ("space.json", {"projection_sha256": "0"}, "damaged"),
        ("config.json", {"encoder": {"layers": "many"}}, "do not fit together"),
        ("config.json", {"encoder": {"layers": 1, "width": 24}}, "do not fit together"),
    ],
)
def test_changed_settings_are_refused(folder, name, changes, message):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    with pytest.raises(StealthError, match=message):
        load_encoder(folder)
