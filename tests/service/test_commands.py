"""`keygen --server`, `token` and `send` as a user types them, and `serve` up to its model."""

import csv
import io
import json
import stat
import sys
from pathlib import Path

import pytest

from stealth_model.crypto.plaintext import decrypt
from stealth_model.errors import StealthError
from stealth_model.findings.finder import Finder
from stealth_model.pipeline import Reconstructor
from stealth_model.service import Client, ServerKey, ServerPublicKey
from stealth_model.service.protocol import Request
from stealth_model.service.tokens import read_token
from tests.findings.reading import marked_finder
from tests.service.serving import KEY, TEXTS, post, proxy, serving

NOTES = f"""ward,text,id,Status,answer_text,balance
A-7,{TEXTS[3]},mrn-0042,"open, urgent",=cmd(),-1.50
B-2,,mrn-0043,closed,,+2
C-9,{"x" * 70_000},mrn-0044,open,,
D-1,{TEXTS[0]},mrn-0045,Ménière,,007
"""


@pytest.fixture
def send(stealth, server, key_file):
    def run(line, url=server.url):
        return stealth(f"send {line} --to {url} --server-key {key_file}.pub")

    Path("notes.csv").write_text(NOTES, encoding="utf-8")
    return run


def table(name="coded.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_keygen_writes_a_pair_and_says_its_fingerprint(stealth):
    done = stealth("keygen --server --out server.key")
    public = ServerPublicKey.load("server.key.pub")
    assert ServerKey.load("server.key").public == public and public.fingerprint in done.err
    assert stealth("keygen --server --scheme aes-gcm --out other").status == 2


def test_the_output_is_the_sender_s_table_with_the_answers_added(send):
    done = send("notes.csv --out coded.csv")
    assert done.status == 1 and "2 of 4 rows failed" in done.error
    rows, own = table(), table("notes.csv")
    assert list(rows[0])[:9] == [*own[0], "answer_status", "answer_answer_text", "score"]
    own[0]["answer_text"] = "'=cmd()"
    assert [{name: row[name] for name in own[0]} for row in rows] == own
    assert [row["answer_status"] for row in rows] == ["match", "error", "error", "match"]
    assert [row["entry_code"] for row in rows] == ["C3", "", "", "C0"]
    assert "empty" in rows[1]["error"] and "limit of 65,536 bytes" in rows[2]["error"]
    assert stat.S_IMODE(Path("coded.csv").stat().st_mode) == 0o600
    assert sorted(path.name for path in Path().iterdir()) == ["coded.csv", "notes.csv"]


def test_only_the_texts_leave_the_sender_s_machine(send, server):
    wire = []

    def capture(body):
        wire.extend([body, (response := post(server.url, body)).body])
        return response

    with proxy(capture) as url:
        send("notes.csv --out coded.csv", url)
    opened = [Request.open(body, [KEY]) for body in wire[::2]]
    read = [(one.id, decrypt(one, request.key)) for request in opened for one in request.envelopes]
    assert read == [("", TEXTS[3]), ("", ""), ("", TEXTS[0])]
    for word in (b"failure", b"mrn-00", b"envelope", b"columns"):
        assert word not in b"".join(wire)


def test_codes_only_and_top_k_and_json_lines(send):
    first = send("notes.csv --codes-only code").rows[0]
    assert first == table("notes.csv")[0] | {"answer_status": "match", "code": "C3"}
    send("notes.csv --top-k 2 --out coded.jsonl")
    first = json.loads(Path("coded.jsonl").read_text().splitlines()[0])
    assert (first["id"], first["answer_answer_text"]) == ("mrn-0042", TEXTS[3])
    assert len(first["candidates"]) == 2


def test_findings_get_a_row_each_with_the_sender_s_columns(
    send, index_folder, tiny_encoder, monkeypatch
):
    monkeypatch.setattr(Finder, "of", marked_finder)
    notes = NOTES.replace(TEXTS[3], f"é +{TEXTS[3]} -{TEXTS[1].upper()}").replace(TEXTS[0], "a")
    Path("notes.csv").write_text(notes, encoding="utf-8")
    with serving(Reconstructor(index_folder, tiny_encoder)) as server:
        send("notes.csv --findings --codes-only code --out coded.csv", server.url)
    names = "id", "assertion", "code", "answer_status", "start", "words"
    assert [tuple(map(row.get, names)) for row in table()] == [
        ("mrn-0042", "present", "C3", "match", "4", TEXTS[3]),
        ("mrn-0042", "absent", "C1", "match", "30", TEXTS[1].upper()),
        ("mrn-0043", "", "", "error", "", ""),
        ("mrn-0044", "", "", "error", "", ""),
        ("mrn-0045", "", "", "no_match", "", ""),
    ]


def test_the_reading_options_and_a_pipe_work(send, monkeypatch):
    content = f"Řeka;{TEXTS[1]}\r\n".encode("cp1250")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    done = send("- --header-row 0 --separator ; --text-encoding cp1250 --column 2 --codes-only id")
    assert done.rows == [{"1": "Řeka", "2": TEXTS[1], "status": "match", "entry_id": "e1"}]


def test_a_column_that_first_appears_late_is_kept(send):
    rows = [{"text": "fever"}] * 70 + [{"text": "pain", "late": "kept"}]
    Path("notes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    send("notes.jsonl --out coded.csv")
    assert [row["late"] for row in table()] == [""] * 70 + ["kept"]


def test_a_failed_job_resumes_and_sends_again_only_what_changed(send, server):
    def write(texts):
        Path("many.csv").write_text(
            "id,text\n" + "".join(f"{n},{t}\n" for n, t in enumerate(texts))
        )

    write(texts := TEXTS * 13)
    sent = []

    def forward(body):
        sent.append(len(Request.open(body, [KEY]).envelopes))
        return None if len(sent) == 4 else post(server.url, body)

    with proxy(forward) as url:
        assert send("many.csv --out coded.csv --retries 0", url).status == 1
        assert not Path("coded.csv").exists()
        texts[70] = TEXTS[0]
        write(texts)
        done = send("many.csv --out coded.csv", url)
    assert sent == [0, 64, 64, 64, 0, 64, 64, 16]
    assert "(64 from an earlier run)" in done.err
    assert [(int(row["id"]), row["answer_text"]) for row in table()] == list(enumerate(texts))


def test_an_unfinished_job_keeps_no_more_than_its_output_would(send, server):
    Path("many.txt").write_text("heart\n" * 65)

    def left_by(options):
        replies = [None, server.url, server.url]
        with proxy(lambda body: (to := replies.pop()) and post(to, body)) as url:
            assert send(f"many.txt --out coded.csv --retries 0 {options}", url).status == 1
        return b"".join(path.read_bytes() for path in Path("coded.csv.unfinished").iterdir())

    assert b"failure" in left_by("")
    kept = left_by("--codes-only code")
    assert kept.count(b"heart") == 64 and b"failure" not in kept
    assert "(64 from an earlier run)" in send("many.txt --out coded.csv --codes-only code").err


def test_the_loser_of_two_sends_to_one_file_is_told_of_the_other(send, server):
    def rival(*_):
        with pytest.raises(StealthError, match=r"^Another process is writing to coded.csv\. "):
            client.send_table("notes.csv", "coded.csv")
        rivals.append(True)

    rivals = []
    with Client(server.url, KEY.public) as client:
        client.send_table("notes.csv", "coded.csv", progress=rival)
    assert rivals and len(table()) == 4
    assert sorted(path.name for path in Path().iterdir()) == ["coded.csv", "notes.csv"]


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("notes.csv --out notes.csv", 2, "is also an input"),
        ("notes.csv --out coded.xlsx", 2, "End the name in .csv"),
        ("notes.csv --out coded.csv --top-k 0", 2, "--top-k is 0"),
        ("notes.csv --out coded.csv --min-confidence 0.9", 2, "gives no confidence"),
        ("notes.csv --out coded.csv --codes-only icd", 1, "Choose from: id, code"),
        ("notes.csv --out coded.csv --column note", 1, "has no column 'note'"),
        ("absent.csv --out coded.csv", 1, "Cannot read absent.csv"),
        ("notes.csv --out notes.csv/coded.csv", 1, "Cannot write"),
        ("notes.csv --token-file notes.csv", 1, "not a token"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(send, line, status, cause):
    done = send(line)
    assert done.status == status and cause in done.error
    assert [path.name for path in Path().iterdir()] == ["notes.csv"]


def test_tokens_are_added_used_listed_and_revoked(stealth, send, reconstructor, monkeypatch):
    for name in ("clinic-b", "clinic-a"):
        assert stealth(f"token add {name} --tokens tokens --out {name}.token").status == 0
    assert stat.S_IMODE(Path("clinic-a.token").stat().st_mode) == 0o600
    assert stealth("token list --tokens tokens").out == "clinic-a\nclinic-b\n"
    for line, cause in {
        "add clinic-a --out again": "has a token",
        "add ../up --out up": "A sender's name",
        "add c --out clinic-a.token": "never overwritten",
        "add c --out tokens/c.token": "for hashes alone",
        "revoke nobody": "has no token",
    }.items():
        assert cause in stealth(f"token {line} --tokens tokens").error
    Path("notepad.token").write_text(read_token("clinic-a.token") + "\r\n", encoding="utf-16")
    with serving(reconstructor, tokens="tokens") as server:
        assert "token is missing" in send("notes.csv", server.url).error
        assert len(send("notes.csv --token-file notepad.token", server.url).rows) == 4
        monkeypatch.setenv("STEALTH_TOKEN", read_token("clinic-b.token"))
        assert len(send("notes.csv", server.url).rows) == 4
        assert stealth("token revoke clinic-b --tokens tokens").status == 0
        assert "revoked" in send("notes.csv", server.url).error


def test_serve_names_a_mistake_before_it_loads_a_model(stealth, server, key_file, monkeypatch):
    monkeypatch.setattr("stealth_model.service.server.forbid_core_dumps", lambda: None)
    for line, cause in {
        f"--port {server.url.rpartition(':')[2]}": "already in use. Choose another --port",
        "--tokens absent": "not a folder of tokens",
        "--max-body 1000": "Raise --max-body",
        "--tls-key key": "Give --tls-cert too",
        f"--key {key_file}.pub": "This is the public key",
    }.items():
        assert cause in stealth(f"serve --index absent --key {key_file} {line}").error
