"""Several senders' keys, in one keyring or in a file each."""

import os
from dataclasses import replace

import pytest

from stealth_model.crypto import DAMAGED, Envelope, Key, Keyring, RawKey, encrypt, load_key, unlock
from stealth_model.crypto.chosen import seal_with
from stealth_model.crypto.plaintext import decrypt
from stealth_model.errors import StealthError
from tests.crypto.test_commands import stealth


def raw(scheme):
    return RawKey(scheme, os.urandom(32))


def sent(text, key, key_id=None):
    if isinstance(key, Key):
        return encrypt(text, key, scheme="aes-ctr")  # with no tag, only the check value can choose
    variant = seal_with(text.encode(), key.scheme, key.secret, os.urandom(16))
    return Envelope("1", key.scheme, (variant,), key_id=key_id)


def test_each_envelope_opens_under_its_own_sender_s_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"a": Key.generate(), "b": Key.generate(), "c": raw("aes-gcm"), "d": raw("aes-gcm")}
    files["e"], named = raw("aes-ctr"), raw("aes-ctr")
    envelopes = [sent(name, key) for name, key in files.items()] + [sent("f", named, "2026")]
    files["f"] = Keyring({"2026": named})
    for name, key in files.items():
        key.save(name)
    notes = stealth("keygen --out ring" + "".join(f" --combine {name}" for name in files)).stderr
    assert "Keys: 6." in notes
    for ring in (load_key(*files), load_key("ring"), load_key("ring", *files)):
        assert [decrypt(envelope, ring) for envelope in envelopes] == list("abcdef")


def test_a_keyring_of_master_keys_keeps_every_check():
    ring = Keyring({"north": Key.generate(), "south": Key.generate()})
    envelope = sent("fever", ring.keys["south"])
    assert decrypt(envelope, ring) == "fever"
    with pytest.raises(StealthError, match="were changed"):
        unlock(replace(envelope, id="other", sealed_id=b""), ring)
    with pytest.raises(StealthError, match="Wrong key for this envelope"):
        unlock(sent("fever", Key.generate()), ring)
    with pytest.raises(StealthError, match="not a master key"):
        unlock(replace(envelope, id="1", sealed_id=b"", salt=b"", key_id="south"), ring)
    with pytest.raises(StealthError, match="Only a master key"):
        encrypt("fever", ring)


def test_only_a_tag_may_choose_among_raw_keys():
    keys = [raw("aes-ctr"), raw("aes-ctr"), raw("aes-gcm"), raw("aes-gcm")]
    with pytest.raises(StealthError, match="no tag to tell the right one"):
        unlock(sent("fever", keys[0]), Keyring.of(*keys))
    with pytest.raises(StealthError, match=DAMAGED):
        unlock(sent("fever", raw("aes-gcm")), Keyring.of(*keys))


def test_two_keyrings_cannot_give_one_id_to_different_keys():
    with pytest.raises(StealthError, match="one key id to different keys"):
        Keyring.of(Keyring({"1": raw("aes-gcm")}), Keyring({"1": raw("aes-gcm")}))
