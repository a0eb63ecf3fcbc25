"""`--code-set`, and a visit's codes in the output of `reconstruct` and `send`."""

import csv
import json
from pathlib import Path

import pytest

from stealth_model.encoder import save_encoder
from stealth_model.findings.finder import Finder
from stealth_model.retrieval import builtin
from stealth_model.service.server import Server
from tests.cli.conftest import stealth  # noqa: F401
from tests.coding.tabular import RELEASE
from tests.findings.reading import marked_finder
from tests.service.serving import KEY, serving

NOTES = 'mrn,text\n7,"é -fever, !Injury of LEFT lung, !astma"\n8,-asthma\n'
CODES = {"S27.31XA": "Injury of left lung, initial encounter", "J45.9": "Asthma, unspecified"}


@pytest.fixture
def run(stealth, tiny_encoder, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Finder, "of", marked_finder)
    monkeypatch.setattr(builtin, "cache_dir", lambda: tmp_path / "cache")
    save_encoder(tiny_encoder, "tiny")
    KEY.save("server.key")
    Path("notes.csv").write_text(NOTES, encoding="utf-8")
    return stealth


def table(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_reconstruct_gives_codes_and_names_their_release(run, tiny_list):
    run("keygen --out key")
    run("encrypt notes.csv --key key --out in.enc")
    line = f"reconstruct in.enc --key key --index icd10 --model tiny --code-set {tiny_list}"
    done = run(f"{line} --codes-only code")
    visit, denial = done.rows
    assert {one["code"]: one["description"] for one in visit["codes"]} == CODES
    assert all(one["billable"] and "start" not in one for one in visit["codes"])
    assert (visit["code_set"], denial["codes"], "findings" in visit) == (RELEASE, [], False)
    assert "2 messages: 2 codes" in done.err

    assert run(f"{line} --evidence --out out.csv").status == 0
    visit, denial = table("out.csv")
    assert (visit["codes"], visit["code_set"], denial["codes"]) == (" ".join(CODES), RELEASE, "")
    assert visit["codes_description"] == " | ".join(CODES.values())
    assert visit["codes_evidence"] == "12 to 31 | 34 to 39"
    assert json.loads(Path("out.csv.manifest.json").read_text())["settings"]["code_set"] == RELEASE
    assert "LEFT" not in Path("out.csv").read_text("utf-8") + done.out + done.err


def test_an_index_keeps_to_its_release(run, tiny_list):
    assert run(f"index icd10 --model tiny --code-set {tiny_list} --out index").status == 0
    run("keygen --out key")
    run("encrypt notes.csv --key key --out in.enc")
    line = "reconstruct in.enc --key key --index index --model tiny"
    error = run(line).error
    assert RELEASE in error and "April 2026" in error and "--code-set" in error
    assert run(f"{line} --code-set {tiny_list}").rows[0]["code_set"] == RELEASE
    assert "no tabular list" in run(f"{line} --code-set notes.csv").error


def test_serve_names_its_release(run, tiny_list, monkeypatch):
    served = []
    monkeypatch.setattr(Server, "run", lambda own: served.append(own._endpoints.description))
    for name in "_log_requests", "_drain_on_signals":  # these would change the whole process
        monkeypatch.setattr(f"stealth_model.cli.commands.serve.{name}", lambda *_: None)
    monkeypatch.setattr("stealth_model.service.server.forbid_core_dumps", lambda: None)
    line = "serve --index icd10 --key server.key --port 0 --model tiny --dtype float32"
    done = run(line, "--code-set", tiny_list)
    assert (done.status, served[0].code_set) == (0, RELEASE)
    assert RELEASE in done.err


def test_send_quotes_each_code_s_words_and_needs_the_server_s_release(run, coded, tiny_list):
    with serving(coded) as server:
        line = f"send notes.csv --to {server.url} --server-key server.key.pub"
        refused = run(f"{line} --out refused.csv").error
        visit, denial = run(f"{line} --code-set {tiny_list} --codes-only code").rows
        assert run(f"{line} --code-set {tiny_list} --out out.csv").status == 0
    assert RELEASE in refused and "April 2026" in refused and "--code-set" in refused
    assert not list(Path().glob("refused*"))
    assert [(one["code"], one["start"], one["end"], one["words"]) for one in visit["codes"]] == [
        ("S27.31XA", 12, 31, "Injury of LEFT lung"),
        ("J45.9", 34, 39, "astma"),
    ]
    assert (visit["mrn"], visit["code_set"], denial["codes"]) == ("7", RELEASE, [])
    assert [(row["mrn"], row["codes"], row["codes_evidence"]) for row in table("out.csv")] == [
        ("7", " ".join(CODES), "Injury of LEFT lung | astma"),
        ("8", "", ""),
    ]
