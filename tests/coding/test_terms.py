"""Names whose code is known, and a clinic's own terms, which come before them."""

import pytest
import torch

from stealth_model.crypto import Key, encrypt
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.findings.terms import CodeTable
from tests.coding.tabular import knowing_reconstructor

KEY = Key.generate()
KNOWN = {
    "+liver fever": "J45.21",
    "+Fevers of the LIVER": "J45.21",
    "+kidney pain": "S27.39XA",
    "+left kidney pain": "S27.31XA",
    "+heart fracture": "J45.20",
    "+acute heart fracture": "J45.20",
    "+disorder": "",
    "+left disorder": "",
    "+liver disorder": "K76",
    "-liver fever": "",
}
OWN = {
    "+heart disease": "J45.21",
    "+disease of the heart": "R50",
    "+astma": "K76",
    "+asthma": "J45.9",
    "+LUNG PAIN": "S27.32XD",
    "+liver pain": "S27.31XA",
    "+acute pain": "J45.21",
}


@pytest.fixture(scope="module", params=["scan", "table"])
def knowing(request, tiny_encoder, tiny_list, tmp_path_factory):
    folder = tmp_path_factory.mktemp("terms")
    return knowing_reconstructor(tiny_encoder, tiny_list, folder, lookup=request.param)


def codes_of(reconstructor, notes):
    results = reconstructor.reconstruct([encrypt(note, KEY) for note in notes], KEY)
    return {n: " ".join(c.code for c in r.codes) for n, r in zip(notes, results, strict=True)}


def test_a_known_name_gets_its_code_and_a_vague_one_gets_none(knowing):
    assert codes_of(knowing, KNOWN) == KNOWN


def test_a_vague_name_has_no_entry_at_any_threshold(knowing):
    asked = {"findings": True, "threshold": 0, "min_confidence": 0}
    for result in knowing.reconstruct(
        [encrypt(n, KEY) for n in ("+disorder", "-a+disorder")], KEY, **asked
    ):
        vague = result.findings[-1]
        assert (vague.status, vague.entry, vague.confidence) == ("no_match", None, None)
        assert (result.status, result.codes) == ("no_match", ())


def test_the_search_alone_gives_other_codes(coded):
    notes = ["+liver fever", "+kidney pain", "+heart fracture"]
    assert all(code != KNOWN[note] for note, code in codes_of(coded, notes).items())


def test_a_clinic_s_term_comes_before_known_names_and_the_glossary(knowing):
    assert codes_of(knowing, OWN) == OWN


@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_a_table_tells_neighbouring_numbers_apart(lookup):
    table = CodeTable.of(torch.tensor([6, 2, 5]), torch.tensor([60, 20, 20]))
    assert table(torch.arange(8), steps_for(lookup)).tolist() == [0, 0, 20, 0, 0, 20, 60, 0]
