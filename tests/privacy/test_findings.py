"""Under `scan`, the work shows neither how many findings a note has, nor where, nor which."""

import pytest
import torch

from stealth_model.crypto import encrypt, unlock
from stealth_model.findings import finder as finding
from stealth_model.findings import slots
from stealth_model.findings.slots import slots_for
from tests.findings.reading import random_finder
from tests.privacy.test_no_tokenizer import TEXT, watching_calls
from tests.privacy.tracing import traced

# Equal in bytes and in pieces, or else padded to the same buckets.
PLAIN, EXOTIC = "acute pain of a lung, fevers", "É中\u200b  각😀x, ab LUNG."
PAIRS = {
    "short": (PLAIN, EXOTIC, False),
    "several windows": (f"{PLAIN} " * 12, f"{EXOTIC} " * 12, False),
    "padded, unequal within a bucket": ("fever", "left lung, heart failure, asthma", True),
    "padded, one overflows": (
        "a" + " " * 40 + "." * 16,
        "a b c d e f g h i j k l m n o p q r s t u v w x y z 1 2 3 4 5 6",
        True,
    ),
}


@pytest.fixture(scope="module")
def finder(tiny_encoder):
    return random_finder(tiny_encoder)


def read(finder, key, envelopes, lookup="scan", slotted=True):
    messages = [unlock(envelope, key) for envelope in envelopes]
    [chunk] = finder.encoder.encode(messages, lookup, keep_states=True)
    sizes = [len(envelope.variants[0].ciphertext) for envelope in envelopes]
    return finder.read(chunk, [slots_for(size) for size in sizes] if slotted else None)


def compare(finder, key, first, second, pad=False, **options):
    """What tells the two runs apart, and the mentions of each."""
    traces, found = [], []
    for text in first, first, second:  # the first run fills caches
        envelopes = [encrypt(text, key, pad=pad), encrypt("left lung", key, pad=False)]
        with traced(torch.nn.ModuleList([finder.encoder, finder.tagger])) as trace:
            found.append(read(finder, key, envelopes, **options))
        traces.append(trace)
    _, one, other = traces
    leaks = {f"secret index or condition in {name}" for name in one.misuses | other.misuses}
    if one.operations != other.operations:
        leaks.add("operations differ")
    if [t.tolist() for t in one.exits] != [t.tolist() for t in other.exits]:
        leaks.add("Python sees different values")
    return leaks, *found[1:]


@pytest.mark.parametrize("name", PAIRS)
def test_notes_with_other_findings_take_the_same_work(finder, key, name):
    leaks, one, other = compare(finder, key, *PAIRS[name])
    assert leaks == set()
    assert one.assertions.tolist() != other.assertions.tolist()
    if "overflows" in name:
        assert one.overflow[0] != other.overflow[0]


def test_so_does_the_factor_of_a_plain_answer(finder, key):
    leaks, one, other = compare(finder, key, PLAIN, EXOTIC, slotted=False)
    assert leaks == set()
    assert one.affirmed[0] != other.affirmed[0]


def test_picking_out_the_mentions_by_index_fails_this_check(finder, key, monkeypatch):
    def by_index(one_hot, rows):
        return rows[one_hot.int().argmax(1)] * one_hot.sum(1, keepdim=True)

    monkeypatch.setattr(slots, "_select", by_index)
    assert "secret index or condition in index" in compare(finder, key, PLAIN, EXOTIC)[0]


def test_as_many_slots_as_mentions_fails_it(finder, key, monkeypatch):
    def just_enough(reader, inputs, inside, begins, votes, _):
        return slots.fill_slots(reader, inputs, inside, begins, votes, sum(begins.tolist()))

    monkeypatch.setattr(finding, "fill_slots", just_enough)
    leaks, *_ = compare(finder, key, *PAIRS["padded, unequal within a bucket"])
    assert {"operations differ", "Python sees different values"} <= leaks


@pytest.mark.parametrize("slotted", [True, False])
def test_the_table_lookup_fails_it(finder, key, slotted):
    leaks, *_ = compare(finder, key, PLAIN, EXOTIC, lookup="table", slotted=slotted)
    assert "secret index or condition in index_select" in leaks


def test_no_tokenizer_is_called_and_no_string_is_made(finder, key):
    """test_no_tokenizer.py shows that decrypt-then-embed fails this check."""
    envelopes = [encrypt(TEXT, key, pad=False), encrypt(TEXT * 3, key, pad=True)]
    with watching_calls() as seen:
        mentions = read(finder, key, envelopes)
    assert seen == set()
    assert mentions.assertions.any()
