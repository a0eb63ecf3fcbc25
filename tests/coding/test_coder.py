"""From envelopes to codes, with a tiny encoder, a tiny code list and a head that follows marks."""

from unittest import mock

import pytest

from stealth_model.answers.records import unpack
from stealth_model.crypto import Key, encrypt
from stealth_model.findings import finder
from tests.coding.tabular import RELEASE, coding_reconstructor
from tests.findings.reading import random_finder
from tests.service import other_client

KEY = Key.generate()
NOTES = {
    "+asthma": "J45.9",
    "+chronic asthma": "J45.20",
    "+chronic asthma with infection": "J45.21",
    "+chronic asthma without infection": "J45.20",
    "+injury of lung": "S27.39XA",
    "+left lung injury": "S27.31XA",
    "+injury of right lung": "S27.32XA",
    "+chronic injury of right lung": "S27.32XD",
    "+injury of left right lung": "S27.32XA S27.31XA",
    "+j45.21, +S27.32XD": "J45.21 S27.32XD",
    "+AKI": "N17",
    "+heart failure, +liver disorder": "K76 I50",
    "+fever, -asthma, !heart failure (HF), !HF": "I50",
    "^asthma": "Z82.5",
    "-asthma, %fever, ~heart failure": "",
    "Fever": "R50",
}


def ask(reconstructor, texts, **settings):
    envelopes = [encrypt(text, KEY, id="1") for text in texts]
    return list(reconstructor.reconstruct(envelopes, KEY, **settings))


def test_each_note_gets_its_billable_codes_with_no_option(coded):
    results = dict(zip(NOTES, ask(coded, NOTES), strict=True))
    assert {n: " ".join(one.code for one in r.codes) for n, r in results.items()} == NOTES
    for result in results.values():
        assert (result.code_set, result.findings) == (RELEASE, None)
        assert all(one.billable and not one.evidence for one in result.codes)


def test_only_unknown_names_need_the_second_pass_and_a_repeated_one_once(coded):
    typed, repeated = "+J45.21" * 2 + "+R50" * 6, "+kidney heart fever" * 3
    with mock.patch.object(finder, "rows_for_unknown", lambda _: 8):
        results = ask(coded, [typed, repeated], findings=True)
    assert [len(one.findings) for one in results] == [8, 3]
    assert all(f.entry for one in results for f in one.findings)
    assert not any(one.more_findings for one in results)


def test_an_unknown_name_with_no_room_is_reported_and_the_assessment_comes_first(coded):
    with mock.patch.object(finder, "rows_for_unknown", lambda _: 8):
        [result] = ask(coded, ["+kidney heart fever, !left lung lung injury"], findings=True)
    assert [f.entry and f.entry.cell("code") for f in result.findings] == [None, "S27.3"]
    assert result.more_findings and [one.code for one in result.codes] == ["S27.31XA"]


def test_a_typed_code_has_its_own_entry(coded):
    [result] = ask(coded, ["+J45.21"], findings=True)
    assert (result.entry.id, result.findings[0].entry.id) == ("J45.2", "J45.2")


def test_a_doubtful_code_keeps_its_alternatives(coded):
    [sure], [doubtful] = (
        ask(coded, ["+chronic asthma"], min_confidence=c)[0].codes for c in (0, 1)
    )
    assert not sure.review and "alternatives" not in sure.to_dict()
    assert (doubtful.code, doubtful.review) == ("J45.20", True)
    other = {"code": "J45.21", "description": "Chronic asthma with infection"}
    assert other in doubtful.to_dict()["alternatives"]


@pytest.mark.parametrize("head", [{}, {"finder": random_finder}], ids=["marked", "random"])
def test_the_hidden_and_the_open_search_give_the_same(tiny_encoder, tiny_list, head):
    def outline(lookup):
        reconstructor = coding_reconstructor(tiny_encoder, tiny_list, lookup=lookup, **head)
        for result in ask(reconstructor, [*NOTES, "", "中 文 字"], findings=True, evidence=True):
            yield result.codes_only("id"), [one.proposal for one in result.findings or ()]

    hidden = list(outline("scan"))
    assert hidden == list(outline("table"))
    assert sum(len(proposals) for _, proposals in hidden) > 10


def test_a_record_says_beside_a_finding_s_side_whether_it_is_chronic(coded):
    note = encrypt("+chronic injury of right lung, +chronic asthma, +left lung injury", KEY)
    [record] = coded.records([note], [KEY], findings=True, codes=True)
    wanted = [("right", True), (None, True), ("left", False)]
    assert [(f.proposal.side, f.proposal.is_chronic) for f in unpack(record).findings] == wanted
    assert [(f["side"], f["chronic"]) for f in other_client.answer(record)["findings"]] == wanted


def test_a_record_holds_only_what_was_asked_for(coded):
    def record(note, **asked):
        return coded.records([encrypt(note, KEY)], [KEY], top_k=1, **asked)[0]

    here, there = "+fever, +asthma,   ", "   +fever, +asthma,"
    assert record(here, findings=True, codes=True) == record(there, findings=True, codes=True)
    assert record(here, codes=True, evidence=True) != record(there, codes=True, evidence=True)
    assert b"J459" in record(here, codes=True) and b"J459" not in record(here, findings=True)
    assert b"S2731XA" in record("+injury of left lung", codes=True)
    assert record(here, codes=True).count(b'"code"') == record(here).count(b'"code"')
    assert [one.evidence for one in unpack(record(here, findings=True)).findings] == [None] * 2
