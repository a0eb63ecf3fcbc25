"""A file that is saved while it is read gives rows of one version, or the reading stops."""

import gzip
import io
import os
import random
import sys

import pyarrow
import pyarrow.parquet
import pytest

from stealth_model.crypto import read_envelopes
from stealth_model.data import read_records
from stealth_model.errors import StealthError
from tests.data.test_reading import xlsx

NOTES = [random.Random(row).randbytes(100).hex() for row in range(1500)]


def saved(name, notes):
    if name.endswith("xlsx"):
        return xlsx([["text"], *([note] for note in notes)])
    if name.endswith("parquet"):
        stream = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.table({"text": notes}), stream, row_group_size=100)
        return stream.getvalue()
    content = "\n".join(["text", *notes]).encode()
    return gzip.compress(content) if name.endswith("gz") else content


def write_earlier(path, content):
    path.write_bytes(content)
    os.utime(path, (0, 0))  # a test can write twice within one tick of the file system's clock


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.xlsx", "a.parquet"])
def test_a_file_that_is_rewritten_never_gives_the_new_rows(name, tmp_path):
    write_earlier(path := tmp_path / name, saved(name, NOTES))
    records = read_records(path)
    found = [next(records).text]
    path.write_bytes(saved(name, NOTES[::-1]))
    try:
        for record in records:
            found.append(record.text)
    except StealthError as error:
        assert "changed while it was being read" in str(error)
        assert found == NOTES[: len(found)]
    else:
        assert found == NOTES


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced")
def test_a_file_that_is_replaced_is_read_to_its_end(tmp_path):
    write_earlier(path := tmp_path / "a.csv", saved("a.csv", NOTES))
    records = read_records(path)
    first = next(records)
    (tmp_path / "new").write_bytes(saved("a.csv", NOTES[::-1]))
    (tmp_path / "new").replace(path)
    assert [record.text for record in (first, *records)] == NOTES


@pytest.mark.parametrize("reader", [read_records, read_envelopes])
def test_a_file_behind_standard_input_that_is_cut_short_stops(reader, tmp_path, monkeypatch):
    write_earlier(path := tmp_path / "a", saved("a", NOTES))
    with path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        next(rows := reader("-"))
        path.write_bytes(b"")
        with pytest.raises(StealthError, match="standard input changed"):
            list(rows)
