from pathlib import Path

import pytest

from stealth_model.answers.records import unpack
from stealth_model.errors import StealthError

RECORD = (Path(__file__).parent / "record-v1.bin").read_bytes()


def test_version_1_opens():
    result = unpack(RECORD, "7")
    assert (result.id, result.status, result.confidence) == ("7", "related", 0.42)
    assert [(c.id, c.text, c.score) for c in result.candidates] == [("a", "fièvre", 0.75001)]
    assert [other.fields for other in result.tied] == [{"code": "R51"}]
    found = [(f.assertion, f.status, f.entry and f.entry.id, f.confidence) for f in result.findings]
    assert found == [("absent", "match", "b", 0.99), ("family", "no_match", None, 0.01)]
    assert result.more_findings


def test_a_newer_or_damaged_record_is_refused():
    with pytest.raises(StealthError, match="newer format"):
        unpack(b"\2" + RECORD[1:])
    for damaged in (
        b"",
        RECORD[:-1],
        RECORD.replace(b"R50", b'R"0'),
        RECORD[:16] + b"\x09" + RECORD[17:],
    ):
        with pytest.raises(StealthError, match="damaged"):
            unpack(damaged)
