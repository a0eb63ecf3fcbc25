import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from stealth_model.data import Record
from stealth_model.errors import StealthError
from stealth_model.retrieval import Index

SAMPLE = Path(__file__).parent / "index-v1"


def test_a_version_1_index_opens():
    [hits] = Index.load(SAMPLE).search(np.array([[0.8, 0, 0.6, 0]]), 3)
    assert [hit.record for hit in hits] == [
        Record("007", "Asthma", {"code": "J45"}),
        Record("R50", "Fièvre", {"code": "R50"}),
    ]
    assert [hit.score for hit in hits] == pytest.approx([0.8, 0.6])


def test_a_later_version_is_named(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    manifest = tmp_path / "index.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.raises(StealthError, match=r"format 3.*Upgrade"):
        Index.load(tmp_path)
