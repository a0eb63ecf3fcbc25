"""The shipped `clinical` model, on the categories that its examples are easily mistaken for."""

import pytest

from stealth_model.coding.corpora import Icd10
from stealth_model.crypto import Key, encrypt
from stealth_model.data import load_records
from stealth_model.encoder import Space
from stealth_model.findings.finder import Finder
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import builtin

KEY = Key.generate()
RIGHT = {
    "high blood pressure": {"I10"},
    "hypertension": {"I10"},
    "HTN": {"I10"},
    "heart attack": {"I21"},
    "sore throat": {"J02"},
    "broken wrist": {"S62", "S52"},
    "AIDS": {"B20"},
}
NEAR = ("I1", "I2", "R03", "S26", "J0", "J31", "S52", "S62", "S69", "B2", "D8", "G35", "I05", "K35")
NEAR += ("Y92.2",)


@pytest.fixture(scope="module")
def icd10(tmp_path_factory):
    """Stands in for the corpus: those categories' short terms, and every category's own row.

    It has no findings head, so every answer is the model's own.
    """
    rows = [
        row
        for row in load_records("icd10")
        if len(row.id) == 3
        or (row.id.startswith(NEAR) and (len(row.text) < 60 or row.id[0] == "Y"))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Icd10, "records", lambda _: iter(rows))
        patch.setattr(Finder, "of", lambda _: None)
        cache = tmp_path_factory.mktemp("cache")
        patch.setattr(builtin, "cache_dir", lambda: cache)
        yield Reconstructor("icd10", device="cpu")


def ask(reconstructor, *texts):
    envelopes = [encrypt(text, KEY) for text in texts]
    return list(reconstructor.reconstruct(envelopes, KEY, min_confidence=0))


def test_it_is_the_default_and_has_a_space_of_its_own(icd10, monkeypatch):
    assert (icd10.encoder.name, icd10.lookup) == ("clinical", "scan")
    assert icd10.index.space.tuning.base == Space.default().fingerprint
    monkeypatch.setattr(Icd10, "records", lambda _: iter([icd10.index[0]]))
    assert Reconstructor("icd10", "full").index.space.fingerprint == Space.default().fingerprint


def test_everyday_words_get_the_right_category(icd10):
    for (text, right), result in zip(RIGHT.items(), ask(icd10, *RIGHT), strict=True):
        assert result.entry.fields["code"][:3] in right, text


def test_a_text_of_the_corpus_is_a_sure_match(icd10):
    [result] = ask(icd10, "Acute appendicitis")
    assert (result.status, result.entry.id, round(result.score, 3)) == ("match", "K35", 1)
    assert result.confidence >= 0.9 and result.entry.fields["billable"] == "false"


def test_ambiguous_vague_and_off_topic_texts_get_a_low_confidence(icd10):
    assert all(result.confidence < 0.7 for result in ask(icd10, "MS", "RA", "DM"))
    results = ask(icd10, "not feeling right", "Please move Thursday's meeting to noon")
    assert all(result.confidence < 0.5 for result in results)


def test_off_topic_text_is_no_match_even_beside_a_row_that_sounds_like_it(icd10):
    texts = "How do I locate my card?", "The parcel never arrived"
    assert [result.status for result in ask(icd10, *texts)] == ["no_match"] * 2
