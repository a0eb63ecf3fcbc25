"""A file is read rightly, or refused with the name of the argument that then reads it rightly."""

import io
import json
import os
from pathlib import Path

import pytest

from stealth_model.data import column_names, decoding, json_rows, load_records, read_records
from stealth_model.data.reading import open_table
from stealth_model.errors import StealthError, UsageError
from tests.data.test_reading import read, texts, xlsx

INPUTS = Path(os.environ.get("STEALTH_INPUTS") or Path(__file__).parents[3] / "shared" / "inputs")
SETTLED_BY = {
    "lines-id.stdin": {"file_format": "text"},
    "table.stdin": {"file_format": "csv"},
    "tabs.txt": {"file_format": "csv"},
    "row-like-header.csv": {"column": "Complaint"},
    "no-header.csv": {"header_row": 0, "column": "2"},
    "quote-marks.tsv": {"quoting": "none"},
    "one-column.xlsx": {"header_row": 1},
    "dictionary-sheet.xlsx": {"sheet": "Data"},
}
TWO = ["secret", "b"]


def settled(content, name, options):
    """The records under `options`, once the file is refused without them."""
    with pytest.raises(StealthError) as caught:
        read(content, name)
    assert all(f"`{option}" in str(caught.value) for option in options)
    assert "secret" not in str(caught.value)
    return read(content, name, **options)


def test_files_that_are_easy_to_misread():
    if not INPUTS.is_dir():
        pytest.skip("the sample files are absent: set STEALTH_INPUTS")
    cases = list(map(json.loads, (INPUTS / "expected.jsonl").read_text("utf-8").splitlines()))
    assert {case["file"] for case in cases if case["may_ask"]} >= SETTLED_BY.keys()
    for case in cases:
        file = case["file"]
        content, name = (INPUTS / file).read_bytes(), None if file.endswith(".stdin") else file
        options = SETTLED_BY.get(file)
        records = settled(content, name, options) if options else read(content, name)
        assert [record.text for record in records] == case["texts"], file
        assert "ids" not in case or [record.id for record in records] == case["ids"], file


@pytest.mark.parametrize(
    "cell",
    ["text", "id", "a, text, message, or note", "id;text;code", "id|text", "id,text,code", "a\tb"],
)
@pytest.mark.parametrize("separator", ",;|")
@pytest.mark.parametrize("header", [("id", "text"), ("question", "answer"), ("MRN", "Remark")])
def test_a_cell_changes_neither_the_separator_nor_the_header(header, separator, cell):
    written = f'"{cell}"' if separator in cell else cell
    rows = [header, ("1", "a"), ("2", written), ("3", '"x\n\nid;text;code\nid,text,code"')]
    content = "".join(separator.join(row) + "\n" for row in rows)
    assert column_names(io.BytesIO(content.encode()), name="a.csv") == list(header)
    assert texts(content, column=header[1])[:2] == ["a", cell]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "Note,every ward\n\nid,text\n1,a\n", ["a"]),
        ("a.csv", "Format,text\n\nid,text\n1,a\n", ["a"]),
        ("a.csv", "Exported,2026-03-01\nBy,Ann\n\nMRN,Diagnosis\n1,a\n", ["a"]),
        ("a.csv", "Ward 3, March\nid;text\n1;a\n", ["a"]),
        ("a.csv", "Exported,2026-03-01\ntext,label\na,x\n", ["a"]),
        (None, "Report\nMRN, text\n1, a\n", ["a"]),
        ("a.csv", "Ward,A\nBy,Ann\n\ncode,description\n1,a\n", ["a"]),
        ("a.csv", "id,text\r\r\n1,a\r\r\n2,text\r\r\n", ["a", "text"]),
        ("a.csv", "message\ncall, text, or note\nb\n", ["call, text, or note", "b"]),
        ("a.tsv", 'id\ttext\n1\t"two\nlines"\n', ["two\nlines"]),
        (None, "a\nnote, code\nb\n", ["a", "note, code", "b"]),
        (None, "a\nnote,code\nb\n", ["a", "note,code", "b"]),
        (None, "a, b\nc, d\n", ["a, b", "c, d"]),
        ("a.txt", "id,text\n1,a\n", ["a"]),
        ("a.json", '{"total": 1, "rows": [{"text": "a"}]}', ["a"]),
        (None, '{\n"rows": [\n{"text": "a"}\n]\n}', ["a"]),
        ("a.json", '{"id": {"5": 1, "6": 2}, "text": {"5": "a", "6": "b"}}', ["a", "b"]),
        ("a.json", '{"text": ["a", "b"]}', ["a", "b"]),
        ("a.json", '{"text": "a", "spans": [{"start": 0}]}', ["a"]),
        ("a.csv", "text\n38°C\nCrohn’s\n".encode("cp1252"), ["38°C", "Crohn’s"]),
        ("a.txt", "«\xa0fièvre, santé\xa0»".encode("cp1252"), ["«\xa0fièvre, santé\xa0»"]),
    ],
)
def test_one_reading_fits(name, content, expected):
    assert texts(content, name) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        (None, "id, secret\nb, c\n", {"file_format": "text"}, ["id, secret", "b, c"]),
        (None, "a\nID, name\nb\n", {"file_format": "text"}, ["a", "ID, name", "b"]),
        ("a.csv", "Week 1,Via\nsecret,text\n", {"header_row": 2}, []),
        (None, "question,answer\nsecret,x\nb,y\n", {"file_format": "csv"}, TWO),
        ("a.txt", "MRN\tNote\n1\tsecret\n2\tb\n", {"file_format": "tsv"}, TWO),
        ("a.csv", "secret\nb\n", {"header_row": 0}, TWO),
        ("a.csv", "secret,x\nb,text\n", {"header_row": 0, "column": "1"}, TWO),
        ("a.csv", "Ticket,Remark,Via\n1,secret,note\n2,b,text\n", {"column": "remark"}, TWO),
        ("a.csv", "question,via\nsecret,phone\n\nb,text\n", {"header_row": 1}, TWO),
        ("a.csv", "Query,open\nBy,Ann\n\nid,text\n1,secret\n2,b\n", {"header_row": 4}, TWO),
        ("a.tsv", 'id\ttext\n1\t"secret\n2\tb"\n', {"quoting": "none"}, ['"secret', 'b"']),
        ("a.tsv", 'id\ttext\n1\t"secret\n2\tb"\n', {"quoting": "csv"}, ["secret\n2\tb"]),
        ("a.txt", '{"id": 1, "text": "secret"}\n', {"file_format": "json"}, TWO[:1]),
        ("a.json", '{"text": "secret", "a": [{"text": "b"}]}', {"file_format": "jsonl"}, TWO[:1]),
        ("a.xlsx", xlsx([["text"], ["a"]], [["text"], ["b"]]), {"sheet": "sheet2"}, ["b"]),
        ("a.xlsx", xlsx([["Remark"], ["secret"], ["b"]]), {"header_row": 1}, TWO),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_two_readings_fit_and_an_argument_settles_it(name, content, options, expected):
    assert [record.text for record in settled(content, name, options)] == expected


def test_a_table_with_no_header_takes_no_separator_from_a_text():
    with pytest.raises(StealthError, match="`separator`"):
        read("7;a, b, c\n", header_row=0, column="2")
    [record] = read("7;a, b, c\n", header_row=0, separator=";", column="2", id_column="1")
    assert (record.id, record.text) == ("7", "a, b, c")


def test_a_number_keeps_the_marks_of_its_format():
    def edit(book):
        for row, pattern in enumerate(["000\\-00", '"MRN "000', "(000) 0-0"], start=2):
            book.worksheets[1].cell(row, 1).number_format = pattern

    content = xlsx([["id", "text"], [1234, "a"], [12345, "b"], [7, "c"]], edit=edit)
    assert [row.id for row in read(content, "a.xlsx")] == ["012-34", "MRN 12345", "(000) 0-7"]


def test_every_reader_takes_the_arguments(tmp_path):
    path = tmp_path / "a.dat"
    path.write_bytes("x^y\nMRN^Боль\n7^да\n".encode("koi8-r"))
    options = {"text_encoding": "koi8-r", "header_row": 2, "separator": "^"}
    assert column_names(path, **options) == ["MRN", "Боль"]
    for reader in (read_records, load_records):
        assert [row.text for row in reader(path, column="боль", **options)] == ["да"]
    with open_table(path, **options) as table:
        assert list(table.rows) == [{"MRN": "7", "Боль": "да"}]


@pytest.mark.parametrize(
    "options",
    [
        {"file_format": "xml"},
        {"text_encoding": "hex"},
        {"header_row": -1},
        {"separator": "tab"},
        {"quoting": "all"},
    ],
)
def test_an_impossible_argument_is_named(options):
    with pytest.raises(UsageError, match=f"`{next(iter(options))}`"):
        read("text\na\n", **options)


def test_an_absent_sheet_or_header_is_named():
    with pytest.raises(StealthError, match="no sheet 'Data'"):
        read(xlsx([["text"], ["a"]]), "a.xlsx", sheet="Data")
    with pytest.raises(StealthError, match=r"Line 9 .* names no column"):
        read("text\na\n", header_row=9)
    with pytest.raises(StealthError, match="no header in its first 10,000 lines"):
        read("\n" * 20_000 + "text\na\n")


@pytest.mark.parametrize("name", ["a.json", None])
def test_a_json_array_on_one_line_has_the_limit_of_a_document(name, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_LINE_CHARACTERS", 1000)
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT_CHARACTERS", 2000)
    assert len(read(json.dumps([{"text": "a"}] * 100), name)) == 100
    for indent in (None, 1):
        with pytest.raises(StealthError, match=r"JSON .*over 64 MiB"):
            read(json.dumps([{"text": "a"}] * 200, indent=indent), name)


def test_a_huge_cell_is_called_that():
    with pytest.raises(StealthError, match=r"A cell at line 2 .* over 32 MiB"):
        read('id,text\n1,"' + ("x" * 2**20 + "\n") * 33 + '"\n')
