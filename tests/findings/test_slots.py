"""From tags to slots, on the tiny encoder."""

import random
import re

import pytest
import torch

from stealth_model.crypto import MAX_TEXT_BYTES
from stealth_model.crypto.padding import padded_size
from stealth_model.findings.finder import Finder
from stealth_model.findings.slots import slots_for
from stealth_model.findings.tagger import REACH, _carry, _sources, likeliest
from tests.conftest import WORDS
from tests.findings.reading import (
    alone,
    marked_finder,
    quoted,
    random_finder,
    read,
    scripted_finder,
)


def note(words, seed):
    return " ".join(random.Random(seed).choices(WORDS.split()[:-4], k=words))


def assert_same(vectors, wanted):
    torch.testing.assert_close(vectors, wanted, atol=1e-5, rtol=0)


def test_slots_depend_only_on_the_size_bucket():
    sizes = [0, 1, 64, 65, 128, 129, 600, 1024, 5000, MAX_TEXT_BYTES]
    slots = [slots_for(size) for size in sizes]
    assert slots == [slots_for(padded_size(size)) for size in sizes]
    assert slots == [8, 8, 8, 12, 12, 20, 48, 48, 256, 256]


def test_each_mention_gets_the_vector_that_it_has_alone(tiny_encoder):
    text = "the heart failure without acute kidney injury asthma type a of"
    found = read(scripted_finder(tiny_encoder, ".Pp.AaaFSHM"), text)
    names = ["heart failure", "asthma", "a", "of", "acute kidney injury"]  # the absent come last
    assert quoted(text, found) == names
    assert found.slots.assertions.tolist() == [1, 3, 4, 5, 2, 0, 0, 0]
    assert found.slots.numbers[:5].tolist() == [0, 2, 3, 4, 1]
    assert_same(found.vectors[:5], alone(tiny_encoder, *names))
    assert found.vectors.isfinite().all()
    assert (found.lost.item(), found.asides.item(), found.assessed.item()) == (0, True, False)


def test_a_mention_ends_with_its_note(tiny_encoder):
    found = read(scripted_finder(tiny_encoder, "Ppaa"), "lung disease", "liver failure")
    slots = found.slots
    assert slots.assertions.tolist() == [1, *[0] * 7, 2, *[0] * 7]
    assert_same(found.vectors[::8], alone(tiny_encoder, "lung disease", "liver failure"))
    assert (slots.starts[::8].tolist(), slots.ends[::8].tolist()) == ([0, 0], [12, 13])


def test_most_of_its_pieces_decide_a_mention_s_assertion(tiny_encoder):
    found = read(scripted_finder(tiny_encoder, "Paa"), "acute lung injury")
    assert found.slots.assertions[:2].tolist() == [2, 0]


def test_no_mention_begins_or_ends_inside_a_word(tiny_encoder):
    text = "fevers xyz lungs"
    assert quoted(text, read(scripted_finder(tiny_encoder, "P..PpPP"), text)) == ["fevers", "lungs"]
    finder, rng, seen = random_finder(tiny_encoder), random.Random(0), 0
    for _ in range(5):
        text = " ".join("".join(rng.choices("abcxyz", k=rng.randint(1, 5))) for _ in range(30))
        slots = read(finder, text).slots
        starts, ends = zip(*(word.span() for word in re.finditer(r"\w+", text)), strict=True)
        used = slots.assertions > 0
        assert {*slots.starts[used].tolist()} <= {*starts} and {*slots.ends[used].tolist()} <= {
            *ends
        }
        seen += used.sum()
    assert seen > 20


@pytest.mark.parametrize(("mentions", "lost"), [(8, 0), (9, 2), (30, 2)])
def test_mentions_past_the_last_slot_are_reported(tiny_encoder, mentions, lost):
    letters = [chr(ord("a") + number % 26) for number in range(mentions)]
    found = read(scripted_finder(tiny_encoder, "P" * mentions), " ".join(letters))
    assert (found.slots.assertions.tolist(), found.lost.item()) == ([1] * 8, lost)
    assert_same(found.vectors, alone(tiny_encoder, *letters[:8]))


def test_so_is_a_mention_that_finds_too_few_rows(tiny_encoder):
    found = read(scripted_finder(tiny_encoder, "PA" + "a" * 59), "x" + "." * 60)
    assert (found.slots.assertions[:2].tolist(), found.lost.item()) == ([1, 0], 1)
    assert_same(found.vectors[:1], alone(tiny_encoder, "x"))


@pytest.mark.parametrize("crowd", ["+a" * 20, "-a" * 20, "+" + "." * 45], ids=["+", "-", "long"])
def test_a_crowded_note_never_loses_its_assessment(tiny_encoder, crowd):
    text = f"{crowd}!asthma!aki+b"
    found = read(marked_finder(tiny_encoder), text)
    assert quoted(text, found)[:2] == ["asthma", "aki"]
    assert found.slots.addressed.tolist() == [1, 1, *[0] * 6]
    assert (found.assessed.item(), found.lost.item()) == (True, 1)


def test_with_no_assessment_the_absent_give_way(tiny_encoder):
    text = "-a" * 20 + "+asthma^fever"
    found = read(marked_finder(tiny_encoder), text)
    assert quoted(text, found) == ["asthma", "fever", *"a" * 6]
    assert (found.assessed.item(), found.lost.item()) == (False, 1)


def test_a_mention_at_the_end_of_the_longest_note_is_found(tiny_encoder):
    text = "." * 4095 + "lung disease".rjust(MAX_TEXT_BYTES - 4095)
    found = read(scripted_finder(tiny_encoder, "." * 4095 + "Aa"), text)
    assert (quoted(text, found), found.lost.item()) == (["lung disease"], 0)
    assert_same(found.vectors[:1], alone(tiny_encoder, "lung disease"))


@pytest.mark.parametrize("words", [1, 3, 17, 90])
def test_neither_padding_nor_other_notes_change_a_note_s_findings(tiny_encoder, words):
    finder, text = random_finder(tiny_encoder), note(words, seed=words)
    own = read(finder, text)
    for pad in False, True:
        among = read(finder, note(5, seed=0), "\u200b", text, note(130, seed=1), pad=pad)
        for theirs, ours in zip(
            [*among.slots, among.vectors], [*own.slots, own.vectors], strict=True
        ):
            assert_same(theirs[16 : 16 + len(ours)], ours)
        assert (among.assessed[2], among.lost[2]) == (own.assessed[0], own.lost[0])
        assert len(set(among.slots.assertions.tolist())) > 3


@pytest.mark.parametrize("pad", [False, True])
def test_a_note_with_nothing_to_read_has_no_finding(tiny_encoder, pad):
    found = read(random_finder(tiny_encoder), "\u200b", "a", pad=pad)
    assert found.slots.assertions[:8].tolist() == [0] * 8
    assert found.vectors.isfinite().all()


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


def test_the_likeliest_is_the_first_of_the_highest():
    scores = torch.randint(-3, 3, (200, 7), generator=torch.Generator().manual_seed(0))
    assert likeliest(scores.float()).tolist() == scores.argmax(1).tolist()


def test_another_space_has_no_head(tiny_encoder):
    assert Finder.of(tiny_encoder) is None
