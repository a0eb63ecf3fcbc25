"""What a mention stands for: by the glossary, by its note's own definition, or by its letters."""

import pytest
import torch

from stealth_model.findings.letters import letters_of, spelling_of
from stealth_model.findings.slots import LEADING_PIECES
from tests.findings.reading import alone, marked_finder, quoted, read


@pytest.fixture(scope="module")
def finder(tiny_encoder):
    return marked_finder(tiny_encoder)


def assert_means(finder, found, *meanings):
    used = found.vectors[found.slots.assertions > 0]
    torch.testing.assert_close(used, alone(finder.encoder, *meanings), atol=1e-5, rtol=0)


@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_the_glossary_rewrites_whole_words_and_the_longest_phrase_wins(finder, lookup):
    meanings = {
        "AKI": "acute kidney injury",
        "chronic astma": "chronic asthma",
        "hart pain": "heart pain",
        "left hart stop": "left heart failure",
        "akis": "akis",
        "xaki": "xaki",
        "hart": "heart",
        "stop": "stop",  # a phrase does not reach into the next mention
    }
    text = "".join(f"+{words}, " for words in meanings)
    found = read(finder, text, lookup=lookup)
    assert_means(finder, found, *meanings.values())
    assert found.slots.reworded[:8].tolist() == [a != b for a, b in meanings.items()]
    assert quoted(text, found) == list(meanings)


def test_a_meaning_that_finds_no_room_is_reported_and_never_cut(finder):
    found = read(finder, "+" + "." * 46 + "+aki+aki")
    assert_means(finder, found, "." * LEADING_PIECES, "acute kidney injury")
    assert found.lost.item() == 2


def test_initials_mean_what_their_own_note_spells_out(finder):
    defined, other = "+HF, +heart failure (HF), +LD, +lung disease", "+HF"
    found = read(finder, defined, other)
    assert_means(finder, found, *["heart failure"] * 3, "LD", "lung disease", "HF")


def test_a_short_mention_is_spelt_as_a_code_would_be(finder):
    slots = read(finder, "+e11.9, +S52.501A, +S52.501AB, +e11/9, +é").slots
    spelt = [bytes(row).rstrip(b"\0") for row in letters_of(slots.spellings[:4]).tolist()]
    assert spelt == [b"E119", b"S52501A", b"", b""]
    codes = ["A00", "A00.0", "A00.01", "A01", "C4A", "Z99.89"]
    assert sorted(codes, key=spelling_of) == codes
