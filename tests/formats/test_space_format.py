"""A version 2 space with prompts and levels. The files must never be remade."""

import json
import shutil
from pathlib import Path

import pytest

from stealth_model.encoder import Space, load_encoder
from stealth_model.encoder.spaces.levels import Levels
from stealth_model.encoder.spaces.prompts import Prompts
from stealth_model.errors import StealthError

FOLDER = Path(__file__).parent / "space-v2"


def test_it_opens_and_its_fingerprint_holds(tmp_path):
    space = Space.load(FOLDER)
    assert (space.prompts, space.levels) == (Prompts("query: ", "passage: "), Levels(0.99, 0.7))
    config = load_encoder(space=space, device="cpu").config
    assert (config.match_threshold, config.related_threshold) == (0.99, 0.7)
    space.save(tmp_path)
    assert (tmp_path / "space.json").read_text() == (FOLDER / "space.json").read_text()


@pytest.mark.parametrize("damage", [{"prompts": {"query": 1}}, {"levels": "high"}])
def test_damage_is_named(tmp_path, damage):
    settings = shutil.copytree(FOLDER, tmp_path / "space") / "space.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | damage))
    with pytest.raises(StealthError, match="is damaged"):
        Space.load(settings.parent)
