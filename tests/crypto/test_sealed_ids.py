"""Only the key's holder gets an id back, and only with its own text."""

import io
from base64 import b64encode
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stealth_model.crypto import (
    DAMAGED,
    BadEnvelope,
    ImportSettings,
    Key,
    Keyring,
    RawKey,
    encrypt,
    encrypt_records,
    import_envelopes,
    open_id,
    read_envelopes,
    unlock,
)
from stealth_model.crypto.plaintext import decrypt
from stealth_model.data import Record
from stealth_model.errors import StealthError

NAMES = ["Ada Smith", "Bo Lee"]
RING = Keyring({name: RawKey("aes-gcm", bytes([n]) * 32) for n, name in enumerate(NAMES)})


def as_file(rows):
    return "".join(f"{row.to_json()}\n" for row in rows)


def read(content):
    return list(read_envelopes(io.BytesIO(content.encode())))


def imported(key=RING, more=""):
    """Each name is its row's id, its associated data and the name of its key."""
    table = "id,ciphertext\n"
    for name, own in RING.keys.items():
        sealed = bytes(12) + AESGCM(own.secret).encrypt(bytes(12), b"fever", name.encode())
        table += f"{name},{sealed.hex()}\n"
    columns = {"aad_column": "id", "aad_encoding": "text", "key_id_column": "id"}
    settings = ImportSettings(scheme="aes-gcm", **columns)
    return list(import_envelopes(io.BytesIO((table + more).encode()), settings, key=key))


def test_no_id_of_up_to_64_bytes_shows_its_length(key):
    ids = ["", "1", "Ada Smith", "é" * 32]
    lines = as_file(encrypt_records([Record(row_id, "HIV") for row_id in ids], key))
    assert len(set(map(len, lines.splitlines()))) == 1
    assert [open_id(row, key) for row in read(lines)] == ids


def test_equal_ids_do_not_look_equal(key):
    assert len({encrypt("HIV", key, id="7").sealed_id[16:] for _ in range(3)}) == 3


def test_a_refused_cut_or_damaged_envelope_gives_its_id_to_the_key_s_holder_alone(key):
    records = [Record("Ada Smith", text) for text in ("too long", "HIV", "HIV")]
    refused, cut, damaged = encrypt_records(records, key, max_bytes=3)
    damaged = replace(damaged, variants=cut.variants)
    content = as_file([refused, damaged]) + cut.to_json()[:-40]
    rows = read(content)
    assert "Ada Smith" not in content and [isinstance(r, BadEnvelope) for r in rows] == [1, 0, 1]
    assert {open_id(row, Keyring.of(Key.generate(), RING, key)) for row in rows} == {"Ada Smith"}
    assert {open_id(row, wrong) for row in rows for wrong in (Key.generate(), RING)} == {None}
    with pytest.raises(StealthError, match=DAMAGED):
        unlock(rows[1], key)


def test_an_import_hides_the_id_wherever_it_stood():
    content = as_file(imported(more="Bo Lee,not hex\nCy Young,00\n"))
    for name in [*NAMES, "Cy Young"]:
        assert name not in content and b64encode(name.encode()).decode() not in content
    rows = read(content)
    assert len(set(map(len, content.splitlines()[:2]))) == 1
    assert [open_id(row, RING) for row in rows] == [*NAMES, "Bo Lee", None]
    assert open_id(read(content[:300])[0], RING) == NAMES[0]
    assert [decrypt(row, RING) for row in rows[:2]] == ["fever"] * 2

    one = RING.keys[NAMES[0]]
    assert [open_id(row, one) for row in rows[:2]] == [NAMES[0], None]
    with pytest.raises(StealthError, match="Wrong key"):
        unlock(rows[1], one)


def test_an_imported_id_stays_with_its_text_even_with_no_tag():
    key = RawKey("rc4", bytes(16))
    table = io.BytesIO(f"id,ciphertext\na,{'ab' * 9}\nb,{'cd' * 9}\n".encode())
    first, second = import_envelopes(table, ImportSettings(scheme="rc4"), key=key)
    assert unlock(first, key).id == "a"
    for part in ("sealed_id", "variants", "associated"):
        with pytest.raises(StealthError, match="was changed"):
            unlock(replace(first, **{part: getattr(second, part)}), key)


def test_a_wrong_key_refuses_the_import_s_rows():
    assert {row.error for row in imported(RawKey("aes-gcm", b"w" * 32))} == {DAMAGED}
