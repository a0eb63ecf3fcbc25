"""The four commands, from envelopes to erasure."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stealth_model.cli.commands import vault as commands
from stealth_model.cli.main import app
from stealth_model.errors import StealthError, UsageError

NOTES = """id,subject,text
1,ann,acute kidney failure
2,bo,fracture of the left lung
3,ann,chronic asthma with fever
"""
ADD = "vault add notes --key key --vault v --vault-key old"


def stealth(arguments):
    result = CliRunner().invoke(app, arguments.split())
    return [json.loads(line) for line in result.stdout.splitlines()], result


def nearest(vault_key="old"):
    rows, _ = stealth(f"vault search notes --key key --vault v --vault-key {vault_key} --top-k 1")
    return [(row["records"][0]["subject"], row["records"][0]["id"]) for row in rows]


def encrypt(table):
    Path("notes.csv").write_text(table)
    stealth("encrypt notes.csv --key key --out notes")


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch, tiny_encoder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "_load_encoder", lambda *_: tiny_encoder)
    for name in ("key", "old", "new"):
        stealth(f"keygen --out {name}")
    encrypt(NOTES)


def test_add_search_rotate_and_shred():
    rows, result = stealth(f"{ADD} --subjects notes.csv")
    assert (result.exit_code, [row["status"] for row in rows]) == (0, ["sealed"] * 3)
    assert f"The key store is {Path('v.keys.db').resolve()}." in result.stderr
    assert nearest() == [("ann", "1"), ("bo", "2"), ("ann", "3")]

    assert stealth("vault rotate --vault v --vault-key old --new-key new")[1].exit_code == 0
    rows, result = stealth("vault shred ann --vault v --vault-key new")
    assert rows == [{"subject": "ann", "status": "shredded", "records": 2}]
    for uncovered in ("envelopes", "stealth embed", "backups of the key store"):
        assert uncovered in result.stderr
    assert nearest("new") == [("bo", "2")] * 3

    rows, result = stealth("vault shred Bo --vault v --vault-key new")
    assert rows[0]["status"] == "not_found"
    assert isinstance(result.exception, StealthError)


def test_a_key_store_within_the_folder_works_and_is_told_where_to_go():
    stealth(f"{ADD} --subjects notes.csv")
    Path("v.keys.db").rename("v/keys.db")
    rows, result = stealth(f"{ADD} --subjects notes.csv")
    assert [row["status"] for row in rows] == ["sealed"] * 3
    assert f"Move that file to {Path('v.keys.db').resolve()}." in result.stderr


def test_each_failed_envelope_is_reported_and_the_rest_are_sealed():
    stealth(f"{ADD} --subjects notes.csv")
    encrypt("id,subject,text\n1,ann,liver pain\n4,,fever\n5,bo,\n6,bo,heart disease\n")
    rows, result = stealth(f"{ADD} --subjects notes.csv")
    assert [row["status"] for row in rows] == ["error", "error", "error", "sealed"]
    assert "--replace" in rows[0]["error"]
    assert "No subject" in rows[1]["error"] and "--subjects" in rows[1]["error"]
    assert "3 of 4 envelopes failed" in str(result.exception)
    assert stealth(f"{ADD} --subject ann --replace")[0][0]["status"] == "sealed"


def test_subjects_must_be_given_and_be_unambiguous():
    assert isinstance(stealth(ADD)[1].exception, UsageError)
    Path("twice.csv").write_text("id,subject\n1,ann\n1,bo\n")
    assert "second subject" in str(stealth(f"{ADD} --subjects twice.csv")[1].exception)
    assert not Path("v").exists()
