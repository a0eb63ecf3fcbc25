"""A vault as version 1 wrote it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stealth_model.crypto import Key
from stealth_model.errors import StealthError
from stealth_model.vault import Vault

KEY = Key(bytes(range(32)))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parent / "vault" / "v1", tmp_path / "vault")


def test_version_1_opens(folder):
    vault = Vault(folder, KEY)
    assert vault.subjects() == ["Bo", "Zoë"]
    (entry,) = vault.entries("Zoë")
    assert (entry.id, list(entry.vector)) == ("note-1", pytest.approx([0.6, 0.8]))


def test_its_key_store_can_be_moved_out_but_not_doubled(folder, tmp_path):
    shutil.copy(folder / "keys.db", tmp_path / "vault.keys.db")
    with pytest.raises(StealthError, match="a shred would miss one"):
        Vault(folder, KEY)
    (folder / "keys.db").unlink()
    assert [entry.id for entry in Vault(folder, KEY).entries("Zoë")] == ["note-1"]


@pytest.mark.parametrize("name", ["keys.db", "records.db"])
def test_a_newer_version_asks_for_an_upgrade(folder, name):
    with closing(sqlite3.connect(folder / name)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(StealthError, match=r"newer version.*Upgrade"):
        Vault(folder, KEY)
