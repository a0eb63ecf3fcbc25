"""A table is never read as a text a line, which would send its record numbers as text."""

import io
from itertools import product

import pytest

from stealth_model.data import read_records, sources
from stealth_model.errors import StealthError
from tests.data.test_reading import texts

BODIES = {
    "even": [["70011", "fever"], ["70012", "cough"]],
    "comma in a note": [["70011", "fever"], ["70012", "cough, dry"], ["70013", "rash"]],
    "comma in the only note": [["70011", "fever, high"]],
    "short row": [["70011", "fever"], ["70012"], ["70013", "rash"]],
    "note of many lines": [["70011", '"a\nb\nc\nd\ne"'], ["70012", "cough, dry"]],
    "number last": [["fever, high", "70011"], ["cough", "70012"]],
}


@pytest.fixture
def slowly(monkeypatch):
    """Records from a pipe that pauses after every line, and the lines that it has yet to send."""
    monkeypatch.setattr(sources, "_is_silent", lambda stream, seconds: True)

    def read(content, **options):
        unsent = content.encode().splitlines(keepends=True)
        pipe = sources.stream_of(iter(lambda: unsent.pop(0) if unsent else b"", b""))
        return read_records(pipe, **options), unsent

    return read


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("separator", [",", ", ", ";", "; ", "\t", "|", " | "])
def test_a_record_number_is_never_part_of_a_text(separator, body, slowly):
    headers = [[], ["MRN", "note"], ["MRN", "Remark"], ["Patient", "Seen for"], ["id", "text"]]
    for title, header in product(["", "\n", "Ward A\n", "Ward A\nMarch\n\n"], headers):
        rows = filter(None, [header, *BODIES[body]])
        content = title + "".join(separator.join(row) + "\n" for row in rows)
        whole = (read_records(io.BytesIO(content.encode()), name=name) for name in (None, "a.txt"))
        for records in *whole, slowly(content)[0]:
            try:
                for record in records:
                    # Under a header, the number is the text only where the file says that it is.
                    assert "7001" not in record.text or record.text.isdigit(), content
            except StealthError as error:
                assert "7001" not in str(error)


@pytest.mark.parametrize(
    "lines",
    [
        ["fever, cough", "pain, left knee", "Asthma, unspecified"],
        ["temperature 38,5 today", "rash", "takes 1,000 mg"],
        ["fever,cough"],
        ["T2DM, poorly controlled", "CKD3, stable"],
        ["fever", "cough,cold", "rash", "gout", "itch", "Appendectomy, 2004"],
    ],
)
def test_prose_is_still_prose(lines, slowly):
    content = "\n".join(lines) + "\n"
    assert texts(content, None) == texts(content, "a.txt") == lines
    assert [record.text for record in slowly(content)[0]] == lines


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,text\n7,fever\n", {}),
        ("\n\nMRN, text\n7, fever\n", {}),
        ("Notes\nid,text\n7,fever\n", {"file_format": "csv"}),
        ("a\nb\nMRN,note\n7,fever\n", {"header_row": 3}),
        ("fever\n", {}),
    ],
)
def test_a_slow_pipe_gives_each_row_as_it_comes(content, options, slowly):
    records, unsent = slowly(content + "8,cough\n", **options)
    assert (next(records).text, unsent) == ("fever", [b"8,cough\n"])


def test_a_pipe_that_pauses_after_an_unusual_header_gives_no_text(slowly):
    with pytest.raises(StealthError, match="could be a table"):
        next(slowly("Patient,Remark\n7,fever\n")[0])


@pytest.mark.parametrize("gap", [" ", "    ", ":"])
def test_columns_that_are_set_by_spaces_are_not_prose(gap):
    with pytest.raises(StealthError, match="could be a table"):
        texts(f"MRN{gap}note\n70011{gap}fever\n70012{gap}cough\n", None)


def test_a_title_does_not_make_whole_rows_into_texts():
    content = "Notes\nMRN,Remark\n70011,fever\n"
    with pytest.raises(StealthError, match=r"Line 1 .* a header or a title.*`header_row`"):
        texts(content)
    assert texts(content, header_row=2, column="Remark") == ["fever"]
    assert texts('Notes\n"70011,fever"\n"70012,cough"\n') == ["70011,fever", "70012,cough"]
