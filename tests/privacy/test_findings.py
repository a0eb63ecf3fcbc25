"""Under `scan`, the work shows neither how many findings a note has, nor where, nor which.

That covers its layout and headings, its abbreviations, typed codes and known names, its claim
and its codes.
"""

from copy import copy
from dataclasses import replace
from unittest import mock

import pytest
import torch

from stealth_model.answers.records import unpack
from stealth_model.crypto import BadEnvelope, encrypt, unlock
from stealth_model.encoder.lexicon.lookups import Steps, steps_for
from stealth_model.encoder.lexicon.wordpiece import WordPiece
from stealth_model.findings import coder, finder, second_pass, slots, tagger, tags
from stealth_model.findings.coder import Coder
from stealth_model.findings.glossary import Glossary
from stealth_model.findings.layout import NoteLayout
from stealth_model.findings.letters import Letters
from stealth_model.findings.slots import Queue, slots_for
from stealth_model.pipeline.claims import Claims
from stealth_model.retrieval.hidden import HiddenSearch
from tests.coding.tabular import coding_reconstructor, knowing_reconstructor
from tests.findings.reading import random_finder
from tests.privacy.memcheck import memcheck, needs_valgrind, recorded_calls
from tests.privacy.test_hidden_path import leaks
from tests.privacy.test_no_tokenizer import TEXT, watching_calls
from tests.privacy.tracing import traced

# Equal in bytes and in pieces, or else padded to the same buckets.
PLAIN, EXOTIC = "acute pain of a lung, fevers", "É中\u200b\r\n각😀x,\nab LUNG."
PAIRS = {
    "short": (PLAIN, EXOTIC, False),
    "several windows": (f"{PLAIN} " * 12, f"{EXOTIC} " * 12, False),
    "padded, unequal within a bucket": ("fever", "left lung, heart failure, asthma", True),
}
# Each has the same bucket of bytes and of pieces, and each takes another turn somewhere.
NOTES = {
    "Fever": "R50",
    "-FEVER\r\n\r\n+left lung injury": "S27.31XA",
    "+fever, !astma": "J45.9",
    "+heart failure (HF), +HF": "I50",
    "+S27.32XD": "S27.32XD",
    "^asthma, ~fever": "Z82.5",
    "%asthma": "",
    "中 中 中 +a": "",
}
EVERYTHING = {"findings": True, "evidence": True, "codes": True}


@pytest.fixture(scope="module")
def guessing(tiny_encoder, tiny_list):
    """Its head is the real network, with random weights."""
    return coding_reconstructor(tiny_encoder, tiny_list, random_finder)


@pytest.fixture(scope="module")
def knowing(tiny_encoder, tiny_list, tmp_path_factory):
    return knowing_reconstructor(tiny_encoder, tiny_list, tmp_path_factory.mktemp("terms"))


def beside_another(text, key, pad):
    return [encrypt(text, key, pad=pad), encrypt("left lung", key, pad=False)]


def trace(reconstructor, key, text, pad=True):
    """The way from two envelopes to their records, which alone may take a secret to Python."""
    envelopes = beside_another(text, key, pad)
    with traced(torch.nn.ModuleList([reconstructor.encoder, reconstructor._finder.tagger])) as own:
        record, _ = reconstructor.records(envelopes, [key] * 2, top_k=2, **EVERYTHING)
    return own, record


def compare(reconstructor, key, texts, pad=True):
    """What tells the runs apart, and the result of each."""
    for _ in range(2):  # these fill caches, and need no slow tracing
        reconstructor.records(beside_another(texts[0], key, pad), [key] * 2, top_k=2, **EVERYTHING)
    traces, records = zip(*(trace(reconstructor, key, text, pad) for text in texts), strict=True)
    assert all([out.dtype for out in one.exits].count(torch.uint8) == 2 for one in traces)
    assert len(set(map(len, records))) == 1
    return leaks(traces), [unpack(record, None, reconstructor._coder.coded) for record in records]


@pytest.mark.parametrize("name", PAIRS)
def test_notes_with_other_layouts_and_findings_take_the_same_work(guessing, key, name):
    *texts, pad = PAIRS[name]
    found, (one, other) = compare(guessing, key, texts, pad)
    assert found == set()
    assert one.findings != other.findings and (one.findings or other.findings)


def test_so_do_notes_with_other_claims_and_codes(coded, key):
    found, results = compare(coded, key, list(NOTES))
    assert found == set()
    assert [" ".join(one.code for one in r.codes or ()) for r in results] == list(NOTES.values())
    assert {result.status for result in results} >= {"match", "no_match", "error"}


def test_so_do_known_vague_and_unknown_names_and_a_clinic_s_own(knowing, key):
    notes = {"+liver fever": "J45.21", "+disorder": "", "+fever": "R50", "+lung pain": "S27.32XD"}
    found, results = compare(knowing, key, list(notes))
    assert found == set()
    assert [" ".join(one.code for one in r.codes) for r in results] == list(notes.values())


def test_so_does_a_note_that_overflows(coded, key):
    found, results = compare(coded, key, ["+a" * 14 + "!fever", "+a" + "," * 20])
    assert found == set()
    assert [(len(one.findings), one.more_findings) for one in results] == [(8, True), (1, False)]


@pytest.mark.parametrize("asked", ["findings", "codes", "codes evidence", " ".join(EVERYTHING)])
def test_an_error_s_record_has_the_same_size(coded, key, asked):
    texts = ["+fever", "", "\u200b", "中 文 字"]
    envelopes = [*(encrypt(text, key) for text in texts), BadEnvelope(None, "Not an envelope.")]
    options = dict.fromkeys(asked.split(), True)
    records = [coded.records([one], [key], **options)[0] for one in envelopes]
    assert len(set(map(len, records))) == 1
    assert [unpack(record).status == "error" for record in records] == [0, 1, 1, 1, 1]


def openly(owner, name):
    """The same step with the table lookup, while all else still scans."""
    step, table = getattr(owner, name), steps_for("table")

    def run(own, *arguments):
        if isinstance(own, Coder):
            own = copy(own)
            own._steps = table
        return step(own, *(table if isinstance(one, Steps) else one for one in arguments))

    return owner, name, run


def latest_by_index(self, marked, *values):
    places = (torch.arange(len(marked)) * marked).cummax(0).values
    return tuple(own[places] for own in values)


def select_by_index(one_hot, rows):
    chosen = one_hot.int().argmax(-1, keepdim=True).expand(*one_hot.shape[:-1], rows.shape[-1])
    return rows.gather(-2, chosen) * one_hot.sum(-1, keepdim=True)


def best_by_sorting(scores, allowed, count):
    order = (scores + 1000 * allowed).topk(count).indices
    return [(torch.arange(scores.shape[1]) == one[:, None]) & allowed for one in order.T]


def spoken_by_choice(self, of_messages, of_slots, keeps_own, spoken=Claims.spoken):
    keeps = keeps_own.view(-1, *[1] * (of_messages.ndim - 1))
    return torch.where(keeps, of_messages, spoken(self, of_messages, of_slots, keeps_own))


def positions_by_search(self, places):
    return torch.searchsorted(self._blocks[0].numbering[0][0], places.contiguous())


CONTROLS = {
    "extents": (openly(WordPiece, "locate"), "searchsorted"),
    "layout": ((NoteLayout, "latest", latest_by_index), "index"),
    "headings": ((tagger, "likeliest", lambda scores: scores.argmax(-1)), "argmax"),
    "assertions": ((tags, "likeliest", lambda scores: scores.argmax(-1)), "argmax"),
    "queue": (openly(Queue, "__init__"), "index_add_"),
    "a mention's pieces": ((slots, "select", select_by_index), "gather"),
    "glossary": (openly(Glossary, "forward"), "index_select"),
    "letters": (openly(Letters, "forward"), "index_select"),
    "defined abbreviations": ((finder, "select", select_by_index), "gather"),
    "a repeated name's vector": ((second_pass, "select", select_by_index), "gather"),
    "an entry's place": ((HiddenSearch, "positions", positions_by_search), "searchsorted"),
    "an entry's code": (openly(Coder, "entries"), "searchsorted"),
    "the coder's words": (openly(Coder, "read"), "searchsorted"),
    "a known code's vector": (openly(Coder, "read"), "index_select"),
    "a category's home": (openly(Coder, "propose"), "searchsorted"),
    "the coder's shelf": (openly(Coder, "propose"), "index_select"),
    "the coder's choice": ((coder, "_best", best_by_sorting), "topk"),
    "claims": ((Claims, "spoken", spoken_by_choice), "where"),
}


@pytest.mark.parametrize(("change", "operation"), CONTROLS.values(), ids=CONTROLS)
def test_any_step_done_in_the_plain_way_fails_this_check(guessing, key, change, operation):
    guessing.records([encrypt(PLAIN, key)], [key], **EVERYTHING)  # builds the public tables
    with mock.patch.object(*change):
        assert operation in trace(guessing, key, PLAIN)[0].misuses


def test_a_plain_lookup_of_known_names_fails_it(knowing, key, monkeypatch):
    knowing.records([encrypt(PLAIN, key)], [key], **EVERYTHING)
    terms = knowing._coder._terms
    plain = replace(terms, table=lambda names, _: terms.table(names, steps_for("table")))
    monkeypatch.setattr(knowing._coder, "_terms", plain)
    assert trace(knowing, key, "+liver fever")[0].misuses == {
        "searchsorted",
        "index",
        "index_select",
    }


def test_work_for_each_mention_fails_it(coded, key, monkeypatch):
    fill = finder.Finder._fill

    def just_enough(self, queue, notes, count, lookup):
        fill(self, queue, notes, max(queue.mentions.tolist()), lookup)
        return fill(self, queue, notes, count, lookup)

    monkeypatch.setattr(finder.Finder, "_fill", just_enough)
    found, _ = compare(coded, key, ["+fever", "+fever, +asthma"])
    assert {"operations differ", "Python sees different values"} <= found


def test_the_table_lookup_fails_it(guessing, key):
    own, message = guessing._finder, unlock(encrypt(PLAIN, key), key)
    with traced(torch.nn.ModuleList([own.encoder, own.tagger])) as seen:
        [chunk] = own.encoder.encode([message], "scan", keep_states=True)
        own.read(chunk, [slots_for(len(PLAIN))], "table")
    assert "index_select" in seen.misuses


def test_no_tokenizer_is_called_and_no_string_is_made(coded, key):
    """test_no_tokenizer.py shows that decrypt-then-embed fails this check."""
    envelopes = [encrypt(f"+{TEXT}", key, pad=False), encrypt(f"!{TEXT}, " * 3, key, pad=True)]
    list(coded.reconstruct(envelopes, key))  # builds the public tables
    with watching_calls() as seen:
        results = list(coded.reconstruct(envelopes, key, findings=True, evidence=True))
    assert seen == set()
    assert [len(result.findings) for result in results] == [1, 3]


@needs_valgrind
def test_the_compiled_loops_of_a_whole_reconstruction_pass_memcheck(coded, key, tmp_path):
    """test_machine_code.py has the controls."""
    envelopes = [encrypt("-fever\n!left lung injury, +aki", key)]
    coded.records(envelopes, [key], **EVERYTHING)
    with recorded_calls() as calls:
        coded.records(envelopes, [key], **EVERYTHING)
    assert {"rank", "_count_before", "_mark_edges"} < {name for _, name, *_ in calls}
    assert memcheck(calls, tmp_path) == ""
