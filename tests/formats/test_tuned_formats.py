"""Version 2 of the space and index formats, tuned and calibrated. Never remake the files."""

from pathlib import Path

import numpy as np

from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.retrieval import Index

SAMPLE = Path(__file__).parent / "index-v2"


def test_a_version_2_index_opens_with_its_calibration_and_tuned_space():
    index = Index.load(SAMPLE)
    assert [row.text for row in index] == ["Asthma", "Fever"]
    assert index.settings.calibration == Calibration("code", 3, (1.0, 2.0, 3.0))
    tuning = index.space.tuning
    assert (tuning.name, tuning.pull, tuning.match_threshold) == ("sample", 0.5, 0.995)
    assert tuning.calibration == Calibration("code", None, (4.0, 5.0, 6.0), corpora=("icd10",))
    np.testing.assert_allclose(tuning.tensor("norm.bias"), [1, -1, 1, -1])
    np.testing.assert_allclose(tuning.tensor("labels"), np.eye(4)[:2])
