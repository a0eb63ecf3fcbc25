"""Released names, parameters and flags stay. Additions pass."""

import json
from dataclasses import make_dataclass
from typing import Annotated

import pytest
import typer

from stealth_model import crypto, data
from stealth_model.cli.main import app
from tests.packaging.released_api import SNAPSHOT, breaks, describe


def broken():
    return sorted(breaks(json.loads(SNAPSHOT.read_text()), describe()))


def test_nothing_released_is_broken():
    assert broken() == []


@pytest.mark.parametrize(
    ("replacement", "fault"),
    [
        (lambda source, scheme, *, encoding="", more=None: None, None),
        (lambda source, scheme=None, more=None, *, encoding="": None, None),
        (lambda source, scheme: None, "encoding is gone"),
        (lambda file, scheme, *, encoding="": None, "source is gone"),
        (lambda scheme, source, *, encoding="": None, "the positional parameters changed"),
        (lambda source, *, scheme, encoding="": None, "and is keyword-only"),
        (lambda source, scheme, *, encoding: None, "encoding was keyword-only, optional"),
        (lambda source, scheme, *, encoding="", more: None, "more is new and required"),
        ("a constant", "cannot be called"),
    ],
)
def test_a_changed_signature_is_judged(monkeypatch, replacement, fault):
    monkeypatch.setattr(crypto, "read_raw_key", replacement)
    faults = "\n".join(broken())
    assert fault in faults if fault else not faults


def test_a_lost_name_method_or_field_is_found(monkeypatch):
    monkeypatch.setattr(crypto, "__all__", [name for name in crypto.__all__ if name != "unlock"])
    monkeypatch.delattr(crypto.Key, "derive")
    monkeypatch.setattr(data, "Record", make_dataclass("Record", ["id", "text"]))
    assert set(broken()) >= {
        "stealth_model.crypto.unlock is gone",
        "stealth_model.crypto.Key.derive is gone",
        "stealth_model.data.Record lost fields from its fields",
    }


def test_a_class_may_be_renamed_behind_its_alias(monkeypatch):
    monkeypatch.setattr(crypto, "Key", type("MasterKey", (crypto.Key,), {}))
    assert broken() == []


def test_a_changed_flag_is_found(monkeypatch):
    def keygen(scheme: Annotated[str, typer.Option()], out: str = "", keyring: str = ""):
        pass

    [command] = (one for one in app.registered_commands if one.callback.__name__ == "keygen")
    monkeypatch.setattr(command, "callback", keygen)
    assert set(broken()) >= {
        "stealth keygen --from is gone",
        "stealth keygen --keyring changed in whether it takes a value",
        "stealth keygen: --scheme was flag, optional, and is flag",
    }
