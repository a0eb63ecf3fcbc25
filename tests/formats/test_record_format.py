from pathlib import Path

import pytest

from stealth_model.answers.records import unpack
from stealth_model.errors import StealthError
from tests.service import other_client

V1, V2 = (Path(__file__).with_name(f"record-v{version}.bin").read_bytes() for version in (1, 2))


def test_version_1_opens():
    result = unpack(V1, "7")
    assert (result.id, result.status, result.confidence) == ("7", "related", 0.42)
    assert [(c.id, c.text, c.score) for c in result.candidates] == [("a", "fièvre", 0.75001)]
    assert [other.fields for other in result.tied] == [{"code": "R51"}]
    found = [(f.assertion, f.status, f.entry and f.entry.id, f.confidence) for f in result.findings]
    assert found == [("absent", "match", "b", 0.99), ("family", "no_match", None, 0.01)]
    assert result.more_findings


def test_version_2_opens_here_and_in_the_other_client():
    wanted = [
        ("historical", False, "R50", [4, 9], ["R50", "K76"], None, 0.92),
        (
            "present",
            True,
            "S27.3#1",
            [12, 31],
            ["S2731XA", "S2739XA", "S2732XA", "I50"],
            "left",
            0.9,
        ),
        ("possible", False, "J45.2", [34, 40], ["J4521"], "typed", 0.99),
    ]
    result, other = unpack(V2), other_client.answer(V2)
    assert (result.status, result.confidence, result.assessed) == ("no_match", 0.01, True)
    assert (other["status"], other["confidence"], other["assessed"]) == ("no_match", 0.01, True)
    assert [one.to_dict() for one in result.candidates] == other["candidates"]
    for one, theirs, values in zip(result.findings, other["findings"], wanted, strict=True):
        place, own = [one.evidence.start, one.evidence.end], one.proposal
        proposal = [own.code, *own.alternatives], own.side, own.confidence
        assert (one.assertion, one.addressed, one.entry.id, place, *proposal) == values
        assert (own.is_chronic, theirs.pop("chronic")) == (False, False)
        assert tuple((theirs | {"entry": theirs["entry"]["id"]}).values()) == values


@pytest.mark.parametrize("record", [V1, V2], ids=["1", "2"])
def test_a_newer_or_damaged_record_is_refused(record):
    with pytest.raises(StealthError, match="newer format"):
        unpack(b"\3" + record[1:])
    for damaged in (
        b"",
        record[:-1],
        record.replace(b"R50", b'R"0'),
        record[:16] + b"\x09" + record[17:],
    ):
        with pytest.raises(StealthError, match="damaged"):
            unpack(damaged)
