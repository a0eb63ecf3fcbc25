"""From tags to slots, on the tiny encoder."""

import random

import pytest
import torch

from stealth_model.crypto import MAX_TEXT_BYTES
from stealth_model.crypto.padding import padded_size
from stealth_model.findings.finder import Finder
from stealth_model.findings.slots import slots_for
from stealth_model.findings.tagger import REACH, _carry, _sources
from tests.conftest import WORDS
from tests.findings.reading import alone, chunk_of, random_finder, read, scripted_finder


def note(words, seed):
    return " ".join(random.Random(seed).choices(WORDS.split()[:-4], k=words))


def test_slots_depend_only_on_the_size_bucket():
    sizes = [0, 1, 64, 65, 128, 129, 600, 1024, 5000, MAX_TEXT_BYTES]
    slots = [slots_for(size) for size in sizes]
    assert slots == [slots_for(padded_size(size)) for size in sizes]
    assert slots == [8, 8, 8, 12, 12, 16, 32, 32, 256, 256]


def test_each_mention_gets_the_vector_that_it_has_alone(tiny_encoder):
    finder = scripted_finder(tiny_encoder, ".Pp.aaaFS")
    found = read(finder, "the heart failure without acute kidney injury asthma type")
    assert found.assertions.tolist() == [1, 2, 3, 0, 0, 0, 0, 0]
    wanted = alone(tiny_encoder, "heart failure", "acute kidney injury", "asthma")
    torch.testing.assert_close(found.vectors[:3], wanted, atol=1e-5, rtol=0)
    assert found.vectors.isfinite().all()
    assert (found.overflow.tolist(), found.affirmed.tolist()) == ([False], [pytest.approx(2 / 7)])


def test_a_mention_ends_with_its_note(tiny_encoder):
    found = read(scripted_finder(tiny_encoder, "Ppaa"), "lung disease", "liver failure")
    assert found.assertions.tolist() == [1, *[0] * 7, 2, *[0] * 7]
    wanted = alone(tiny_encoder, "lung disease", "liver failure")
    torch.testing.assert_close(found.vectors[::8], wanted, atol=1e-5, rtol=0)
    assert found.affirmed.tolist() == [1, 0]


def test_most_of_its_pieces_decide_a_mention_s_assertion(tiny_encoder):
    found = read(scripted_finder(tiny_encoder, "Paa"), "acute lung injury")
    assert found.assertions[:2].tolist() == [2, 0]


@pytest.mark.parametrize(("mentions", "overflow"), [(8, False), (9, True), (30, True)])
def test_mentions_past_the_last_slot_are_reported(tiny_encoder, mentions, overflow):
    letters = [chr(ord("a") + number % 26) for number in range(mentions)]
    found = read(scripted_finder(tiny_encoder, "P" * mentions), " ".join(letters))
    assert (found.assertions.tolist(), found.overflow.item()) == ([1] * 8, overflow)
    torch.testing.assert_close(found.vectors, alone(tiny_encoder, *letters[:8]), atol=1e-5, rtol=0)


def test_so_is_a_mention_that_finds_too_few_rows(tiny_encoder):
    found = read(scripted_finder(tiny_encoder, "PA" + "a" * 59), "x" + "." * 60)
    assert (found.assertions[:2].tolist(), found.overflow.item()) == ([1, 0], True)
    torch.testing.assert_close(found.vectors[:1], alone(tiny_encoder, "x"), atol=1e-5, rtol=0)


def test_a_mention_at_the_end_of_a_long_note_is_found(tiny_encoder):
    found = read(scripted_finder(tiny_encoder, "." * 4095 + "Aa"), "." * 4095 + " lung disease")
    assert (found.assertions.nonzero().tolist(), found.overflow.item()) == ([[0]], False)
    wanted = alone(tiny_encoder, "lung disease")
    torch.testing.assert_close(found.vectors[:1], wanted, atol=1e-5, rtol=0)


@pytest.mark.parametrize("words", [1, 3, 17, 90])
def test_neither_padding_nor_other_notes_change_a_note_s_findings(tiny_encoder, words):
    finder, text = random_finder(tiny_encoder), note(words, seed=words)
    own = read(finder, text)
    for pad in False, True:
        among = read(finder, note(5, seed=0), "\u200b", text, note(130, seed=1), pad=pad)
        same = slice(16, 16 + len(own.assertions))
        assert among.assertions[same].tolist() == own.assertions.tolist()
        assert (among.affirmed[2], among.overflow[2]) == (own.affirmed[0], own.overflow[0])
        torch.testing.assert_close(among.vectors[same], own.vectors, atol=1e-5, rtol=0)
        assert set(among.assertions.tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize("pad", [False, True])
def test_a_note_with_nothing_to_read_has_no_finding(tiny_encoder, pad):
    found = read(random_finder(tiny_encoder), "\u200b", pad=pad)
    assert (found.assertions.tolist(), found.affirmed.tolist()) == ([0] * 8, [1])
    assert found.vectors.isfinite().all()


def test_without_slots_only_the_factor_is_found(tiny_encoder):
    finder, texts = random_finder(tiny_encoder), [note(9, seed) for seed in range(3)]
    found = finder.read(chunk_of(tiny_encoder, texts))
    assert found.affirmed.tolist() == read(finder, *texts).affirmed.tolist()
    assert (found.vectors.shape, found.assertions.shape) == ((0, tiny_encoder.space.dim), (0,))


def test_doubling_steps_compute_the_recurrence():
    gates, values = torch.rand(2, REACH, 2, 3, generator=torch.Generator().manual_seed(0))
    gates = gates**0.05
    gates[0, 0] = gates[-1, 1] = 0
    wanted = values.clone()
    for place in range(1, REACH):
        wanted[place, 0] += gates[place, 0] * wanted[place - 1, 0]
        wanted[-1 - place, 1] += gates[-1 - place, 1] * wanted[-place, 1]
    found = _carry(gates.flatten(0, 1), values.flatten(0, 1), _sources(REACH, REACH, gates.device))
    torch.testing.assert_close(found, wanted.flatten(0, 1))


def test_another_space_has_no_head(tiny_encoder):
    assert Finder.of(tiny_encoder) is None
