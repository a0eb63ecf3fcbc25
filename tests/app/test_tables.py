"""Uploaded tables, as people save them."""

import gc
import io

import pytest
from openpyxl import Workbook

from pages.common.uploads import Upload
from stealth_model.crypto import Envelope, open_id, parse_key
from stealth_model.crypto.plaintext import decrypt


def workbook(**sheets):
    book, saved = Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


def sealed(visitor):
    """Id and text of each envelope that the page offers."""
    key = parse_key(visitor.download("Key"))
    envelopes = map(Envelope.from_json, visitor.download("Envelopes").splitlines())
    return [(open_id(envelope, key), decrypt(envelope, key)) for envelope in envelopes]


@pytest.fixture
def sender(visit):
    return visit("encrypt", text_source="Upload")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one.xlsx", workbook(Sheet=[["Messages"], ["fever"]])),
        ("dated.csv", b"Messages,Date\nfever,2024-01-02"),
        ("faq.csv", b"Q,A\nfever,Rest"),
        ("excel.csv", "Date;Diagnosis\r\n1.2.24;fever\r\n".encode("utf-16")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_column_named_for_its_text_is_the_one_encrypted(sender, name, content):
    assert sealed(sender.upload("texts", name, content)) == [("1", "fever")]
    assert "fever" in sender.rows[0]


def test_an_unclear_column_is_asked_for_again_with_each_file(sender):
    sender.upload("texts", "a.csv", b"left,right\nfever,cough")
    assert sender.rows == [["fever", "cough"]] and "Which column" in sender.texts("notice bad")[0]
    assert sealed(sender.set(column_texts="right")) == [("1", "cough")]
    sender.click("Remove").upload("texts", "b.csv", b"text,right\nrash,cough")
    assert sealed(sender) == [("1", "rash")]


def test_the_sheet_and_the_header_can_be_picked(sender):
    sender.upload("texts", "b.xlsx", workbook(May=[["rash"], ["gout"]], June=[["flu"], ["cold"]]))
    assert "“Sheet”" in sender.texts("notice bad")[0]
    assert "taken as a header" in sender.set(sheet_texts="June").texts("notice warn")[0]
    assert sealed(sender.set(header_row_texts=0)) == [("1", "flu"), ("2", "cold")]
    assert not sender.texts("notice warn")


def test_ids_are_sealed_and_can_be_row_numbers(sender):
    sender.upload("texts", "a.csv", b"ID,text\nAda Smith,fever")
    assert sealed(sender) == [("Ada Smith", "fever")]
    assert b"Ada Smith" not in sender.download("Envelopes")
    assert sealed(sender.set(column_texts="ID")) == [("1", "Ada Smith")]
    assert sealed(sender.set(column_texts="text").set(ids_texts="")) == [("1", "fever")]


def test_an_answer_shows_its_whole_row_and_a_removed_file_is_freed(visit):
    answer = "Open Settings, and follow the link. " * 12
    visitor = visit("reconstruct", corpus_source="Upload", text="How do I log in?")
    content = f'category,question,answer\naccount,How do I log in?,"{answer}"'
    visitor.upload("corpus", "freed.csv", content.encode())
    assert f"<dt>answer</dt><dd>{answer.strip()}</dd>" in visitor.html
    visitor.click("Remove")
    gc.collect()
    assert not [one for one in gc.get_objects() if type(one) is Upload and one.name == "freed.csv"]


def test_a_batch_gives_a_faqs_answers(visit):
    visitor = visit("reconstruct", corpus_source="Upload", one_a_line=True, text="Log in\nPay")
    visitor.upload("corpus", "faq.csv", b"Question,Answer\nLog in,Use the link.\nPay,By card.")
    assert [row[2] for row in visitor.table("batch entries")] == [
        "Use the link.Log in",
        "By card.Pay",
    ]


def test_only_what_is_encrypted_counts_against_the_limit(sender):
    rows = "".join(f"fever,{'x' * 50_000}\n" for _ in range(3))
    assert len(sealed(sender.upload("texts", "wide.csv", f"text,scan\n{rows}".encode()))) == 3
    assert "128 KiB of text" in sender.set(column_texts="scan").texts("notice bad")[0]
    assert len(sealed(sender.set(column_texts="text"))) == 3


def test_labelled_messages_answer_with_their_label_unless_rows_are_asked_for(visit):
    visitor = visit("reconstruct", corpus_source="Upload", text="my card was stolen")
    rows = b"text,label\nsomeone stole my zebra card,theft\nwhen do you open,hours"
    visitor.upload("corpus", "seen.csv", rows)
    assert visitor.set(level=0.1).answer == ("Related", "theft")
    assert b"zebra" not in visitor.download("JSON Lines")
    assert not [button for button in visitor.app.button if "sentence" in button.label]
    assert visitor.set(show_texts=True).answer == ("Related", "someone stole my zebra card")
    assert visitor.set(level=0.95).answer == ("No match", "No answer")
