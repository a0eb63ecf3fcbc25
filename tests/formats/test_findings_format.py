"""Version 1 of the findings head's format. Never remake the files."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from stealth_model.errors import StealthError
from stealth_model.findings.tagger import Tagger

SAMPLE = Path(__file__).parent / "findings-v1"


def test_a_version_1_head_gives_the_same_logits():
    rows = torch.arange(12.0).view(3, 4)
    kinds, starts = Tagger.load(SAMPLE)(rows.sin(), rows.cos(), torch.arange(3) > 0, 3)
    assert kinds[1].tolist() == pytest.approx(
        [0.68945, 0.42209, 0.56464, -0.96316, 0.34862], abs=1e-4
    )
    assert starts.tolist() == pytest.approx([-0.60869, -0.63121, -0.38386], abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade STEALTH"),
        ({"format": "stealth-model"}, "not a stealth-findings file"),
        ({"tagger": None}, "do not fit together"),
        ({"tagger": {"space": "sample", "encoder_width": 10**9}}, "do not fit together"),
    ],
)
def test_other_settings_are_refused(tmp_path, change, message):
    settings = shutil.copytree(SAMPLE, tmp_path / "head") / "findings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
    with pytest.raises(StealthError, match=message):
        Tagger.load(settings.parent)
