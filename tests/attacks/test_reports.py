import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stealth_model import encoder
from stealth_model.attacks import ATTACKS, html_report, text_report
from stealth_model.cli.main import app
from stealth_model.crypto import Envelope, Key, Variant, encrypt, write_envelopes
from stealth_model.errors import StealthError, UsageError

MARKUP = '<script>alert("zebra")</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def stealth(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, phrases, tiny_encoder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(encoder, "load_encoder", lambda *_, **__: tiny_encoder)
    Path("notes.txt").write_text("".join(f"{MARKUP} {text}\n" for text in phrases[:80]))


def test_no_form_of_a_report_holds_a_word_of_the_texts(full_audit):
    private = re.compile("kidney|liver|fever|asthma|diabetes|fracture")
    forms = html_report(full_audit), text_report(full_audit), full_audit.to_dict(), full_audit
    assert not private.search(" ".join(map(str, forms)))
    assert private.search(html_report(full_audit, examples=True))


def test_the_page_stands_alone_and_names_each_remedy(full_audit):
    html = html_report(full_audit)
    page = Page(html)
    assert page.links == [f"#{name}" for name in ATTACKS]
    assert "script" not in page.tags and "url(" not in html
    for attack in ATTACKS.values():
        assert attack.remedy.replace("`", "") in page.text


def test_examples_are_quoted_only_on_request_and_stay_text():
    table = stealth("attack linkage --data notes.txt --report plain.html")
    assert "100% of the corpus" in table
    assert "zebra" not in table + Path("plain.html").read_text()
    stealth("attack linkage --data notes.txt --report quoting.html --include-examples")
    page = Page(Path("quoting.html").read_text())
    assert MARKUP in page.text and not {"script", "img"} & page.tags
    assert Path("quoting.html").stat().st_mode & 0o077 == 0


def test_json_has_settings_and_rows():
    printed = json.loads(stealth("attack length linkage --data notes.txt --json --scheme chacha20"))
    settings = printed["settings"]
    assert (settings["data"], settings["texts"], settings["scheme"]) == ("notes", 80, "chacha20")
    assert {row["attack"] for row in printed["rows"]} == {"length", "linkage"}
    for row in printed["rows"]:
        assert row["control"] >= row["score"] >= 0 and row["baseline"] < row["control"]
        assert "examples" not in row


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("guessing --data notes.txt", UsageError, "Choose from ciphertext-only"),
        ("--data notes.txt --limit 3", UsageError, "Choose 50 to"),
        ("--data notes.txt --seed -1", UsageError, "seed"),
        ("--data notes.txt --report notes.txt", UsageError, r"\.html"),
        ("--data notes.txt --include-examples", UsageError, "Add --report"),
        ("--data few.txt", StealthError, "Too little data: 2 distinct"),
        ("--data absent.txt", StealthError, "absent.txt"),
    ],
)
def test_bad_arguments_name_their_fix(arguments, error, message):
    Path("few.txt").write_text("fever\ncough\nFever\n")
    with pytest.raises(error, match=message):
        stealth(f"attack {arguments}")


def test_audit_lists_faults_and_fails_only_if_told_to_or_on_bad_lines():
    key = Key.generate()
    write_envelopes("weak", [encrypt("fever", key, scheme="rc4", pad=False)])
    write_envelopes("sound", [encrypt("fever", key)])
    table = stealth("audit weak")
    assert re.search(r"weak-scheme +1 of 1 \(high\)", table) and "from 1: [1]" in table
    write_envelopes("clear", [Envelope("\x1b[2J", "rc4", (Variant(b"", b"fever", b""),))])
    assert 'Their ids: ["\\u001b[2J"]' in stealth("audit clear")
    rows = json.loads(stealth("audit sound --json --strict"))["rows"]
    assert [row["count"] for row in rows] == [0] * 7
    with pytest.raises(StealthError, match="weak-scheme, revealing-length"):
        stealth("audit weak --strict")
    Path("cut").write_text(Path("sound").read_text() + '{"format"')
    with pytest.raises(StealthError, match="found: unreadable"):
        stealth("audit cut")
