"""Each version of the findings head, and the files beside it. Never remake the samples."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from stealth_model._io import read_versioned
from stealth_model.encoder.lexicon.extents import Extents
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.errors import StealthError
from stealth_model.findings.coder import CALIBRATION
from stealth_model.findings.glossary import Glossary
from stealth_model.findings.layout import NoteLayout
from stealth_model.findings.letters import spelling_of
from stealth_model.findings.tagger import Kind, Tagger
from stealth_model.findings.terms import SETTLED, Terms, hash_of

V1, V2 = (Path(__file__).parent / f"findings-v{version}" for version in (1, 2))


def logits_from(folder):
    rows, places = torch.arange(12.0).view(3, 4), [[0, 5, 7], [4, 7, 9], [0, 1, 1], [4, 0, 0]]
    extents = Extents(*torch.tensor(places), torch.arange(3) == 2)
    layout = NoteLayout.of(extents, torch.arange(3) > 0, 3)
    return Tagger.load(folder)(rows.sin(), rows.cos(), layout)


def test_a_version_1_head_gives_the_same_logits():
    kinds, starts, addressed, _ = logits_from(V1)
    assert kinds[1, [0, 1, 2, 3, Kind.ASIDE]].tolist() == pytest.approx(
        [0.68945, 0.42209, 0.56464, -0.96316, 0.34862], abs=1e-4
    )
    assert starts.tolist() == pytest.approx([-0.60869, -0.63121, -0.38386], abs=1e-4)
    assert kinds[:, [Kind.HISTORICAL, Kind.POSSIBLE]].max() < -40 and addressed.max() < -40


def test_so_does_a_version_2_head():
    kinds, begins, addressed, headings = (own[1] for own in logits_from(V2))
    assert [
        *kinds.tolist(),
        begins.item(),
        addressed.item(),
        *headings[:2].tolist(),
    ] == pytest.approx(
        [0.2376, -0.2736, 0.4817, 0.146, -0.6178, 0.348, -0.7628, 0.3296, 0.0556, 0.2348, 0.1959],
        abs=1e-4,
    )


def test_its_glossary_and_its_calibration_of_codes_open():
    ids = torch.tensor([[5, 6, 5, 7, 9, 0, 0, 0]])
    rewritten, _ = Glossary.load(V2)(ids, ids == 6, steps_for("table"))
    assert rewritten.tolist() == [[20, 21, 22, 5, 23, 9, 0, 0]]
    name, *kind = CALIBRATION
    weights = read_versioned(V2 / name, *kind)["weights"]
    assert weights == [-3, 4, 2.5, 0.5, 1, 0.6, -0.3, 0.4, 0.4, 0]


def test_its_known_names_keep_their_codes():
    terms, names = Terms.load(V2), ["heart failure", "sjögren", "mass", "heart"]
    hashes = torch.tensor([sum(map(hash_of, name.split())) for name in names])
    codes = terms.table(hashes, steps_for("table")).tolist()
    assert codes == [spelling_of("I50.9") + SETTLED, spelling_of("M35.0"), SETTLED, 0]
    assert terms.words == ("failure", "heart", "mass", "sjögren")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "Upgrade STEALTH"),
        ({"format": "stealth-model"}, "not a stealth-findings file"),
        ({"tagger": None}, "do not fit together"),
        ({"tagger": {"space": "sample", "encoder_width": 10**9}}, "do not fit together"),
    ],
)
def test_other_settings_are_refused(tmp_path, change, message):
    settings = shutil.copytree(V2, tmp_path / "head") / "findings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
    with pytest.raises(StealthError, match=message):
        Tagger.load(settings.parent)
