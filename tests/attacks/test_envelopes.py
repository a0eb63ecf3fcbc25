from dataclasses import replace

import pytest

from stealth_model.attacks import audit_envelopes, envelopes
from stealth_model.crypto import SCHEMES, BadEnvelope, Envelope, Key, encrypt
from stealth_model.crypto.chosen import seal_with
from stealth_model.errors import StealthError

KEY = Key.generate()


def imported(id, text, scheme, nonce=b"", key_id=None):
    variant = seal_with(text.encode(), scheme, bytes(range(32)), nonce)
    return Envelope(id, scheme, (variant,), key_id=key_id)


def faults(*some):
    return {found.check: found.positions for found in audit_envelopes(some).problems}


def test_default_envelopes_are_clean_even_if_their_texts_are_equal():
    assert faults(*(encrypt("fever", KEY, variants=3) for _ in range(50))) == {}


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_schemes_are_graded_and_fresh_keys_raise_no_alarm(scheme):
    found = faults(*(encrypt("a", KEY, scheme=scheme.name, pad=False) for _ in range(40)))
    grade = "weak-scheme" if scheme.broken else "unauthenticated-scheme"
    assert set(found) == {"revealing-length"} | (set() if scheme.authenticated else {grade})


def test_a_nonce_repeats_only_under_one_key():
    found = faults(
        imported("a", "fever", "aes-gcm", bytes(12), "k1"),
        imported("b", "cough", "aes-gcm", bytes(12), "k2"),
        imported("c", "chill", "aes-gcm", b"\1" * 12, "k1"),
        imported("d", "mumps", "aes-gcm", bytes(12), "k1"),
    )
    assert found["repeated-nonce"] == [1, 4]


def test_a_stream_cipher_with_no_nonce_reuses_its_keystream():
    found = faults(imported("a", "fever", "rc4"), imported("b", "cough", "rc4"))
    assert found["repeated-nonce"] == [1, 2]


def test_a_repeated_salt_or_nonce_of_our_own_is_found():
    a, b, c, d = (encrypt("fever", KEY, id=id) for id in "abcd")
    same_nonce = replace(d, variants=(replace(d.variants[0], nonce=c.variants[0].nonce),))
    assert faults(a, replace(b, salt=a.salt), c)["repeated-nonce"] == [1, 2]
    assert faults(a, c, same_nonce)["repeated-nonce"] == [2, 3]


def test_a_copy_is_a_duplicate_and_no_nonce_reuse():
    a, b = (encrypt("fever", KEY, id=id, pad=True) for id in "ab")
    assert faults(a, b, a) == {"duplicate-ciphertext": [1, 3]}


def test_deterministic_encryption_shows_equal_texts():
    texts = {"a": "fever", "b": "cough", "c": "fever"}
    found = faults(*(imported(id, text, "aes-siv") for id, text in texts.items()))
    assert found["duplicate-ciphertext"] == [1, 3] and "repeated-nonce" not in found


def test_ecb_blocks_repeat_between_texts_and_in_padding():
    start = "sixteen bytes of"
    found = faults(
        imported("a", f"{start} fever", "aes-ecb"),
        imported("b", f"{start} cough", "aes-ecb"),
        imported("c", "neither", "aes-ecb"),
        encrypt("fever", KEY, scheme="aes-ecb", pad=True, id="d"),
    )
    assert found["equal-blocks"] == [1, 2, 4]


def test_lengths_and_unreadable_lines_are_counted():
    some = [encrypt(text, KEY, pad=False) for text in ("a", "b", "cc", "ddd")]
    audit = audit_envelopes([*some, encrypt("a", KEY, pad=True), BadEnvelope("9", "cut short")])
    length, unreadable = audit.problems
    assert (audit.envelopes, length.count, unreadable.ids) == (6, 4, ["9"])
    assert length.details == {"distinct_lengths": 3, "alone_in_their_length": 2}


def test_nothing_to_audit_and_too_much_are_errors(monkeypatch):
    with pytest.raises(StealthError, match="no envelope"):
        audit_envelopes([BadEnvelope(None, "not JSON")])
    monkeypatch.setattr(envelopes, "MAX_ENVELOPES", 2)
    with pytest.raises(StealthError, match="at most 2"):
        audit_envelopes([encrypt("a", KEY)] * 3)
