"""A note that spans several columns, fills a file, or is one of a folder's."""

import io
from pathlib import Path

import pytest

from stealth_model.data import read_records
from stealth_model.data.sender_table import SenderTable
from stealth_model.errors import StealthError
from tests.cli.conftest import stealth  # noqa: F401

NOTE = "CC: cough\n\nHPI: She denies\nchest pain.\n\nASSESSMENT AND PLAN\n1. Asthma."


def texts(content, **options):
    stream = io.BytesIO(content.encode())
    return [one.text for one in read_records(stream, name="a.txt", notes=True, **options)]


def test_several_columns_are_one_note_with_their_names_as_headings():
    table = "id,chief_complaint,ward,Assessment\n1,cough,3,asthma\n2,,4,gout\n3,,5,\n"
    assert texts(table, column=["chief_complaint", "assessment"]) == [
        "CHIEF COMPLAINT:\ncough\n\nASSESSMENT:\nasthma",
        "ASSESSMENT:\ngout",
        "",
    ]
    with pytest.raises(StealthError, match="one column twice"):
        texts(table, column=["ward", "Ward"])


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_with_one_visit_s_sections_is_one_note(ending):
    assert texts(f"{NOTE}\n".replace("\n", ending)) == [NOTE]


@pytest.mark.parametrize(
    "content",
    [
        "The patient denies\nchest pain",
        "She has had no fever or\nChest pain",
        "She reports no recent\nchest pain. She sleeps well.",
        "Family history\nDiabetes",
        "Denies:\nFever",
        f"{NOTE}\n\n{NOTE}",
    ],
)
def test_lines_that_may_be_a_note_s_are_not_cut_apart_unasked(content):
    with pytest.raises(StealthError, match=r'file_format="note"` or `file_format="text"'):
        texts(content)
    assert texts(content, file_format="note") == [content]
    assert texts(content, file_format="text") == content.split("\n")


@pytest.mark.parametrize(
    "content",
    [
        "high blood pressure\nbroken wrist",
        "Denies fever.\nHas a cough.\nhistory of gout.",
        "where is my card\nwhat is this fee for\ncan I pay late?",
        "Assessment: asthma",
    ],
)
def test_a_list_still_has_a_message_on_each_line(content):
    assert texts(content) == content.split("\n")


def test_a_folder_has_a_note_in_each_file(stealth):  # noqa: F811
    Path("notes/ward").mkdir(parents=True)
    assert stealth("keygen --out key").status == 0
    assert "no .txt files" in stealth("encrypt notes --key key --out o.enc").error
    Path("notes/v10.txt").write_bytes("Denies\r\nfever at 38 °C.\r\n".encode("utf-16"))
    for name, note in (
        ("v2.TXT", "id,text\n1,a"),
        ("ward/v1.txt", ""),
        ("a.pdf", ""),
        (".x.txt", "x"),
    ):
        Path("notes", name).write_text(note)
    expected = {"v2": "id,text\n1,a", "v10": "Denies\nfever at 38 °C.", "ward/v1": ""}
    assert [(one.id, one.text) for one in read_records("notes")] == list(expected.items())
    assert {cells["id"]: note for note, cells in SenderTable.read("notes").rows} == expected
    done = stealth("encrypt notes --key key --out o.enc")
    assert "3 notes in .txt files, ids by name, 1 other file skipped" in done.err
    assert "Envelopes written: 3" in done.err
    assert (
        "Read notes/v2.TXT: one note"
        in stealth("encrypt notes/v2.TXT --file-format note --key key --out o.enc").err
    )


@pytest.mark.parametrize(
    "line", ["index a.csv --out i --column a --column=b", "vault search v --subject a --subject b"]
)
def test_a_second_value_never_replaces_the_first(stealth, line):  # noqa: F811
    done = stealth(line)
    assert done.status == 2 and "Give it once" in done.error
