from pathlib import Path

import pytest

from stealth_model.errors import StealthError
from stealth_model.evaluation import Figures

V1 = Path(__file__).parent / "figures" / "v1.json"


def test_version_1_opens_and_is_written_back_the_same():
    figures = Figures.load(V1)
    assert (figures.name, figures.seed) == ("coverage", 7)
    assert figures.rows["exact_match"].tolist() == [1.0, 0.5]
    assert figures.to_json() == V1.read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"version": 1', '"version": 2', "Upgrade"), ('"rows"', '"cows"', "damaged")],
)
def test_newer_and_damaged_files(tmp_path, old, new, words):
    (tmp_path / "figures.json").write_text(V1.read_text().replace(old, new))
    with pytest.raises(StealthError, match=words):
        Figures.load(tmp_path / "figures.json")
