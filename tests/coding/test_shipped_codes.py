"""The shipped model, head and code list together, from an envelope to a visit's codes."""

import json

import pytest

from stealth_model.coding.corpora import Icd10
from stealth_model.crypto import Key, encrypt
from stealth_model.data import load_records
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import builtin

KEY = Key.generate()
CODES = {
    "migraines": "G43.909",
    "DM2": "E11.9",
    "glucocorticoid deficiency": "E27.49",  # known names, which share no word with their codes
    "cor biloculare": "Q20.8",
    "Status post cataract surgery": "Z98.49",
    "low blood pressure": "I95.9",
    "pnuemonia": "J18.9",
    "Dx: S93.402A, i10": "S93.402A I10",
    "sprained left ankle": "S93.402A",
    "right knee pain": "M25.561",
    "COPD exacerbation": "J44.1",
    "family history of colon cancer": "Z80.0",
    "history of breast cancer": "Z85.3",
    "history of asthma": "J45.909",
    "HIV negative": "",
    "denies chest pain": "",
    "Pneumonia with cough and fever": "J18.9",
    "Assessment: hypertension, CKD stage 4": "I12.9 N18.4",
    "Has gout. No fever.\nAssessment:\n1. Hypothyroidism.\n2. GERD.": "E03.9 K21.9",
    "Two days of wheezing. Impression: possible asthma.": "R06.2",
}
ORDINARY = """no appetite|non-Hodgkin lymphoma|migraine without aura|high blood pressure|HTN
|familial hypercholesterolemia|absence seizures|type 2 diabetes mellitus without complications
|can't sleep|normal pressure hydrocephalus|I have had asthma for years|no change in asthma"""
RULED_OUT = """HIV negative
|no acute appendicitis|denies chest pain|no evidence of pneumonia|negative for covid
|pneumonia was ruled out|fever: none|mother had breast cancer|father has diabetes|lungs clear"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Each category's own row, and the short rows of those in question, stand in for the corpus."""
    near = (*{code[:3] for codes in CODES.values() for code in codes.split()}, "C50", "C18")
    rows = [
        row
        for row in load_records("icd10")
        if len(row.id) == 3 or (row.id.startswith(near) and len(row.text) < 45)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Icd10, "records", lambda _: iter(rows))
        cache = tmp_path_factory.mktemp("cache")
        patch.setattr(builtin, "cache_dir", lambda: cache)
        hidden = Reconstructor("icd10", device="cpu")
        ways = {
            "scan": hidden,
            "table": Reconstructor(hidden.index, hidden.encoder, lookup="table"),
        }
        yield lambda texts, lookup="scan", **options: list(
            ways[lookup].reconstruct([encrypt(text, KEY) for text in texts], KEY, **options)
        )


@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_a_note_gets_a_coder_s_codes_with_no_option(ask, lookup):
    results = dict(zip(CODES, ask(CODES, lookup), strict=True))
    assert {t: " ".join(one.code for one in r.codes) for t, r in results.items()} == CODES
    assert all(one.billable for result in results.values() for one in result.codes)


def test_a_known_name_s_alternatives_are_of_its_own_category(ask):
    [result] = ask(["migraines"], min_confidence=1)
    assert {code[:3] for code, _ in result.codes[0].alternatives} == {"G43"}


@pytest.mark.parametrize(
    ("texts", "lost"), [(ORDINARY, False), (RULED_OUT, True)], ids=["kept", "lost"]
)
def test_only_what_is_not_the_patient_s_loses_its_answer(ask, texts, lost):
    texts = texts.replace("\n", "").split("|")
    results = dict(zip(texts, ask(texts, findings=True), strict=True))
    is_own = {t: {one.assertion for one in r.findings} == {"present"} for t, r in results.items()}
    assert is_own == dict.fromkeys(texts, not lost)
    assert all(result.entry is None for result in results.values()) == lost


def test_no_word_of_a_note_comes_back(ask):
    [result] = ask(["Record zq4471, seen at ward xylograph.\nAssessment: gout."], findings=True)
    written = json.dumps(result.to_dict()).lower()
    assert result.codes
    assert not any(word in written for word in ("zq4471", "xylograph"))
