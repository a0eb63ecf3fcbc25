"""A file as people save it gives what a clean one does, or a message that names the cause."""

import datetime
import gzip
import io
import random
from itertools import islice

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from stealth_model.data import (
    Record,
    column_names,
    decoding,
    read_records,
    spreadsheet_safe,
    workbook,
)
from stealth_model.errors import StealthError

HEADER = ["id", "text", "code"]
ROWS = [["007", "Ménière’s disease, left", "E10"], ["b", "NA", "007"], ["b", "null", "1E5"]]
CLEAN = [Record(row_id, text, {"code": code}) for row_id, text, code in ROWS]
CSV = 'id,text,code\n007,"Ménière’s disease, left",E10\nb,NA,007\nb,null,1E5\n'
JSONL = "".join(f'{{"id": "{i}", "text": "{text}", "code": "{code}"}}\n' for i, text, code in ROWS)


class Pipe(io.RawIOBase):
    """Cannot seek, and gives a few bytes at a time, which splits characters and line ends."""

    def __init__(self, content, step=3):
        self.content, self.step = io.BytesIO(content), step

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.content.readinto(memoryview(buffer)[: self.step])


def read(content, name="a.csv", **options):
    content = content.encode() if isinstance(content, str) else content
    return list(read_records(io.BytesIO(content), name=name, **options))


def texts(content, name="a.csv", **options):
    return [record.text for record in read(content, name, **options)]


def joined(separator):
    return "".join(separator.join(row) + "\n" for row in [HEADER, *ROWS])


def xlsx(*sheets, edit=lambda book: None):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(stream)
    return stream.getvalue()


def parquet(columns):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), stream)
    return stream.getvalue()


SAVED = {
    "clean.csv": CSV,
    "BOM.CSV": CSV.encode("utf-8-sig"),
    **{f"{e}.csv": CSV.encode(e) for e in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": joined(";"),
    "spaces.csv": joined(" ; "),
    "stated.csv": "sep=;\n" + joined(";"),
    "tabs.tsv": joined("\t"),
    "excel-unicode.txt": joined("\t").encode("utf-16"),
    "title.csv": "Ward 3, March\n\n" + CSV,
    "details.csv": "Export,,\nName,Ward 3,\n,,\n" + CSV,
    "blank-rows.csv": CSV.replace("\nb,NA", "\n\n,,\n  \nb,NA") + ",,\n\n",
    "capitals.csv": CSV.replace("id,text", "ID, Text "),
    "trailing-separator.csv": CSV.replace("\n", ",\n"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "capitals.jsonl": JSONL.replace('"text": "NA"', '"Text": "NA"'),
    "array.json": "[\n" + ",\n".join(JSONL.splitlines()) + "]",
    "table.parquet": parquet(dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))),
    "book.xlsx": xlsx([["Read me"]], [["Ward 3"], [], HEADER, ROWS[0], [], *ROWS[1:]]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_saved_equals_the_clean_one(name, tmp_path):
    content = SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode()
    path = tmp_path / f"Мои файлы (2) {name}"
    path.write_bytes(content)
    assert list(read_records(path)) == CLEAN
    assert list(read_records(io.BufferedReader(Pipe(content)))) == CLEAN


def test_plain_text_is_numbered_by_line():
    records = read("PAR1 defect\r\n\r\nnote, with\u2028comma \r\n\r\n", "a.txt")
    assert records == [
        Record("1", "PAR1 defect"),
        Record("2", ""),
        Record("3", "note, with\u2028comma"),
    ]


@pytest.mark.parametrize("first", ["text", "fever, cough", "{unclosed", '"Quoted', "[1] Smith"])
def test_a_first_line_of_prose_is_not_taken_for_a_header(first):
    assert texts(f"{first}\nsecond\n", "a.txt") == [first, "second"]
    if first != "text":
        assert texts(f"{first}\nsecond\n", None) == [first, "second"]


def test_quotes_and_separators_inside_texts():
    assert texts('id,text\n1,"two\r\n\r\nlines, ""quoted"""\n') == ['two\r\n\r\nlines, "quoted"']
    assert texts('text\nfever, cough; pain\n""\nlast\n') == ["fever, cough; pain", "", "last"]
    assert texts('id\ttext\n1\t"Fine" she said\n', "a.tsv") == ['"Fine" she said']
    assert texts("id,text\n1," + "x" * 200_000) == ["x" * 200_000]


def test_an_empty_text_or_id_shifts_no_other_row():
    assert read("text,code\na,1\n,2\nc,3\n")[1:] == [
        Record("2", "", {"code": "2"}),
        Record("3", "c", {"code": "3"}),
    ]
    assert [record.id for record in read("id,text\n2,a\n,b\n")] == ["2", "row-2"]


def test_the_text_column_is_found_or_named():
    assert texts("code,description\nA00,Cholera\n") == ["Cholera"]
    assert texts("id,remark\n1,fever\n") == texts("id,remark\n1,fever\n", None) == ["fever"]
    assert texts("Notes\n\ntext\nfever\n") == ["fever"]
    assert texts(",sentence,label\n0,fever,x\n") == ["fever"]
    assert read("Report\nMRN,Remark\n007,fever\n", column="remark", id_column="mrn") == [
        Record("007", "fever")
    ]
    assert texts("a,b\n1,text\n2,note\n", column="b") == ["text", "note"]


def test_json_values_are_kept_as_typed():
    line = '{"id": 7, "text": "cut \\ud83d", "code": 250.10, "a": null, "b": [true, "é"]}'
    fields = {"code": "250.10", "a": "", "b": '[true, "é"]'}
    assert read(line, "a.jsonl") == [Record("7", "cut \ufffd", fields)]


def test_typed_cells_are_read_as_they_are_shown():
    def edit(book):
        sheet = book.worksheets[1]
        sheet["A2"].number_format, sheet["C2"].number_format = "000", "0.00"

    rows = [[*HEADER, "seen"], [7, "a_x000D_b", 250.1, datetime.date(2026, 3, 1)]]
    fields = {"code": "250.10", "seen": "2026-03-01"}
    assert read(xlsx(rows, edit=edit), "a.xlsx") == [Record("007", "a\rb", fields)]
    columns = {"id": [7.0, float("nan")], "text": ["a", None]}
    assert read(parquet(columns), None) == [Record("7", "a"), Record("row-2", "")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "mac-roman") for text in ("Sjögren", "Ménière disease", "Crohn’s disease")),
        *((text, "cp1252") for text in ("Sjögren", "Crohn’s disease", "50 µg daily", "½ tablet")),
        ("boleść głowy", "cp1250"),
        ("головная боль", "cp1251"),
        ("頭痛と発熱", "cp932"),
    ],
)
def test_a_code_page_is_found(text, encoding):
    assert texts(f"id,text\r1,{text}\r".encode(encoding)) == [text]


def test_a_character_that_two_reads_share_is_whole():
    assert texts("a" * (2**16 - 1) + "é\n", "a.txt")[0][-2:] == "aé"


def test_a_percentage_stays_one():
    cells = [(0.125, "0.0%"), (0.125, "0%"), (0.07, "0.00%"), (-1, "0%;[Red]-0%"), (5, '0.0"%"')]

    def edit(book):
        for row, (_, pattern) in enumerate(cells, start=2):
            book.worksheets[1].cell(row, 1).number_format = pattern

    content = xlsx([["text"], *([value] for value, _ in cells)], edit=edit)
    assert texts(content, "a.xlsx") == ["12.5%", "12.5%", "7.00%", "-100%", "5"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xlsx", xlsx([["note"], ["a"], [], ["c"], [], [""]])),
        ("a.csv", "note\r\na\r\n\r\nc\r\n\r\n"),
        ("a.csv", "note\r\r\na\r\r\n\r\r\nc\r\r\n"),
    ],
    ids=["sheet", "csv", "doubled line ends"],
)
def test_a_blank_row_of_one_column_keeps_its_number(name, content):
    rows = [(record.id, record.text) for record in read(content, name)]
    assert rows == [("1", "a"), ("2", ""), ("3", "c")]


@pytest.mark.parametrize("header", ["x,x (3),x", "x,x,x (2)", ",column 1,column 1 (2)", "x,x,x"])
def test_repeated_names_lose_no_column(header):
    stream = io.BytesIO()
    table = pyarrow.table([[cell] for cell in "123a"], [*header.split(","), "note"])
    pyarrow.parquet.write_table(table, stream)
    for [record] in read(f"{header},note\n1,2,3,a\n"), read(stream.getvalue(), "a.parquet"):
        assert (record.text, list(record.fields.values())) == ("a", ["1", "2", "3"])


@pytest.mark.parametrize(
    "other",
    [
        [["Read me"], ["Exported in March"]],
        [["Notes"], ["Exported in March"]],
        [["id", "ward"], ["7", "A"]],
        [["Field", "Description"], ["Number", "The patient's"]],
        [["Column", "Comment"], ["MRN", "The patient's"], ["note", "As typed"], ["Remark", "Too"]],
    ],
)
def test_the_sheet_with_a_usual_column_is_read_and_never_one_that_explains_it(other):
    assert texts(xlsx(other, [["MRN", "note"], ["7", "fever"]]), "a.xlsx") == ["fever"]
    with pytest.raises(StealthError, match="`sheet`"):
        read(xlsx(other, [["MRN", "Remark"], ["7", "fever"]]), "a.xlsx")


def test_an_accent_after_much_ascii_still_decides_the_encoding():
    assert texts(("a" * 99 + "\n").encode() * 2000 + "café".encode("cp1252"), "a.txt")[-1] == "café"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,question,note\n1,a,secret\n", "`column`. Its columns are 'id', 'question'"),
        ("a.csv", "secret,one\nsecret,two\n", "does not name the columns"),
        ("a.csv", "secret\nsecret two\n", "does not name the columns"),
        ("a.csv", "text,text\na,secret\n", "two columns named"),
        ("a.csv", "id,text\n1,a\n2,secret, more\n", "Line 3 .* no column name"),
        ("a.csv", 'id,text\n1,a\n2,"secret\n3,c\n', "line 3 .* quote mark"),
        ("a.csv", "```\ntext\nsecret\n```\n", "code fence"),
        ("a.json", '```json\n[{"text": "secret"}]\n```\n', "code fence"),
        ("a.txt", "secret é\n".encode() * 9999 + "é\n".encode("cp1252"), "Save it as UTF-8"),
        ("a.txt", "secret".encode("utf-16")[:-1], "Save it as UTF-8"),
        ("a.jsonl", '{"text": "a"}\n{"text": "secret', "Line 2 .* not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n["secret"]', "Line 2 .* not an object"),
        ("a.xls", b"\xd0\xcf\x11\xe0secret", "an .xls workbook"),
        ("a.xlsx", "secret", "not a whole .xlsx"),
        ("a.xlsx", xlsx([["text"], ["secret"]], [["text"], ["b"]]), "several sheets, and 2"),
        ("a.parquet", SAVED["table.parquet"][:-9], "not a whole Parquet"),
        ("a.csv.gz", SAVED["packed.csv.gz"][:-9], "cut short"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_an_ambiguity_is_named_without_showing_a_text(name, content, message):
    with pytest.raises(StealthError, match=message) as caught:
        read(content, name)
    assert "secret" not in str(caught.value)


def test_a_path_that_is_no_file(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(StealthError, match="Cannot read"):
            list(read_records(path))


def test_limits_stop_the_reader_early(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_LINE_CHARACTERS", 1000)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    stream = io.BytesIO(b"x" * 1_000_000)
    with pytest.raises(StealthError, match=r"Line 1 .* is over"):
        list(read_records(stream))
    assert stream.tell() < 100_000
    with pytest.raises(StealthError, match="unpacks to over"):
        read(SAVED["book.xlsx"], "a.xlsx")


@pytest.mark.parametrize(("name", "line"), [("a.csv", b"text\n"), ("a.jsonl", b'{"text":"a"}\n')])
def test_rows_stream(name, line):
    stream = io.BytesIO(line * 200_000)
    assert len(list(islice(read_records(stream, name=name), 100))) == 100
    assert stream.tell() < 100_000


def test_column_names_leaves_the_stream_ready_to_read():
    stream = io.BytesIO(SAVED["title.csv"].encode())
    assert column_names(stream, name="a.csv") == HEADER
    assert list(read_records(stream, name="a.csv")) == CLEAN


@pytest.mark.parametrize("name", ["clean.csv", "lines.jsonl", "table.parquet", "book.xlsx"])
def test_a_fuzzed_file_is_read_or_refused_in_one_line(name):
    generator, refusals = random.Random(name), 0
    for _ in range(100):
        content = bytearray(SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode())
        for _ in range(generator.randint(1, 3)):
            content[generator.randrange(len(content))] = generator.choice(b'\0\n",;{[\xe9\xff1')
        try:
            records = read(bytes(content), name)
        except StealthError as error:
            assert "\n" not in str(error)
            refusals += 1
        else:
            assert all(type(record.id) is type(record.text) is str for record in records)
    assert refusals > 0


def test_formulas_are_made_text():
    cells = ["=1+1", " @SUM(A1)", "+1", "-1", "\t1", "E10", "a=b", ""]
    expected = ["'=1+1", "' @SUM(A1)", "'+1", "'-1", "'\t1", "E10", "a=b", ""]
    assert [spreadsheet_safe(cell) for cell in cells] == expected
