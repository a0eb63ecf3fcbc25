"""Keys and envelopes as each version wrote them. The keys are the bytes 0, 1, 2 and so on."""

import io
from pathlib import Path

import pytest

from stealth_model.crypto import (
    IMPORT_SCHEMES,
    SCHEMES,
    BadEnvelope,
    load_key,
    open_id,
    parse_key,
    read_envelopes,
)
from stealth_model.crypto.plaintext import decrypt
from stealth_model.errors import StealthError

FOLDER = Path(__file__).parent / "crypto"
TEXT = "Ménière's disease"


def newer(name):
    return (FOLDER / name).read_bytes().replace(b'"version":1', b'"version":4')


def test_version_1_opens():
    *own, imported, refused = read_envelopes(FOLDER / "envelopes-v1.jsonl")
    key = load_key(FOLDER / "master-v1.json")
    opened = {envelope.id: decrypt(envelope, key) for envelope in own}
    assert opened == dict.fromkeys([*SCHEMES, "padded"], TEXT)
    for name in ("raw-v1.json", "keyring-v1.json"):
        assert decrypt(imported, load_key(FOLDER / name)) == TEXT
    assert refused == BadEnvelope("refused", "The text is over the limit.")


def test_version_2_opens():
    envelopes = list(read_envelopes(FOLDER / "envelopes-v2.jsonl"))
    *own, imported, _ = read_envelopes(FOLDER / "envelopes-v1.jsonl")
    ring = load_key(FOLDER / "keyring-v2.json")
    assert {envelope.scheme for envelope in envelopes} == IMPORT_SCHEMES.keys() - SCHEMES.keys()
    assert {decrypt(envelope, ring) for envelope in [*envelopes, *own, imported]} == {TEXT}
    (token,) = (envelope for envelope in envelopes if envelope.scheme == "fernet")
    assert decrypt(token, load_key(FOLDER / "raw-v2.json")) == TEXT


def test_version_3_opens_and_is_what_is_written():
    path = FOLDER / "envelopes-v3.jsonl"
    rows, ring = list(read_envelopes(path)), load_key(FOLDER / "keyring-v2.json")
    ids = ["padded", "unpadded", "imported", "clear", "refused", "refused import"]
    assert [open_id(row, ring) for row in rows] == ids
    assert {decrypt(row, ring) for row in rows[:4]} == {TEXT}
    assert [row.to_json() for row in rows] == path.read_text().splitlines()


@pytest.mark.parametrize("name", ["master-v1.json", "raw-v1.json", "keyring-v1.json"])
def test_an_old_key_is_saved_in_the_newest_version(name):
    key = load_key(FOLDER / name)
    assert '"version":2' in key.to_json() and parse_key(key.to_json()) == key


@pytest.mark.parametrize("name", ["master-v1.json", "raw-v1.json", "keyring-v1.json"])
def test_a_newer_key_asks_for_an_upgrade(name):
    with pytest.raises(StealthError, match=r"newer version.*Upgrade"):
        parse_key(newer(name))


def test_a_newer_envelope_asks_for_an_upgrade():
    first = next(read_envelopes(io.BytesIO(newer("envelopes-v1.jsonl"))))
    assert first.id == "xor"
    assert "Upgrade" in first.error
