import glob

import numpy as np
import pytest

from stealth_model.crypto import Key
from stealth_model.vault import Entry, Vault

DIM = 16


def key_store(folder):
    return folder.with_name(f"{folder.name}.keys.db")


def files(folder):
    """All that the vault has written, journals included."""
    return [*folder.iterdir(), *folder.parent.glob(f"{glob.escape(folder.name)}.keys.db*")]


@pytest.fixture
def vault_key():
    return Key.generate()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "coffre fort #1?"


@pytest.fixture
def entries():
    """Three records for each of 150 subjects, whose keys fill several pages of the store."""
    vectors = np.random.default_rng(0).normal(size=(450, DIM)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return [Entry(f"patient-{n % 150}", f"note-{n}", vector) for n, vector in enumerate(vectors)]


@pytest.fixture
def vault(folder, vault_key, entries):
    vault = Vault.open_or_create(folder, vault_key, space="test-space", dim=DIM)
    vault.add(entries)
    return vault
