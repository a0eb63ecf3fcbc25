"""`stealth index --add` and `--remove` never leave an old answer in force unnoticed."""

import io
import sys

import pytest

from stealth_model.retrieval import Index


def rows():
    return {row.id: (row.text, row.fields.get("code")) for row in Index.load("index")}


def pipe(monkeypatch, content):
    stream = io.TextIOWrapper(io.BufferedReader(io.BytesIO(content.encode())))
    monkeypatch.setattr(sys, "stdin", stream)


@pytest.mark.parametrize("source", ["new.csv", "-"])
def test_a_taken_id_is_refused_without_replace(stealth, project, monkeypatch, source):
    def add(lines, *options):
        (project / "new.csv").write_text(f"id,text,code\n{lines}")
        pipe(monkeypatch, f"id,text,code\n{lines}")
        return stealth(f"index {source} --out index --add", *options)

    assert add("1,fever,R50\n").status == add("1,fever,R50\n").status == 0
    before = rows()
    refused = add("2,asthma,J45\n1,fever,R99\n")
    assert refused.status == 1 and "id '1'. Give --replace" in refused.error
    assert rows() == before
    assert add("2,asthma,J45\n1,fever,R99\n", "--replace").status == 0
    assert rows() == before | {"1": ("fever", "R99"), "2": ("asthma", "J45")}


@pytest.mark.parametrize("header", ["text,code\n", "id,text,code\n,"])
def test_rows_without_ids_are_numbered_on_and_known_by_their_text(stealth, project, header):
    def add(line, *options):
        (project / "new.csv").write_text(f"{header}{line}\n")
        return stealth("index new.csv --out index --add", *options)

    expected = rows() | {"5": ("fever", "R50"), "6": ("asthma", "J45")}
    assert [add(line).status for line in ("fever,R50", "asthma,J45", "fever,R50")] == [0] * 3
    assert "the text of row '5'" in add("fever,R99").error
    assert "--id-column" in add("fever,R99", "--replace").error
    assert rows() == expected


def test_one_mistyped_value_stops_a_removal(stealth, project):
    before = rows()
    assert "the id 'f2'" in stealth("index --out index --remove k1 --remove f2").error
    assert rows() == before


def test_an_index_is_written_over_only_when_asked(stealth, project, tiny_reference):
    (project / "new.csv").write_text("id,text\nn1,fever\n")
    line, before = "index new.csv --out index", (project / "index/index.json").read_bytes()
    refused = stealth(f"{line} --reference", tiny_reference)
    assert refused.status == 2
    assert "--add" in refused.error and "--replace" in refused.error
    assert "--replace" in stealth("calibrate corpus.csv --index icd10 --out index").error
    assert (project / "index/index.json").read_bytes() == before
    assert "with 1 rows" in stealth(f"{line} --replace --reference", tiny_reference).err
