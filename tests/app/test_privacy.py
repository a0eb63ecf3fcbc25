import asyncio
import gzip
import os
import sys
import tomllib

import pytest
import streamlit as st
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartParser

from pages.common import corpus, table_picker
from stealth_model.errors import StealthError
from stealth_model.locations import bundle_dir

HOSTILE = "<img src=x onerror=alert(1)> ![p](p.png) **zebra**"
NAME = "<img src=y>**zebra**"
TABLE = "\n".join([f"text,{NAME}", *(f"{HOSTILE} {n},{NAME}" for n in range(12))]).encode()
UPLOADS = {
    "texts": ("encrypt", {"text_source": "Upload"}),
    "corpus": ("reconstruct", {"corpus_source": "Upload"}),
    "envelopes": ("reconstruct", {"envelope_source": "Upload"}),
    "visits": ("review", {}),
    "key": ("reconstruct", {"envelope_source": "Upload"}),
}
BAD_FILES = {
    "empty.txt": b"",
    "blank.csv": b"text\n \n",
    "binary.txt": bytes(range(256)) * 8,
    "image.csv": b"\x89PNG\r\n\x1a\n" + bytes(64),
    "cut.parquet": b"PAR1\x15\x04",
    "cut.xlsx": b"PK\x03\x04 nothing",
    "cut.jsonl": b'{"text": "a"}\n{"text": ',
    "many.txt": b"a\n" * 5001,
    "long.txt": b"word " * 300_000,
    "bomb.txt.gz": gzip.compress((b"a" * 999 + b"\n") * 5000),
}


def use_private_data(visit):
    """Yields the visitor after each page has shown their text."""
    visitor = visit("encrypt", one_a_line=True).set(text=f"{HOSTILE} 1\n{HOSTILE}")
    yield visitor
    visitor.open("reconstruct").click("Put this sentence in the corpus")
    yield visitor
    yield visitor.set(corpus_source="Upload").upload("corpus", f"{NAME}.csv", TABLE)
    yield visitor.open("coverage")


def test_a_visitors_text_is_neither_markdown_nor_html(visit):
    shown = 0
    for visitor in use_private_data(visit):
        assert "<img src=x" not in visitor.html
        assert "<img src=y" not in visitor.html
        shown += "&lt;img src=x" in visitor.html
        for element in visitor.app.main:
            # These three are plain text in the browser. Their labels are not.
            plain = element.type in ("html", "text_area", "selectbox")
            content = getattr(element, "label", "") if plain else getattr(element, "proto", "")
            assert "zebra" not in str(content), element.type
    assert shown == 3


def test_private_data_reaches_no_file_shared_cache_or_other_visitor(visit, monkeypatch):
    other = visit("coverage").open("reconstruct").set(text=f"{HOSTILE} 1")
    before, written, watching = other.rows, [], True

    def watch(event, arguments):
        if watching and event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            written.append(arguments[0])

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(corpus, "_public", lambda *_: pytest.fail("a shared cache was used"))
    sys.addaudithook(watch)
    try:
        *_, visitor = use_private_data(visit)
    finally:
        watching = False
    assert written == []

    assert other.set(lookup="table").rows == before
    assert other.answer[0] == "No match"
    assert other.app.session_state["master_key"] != visitor.app.session_state["master_key"]
    assert "zebra" not in visit("reconstruct").set(corpus_source="Upload").html


def test_starlettes_spool_max_size_keeps_the_largest_upload_in_memory(visit, monkeypatch):
    size = st.get_option("server.maxUploadSize")
    monkeypatch.setattr(MultiPartParser, "spool_max_size", 2**20)
    visit("home")

    async def body():
        yield b'--x\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n'
        yield bytes(min(size, 5) * 2**20) + b"\r\n--x--\r\n"

    headers = Headers({"content-type": "multipart/form-data; boundary=x"})
    with asyncio.run(MultiPartParser(headers, body()).parse())["f"].file as file:
        assert file.name is None  # once it is on disk, this is its descriptor


@pytest.mark.parametrize("slot", UPLOADS)
def test_a_bad_upload_gets_one_plain_line(visit, slot):
    page, inputs = UPLOADS[slot]
    visitor = visit(page, **inputs)
    for name, content in BAD_FILES.items():
        messages = visitor.upload(slot, name, content).texts("notice bad")
        assert len(messages) == 1, name
        assert "\n" not in messages[0]
        assert not visitor.click("Remove").texts("notice bad")


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("Give `column`.", "Give “Text column”."),
        ("Split it, or raise `max_bytes`.", "Split it, or raise the limit on the command line."),
        ('Use `model="full"`.', "Use the model full."),
        ("Lower `top_k`, or run `stealth doctor`.", "Lower top k, or run stealth doctor."),
    ],
)
def test_the_librarys_arguments_become_advice_for_a_visitor(visit, monkeypatch, advice, shown):
    def refuse(*_, **__):
        raise StealthError(advice)

    monkeypatch.setattr(table_picker, "open_table", refuse)
    visitor = visit("encrypt", text_source="Upload").upload("texts", "notes.txt", b"fever")
    assert visitor.texts("notice bad") == [shown]


def test_typed_text_may_be_empty_or_too_long(visit):
    visitor = visit("encrypt")
    assert "Nothing to encrypt" in visitor.set(text=" \n").html
    assert "65,536 bytes" in visitor.set(text="a" * 70_000).texts("notice bad")[0]
    assert visitor.open("reconstruct").answer[0] == "Refused"
    assert "500 rows" in visitor.set(one_a_line=True).set(text="a\n" * 501).texts("notice bad")[0]


def test_the_settings_keep_the_app_on_this_machine():
    settings = tomllib.loads((bundle_dir() / ".streamlit" / "config.toml").read_text())
    assert settings["server"]["address"] == "localhost"
    assert settings["browser"]["gatherUsageStats"] is False
    assert settings["client"]["disableDataExport"] is True
    assert settings["client"]["showErrorDetails"] == "none"
