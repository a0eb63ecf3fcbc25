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


@pytest.mark.parametrize("name", ["index-v1", "index-v2"])
def test_an_older_index_keeps_the_models_level_and_its_texts_through_an_update(name, tmp_path):
    index = Index.load(SAMPLE.with_name(name))
    index.remove(index[1].id)
    index.save(tmp_path)
    assert (index.settings.related, index.settings.estimate, index[0].text) == (
        None,
        None,
        "Asthma",
    )


def test_a_version_3_index_opens_with_its_level_and_knows_its_messages():
    index = Index.load(SAMPLE.with_name("index-v3"))
    assert [(row.text, row.fields) for row in index] == [(x, {"label": x}) for x in ("card", "fee")]
    assert (index.settings.related, index.settings.estimate.weights) == (0.4, (4.0, 1.5, 1.0))
    assert index.find("t2") == {"t2": [1]}
    assert index.find("Where is my card?", column="text") == {"Where is my card?": [0]}


def test_a_later_version_is_named(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    manifest = tmp_path / "index.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 4}))
    with pytest.raises(StealthError, match=r"format 4.*Upgrade"):
        Index.load(tmp_path)
