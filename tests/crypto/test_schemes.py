"""Round trips, and what each kind of change to an envelope does."""

import json
from dataclasses import replace

import pytest

from stealth_model.crypto import (
    DAMAGED,
    MAX_TEXT_BYTES,
    PAD_BYTE,
    SCHEMES,
    Envelope,
    Key,
    RawKey,
    ciphers,
    encrypt,
    unlock,
)
from stealth_model.crypto.chosen import chosen_key, keyed_unchecked, seal_chosen, variant_of
from stealth_model.crypto.plaintext import decrypt
from stealth_model.errors import StealthError, UsageError

TEXT = "Ménière's disease of the left ear, 耳"
AUTHENTICATED = ["aes-gcm", "aes-eax", "aes-siv", "aes-ocb", "aes-ccm"]


def cancel(keyed):
    return bytes(c ^ k for c, k in zip(keyed.ciphertext, keyed.keystream, strict=True))


def flipped(value, position):
    changed = bytearray(value)
    changed[position] ^= 1
    return bytes(changed)


def test_every_weak_scheme_carries_a_caution():
    assert len(SCHEMES) == 17
    assert [name for name, scheme in SCHEMES.items() if scheme.authenticated] == AUTHENTICATED
    assert [name for name, scheme in SCHEMES.items() if not scheme.caution] == AUTHENTICATED
    broken = {name for name, scheme in SCHEMES.items() if "broken" in (scheme.caution or "")}
    assert broken == {"xor", "rc4", "aes-ecb", "blowfish-ecb", "3des-ecb", "3des-cbc", "cast-cbc"}


@pytest.mark.parametrize("text", ["", "a", "x" * 15, "y" * 16, "z" * 17, "\0\x01", TEXT * 9])
def test_each_variants_keystream_cancels_to_the_text(key, scheme, text):
    envelope = encrypt(text, key, scheme=scheme, variants=2, pad=False, id="é")
    message = unlock(Envelope.from_json(envelope.to_json()), key)
    assert message.id == "é"
    assert [cancel(variant) for variant in message.variants] == [text.encode()] * 2


def test_no_key_nonce_or_check_value_is_used_twice(key, scheme):
    envelopes = [encrypt(TEXT, key, scheme=scheme, variants=3, id="1") for _ in range(3)]
    keyed = [variant for envelope in envelopes for variant in unlock(envelope, key).variants]
    assert len({variant.key for variant in keyed} | {key.secret}) == 10
    assert len({variant.ciphertext for variant in keyed}) == 9
    assert len({envelope.check[:8] for envelope in envelopes}) == 3
    nonces = {variant.nonce for envelope in envelopes for variant in envelope.variants}
    assert len(nonces) == (9 if SCHEMES[scheme].nonce_bytes else 1)


def test_padding_leaves_no_trace_of_the_length(key, scheme):
    short, long, longer = (encrypt("a" * size, key, scheme=scheme, id="1") for size in (1, 64, 65))
    assert len(short.to_json()) == len(long.to_json()) < len(longer.to_json())
    assert cancel(unlock(short, key).variants[0]) == b"a" + bytes([PAD_BYTE]) * 63
    assert decrypt(longer, key) == "a" * 65


def test_a_wrong_key_is_named(key, scheme):
    envelope = encrypt(TEXT, key, scheme=scheme)
    for wrong in (Key(flipped(key.secret, 31)), RawKey("aes-gcm", key.secret)):
        with pytest.raises(StealthError, match="Wrong key"):
            unlock(envelope, wrong)


def test_relabelling_is_named(key, scheme):
    envelope = encrypt(TEXT, key, scheme=scheme, variants=2, id="1")
    other_id = {"sealed_id": encrypt(TEXT, key, id="2").sealed_id}
    clear_id = {"id": "1", "sealed_id": b""}
    for change in (other_id, clear_id, {"padded": False}, {"variants": envelope.variants[:1]}):
        with pytest.raises(StealthError, match="were changed"):
            unlock(replace(envelope, **change), key)
    for other in SCHEMES.keys() - {scheme}:
        with pytest.raises(StealthError, match=r"were changed|malformed"):
            unlock(replace(envelope, scheme=other), key)


def test_an_envelope_cannot_be_downgraded_to_a_raw_key(key):
    document = json.loads(encrypt(TEXT, key, scheme="aes-ctr").to_json())
    document |= {"imported": True, "key_id": None, "associated": None, "id": "1"}
    del document["sealed_id"]
    with pytest.raises(StealthError, match="not a master key"):
        unlock(Envelope.from_json(json.dumps(document)), key)


@pytest.mark.parametrize("scheme", AUTHENTICATED)
def test_any_changed_byte_of_one_variant_fails_the_envelope(key, scheme):
    envelope = encrypt("Cholera, classical", key, scheme=scheme, variants=2)
    good, last = envelope.variants
    changes = [(last, good), (good, replace(last, ciphertext=last.ciphertext[:-1]))]
    for part in ("nonce", "ciphertext", "tag"):
        value = getattr(last, part)
        changes += [(good, replace(last, **{part: flipped(value, i)})) for i in range(len(value))]
    for variants in changes:
        with pytest.raises(StealthError) as caught:
            unlock(replace(envelope, variants=variants), key)
        assert str(caught.value) == DAMAGED


def test_a_shortened_tag_is_refused(key):
    envelope = encrypt(TEXT, key)
    cut = replace(envelope.variants[0], tag=envelope.variants[0].tag[:12])
    with pytest.raises(StealthError, match="nonce or tag"):
        unlock(replace(envelope, variants=(cut,)), key)


def test_unauthenticated_schemes_let_a_change_through(key):
    envelope = encrypt("type 0", key, scheme="aes-ctr")
    forged = replace(envelope.variants[0], ciphertext=flipped(envelope.variants[0].ciphertext, 5))
    assert decrypt(replace(envelope, variants=(forged,)), key) == "type 1"


def test_padding_and_encoding_failures_share_the_tags_message(key):
    envelope = encrypt("fever", key, scheme="aes-cbc", pad=False)
    (variant,) = envelope.variants
    bad_padding = replace(variant, nonce=flipped(variant.nonce, 15))
    bad_encoding = replace(variant, nonce=bytes([variant.nonce[0] ^ 0x80]) + variant.nonce[1:])
    cut = replace(variant, ciphertext=variant.ciphertext[:-1])
    for damaged in (bad_padding, bad_encoding, cut):
        with pytest.raises(StealthError) as caught:
            decrypt(replace(envelope, variants=(damaged,)), key)
        assert str(caught.value) == DAMAGED


@pytest.mark.parametrize("scheme", ["aes-gcm", "aes-cbc"])
@pytest.mark.parametrize("pad", [False, True])
def test_the_size_limit_is_exact_and_adjustable(key, scheme, pad):
    largest = "é" * (MAX_TEXT_BYTES // 2)
    assert decrypt(encrypt(largest, key, scheme=scheme, pad=pad), key) == largest
    with pytest.raises(StealthError, match="limit of 65,536 bytes"):
        encrypt(largest + "a", key, scheme=scheme, pad=pad)
    envelope = encrypt(largest + "a", key, scheme=scheme, pad=pad, max_bytes=70_000)
    with pytest.raises(StealthError, match="limit of 65,536 bytes"):
        unlock(envelope, key)
    assert decrypt(envelope, key, max_bytes=70_000) == largest + "a"


def test_bad_arguments_are_explained(key):
    with pytest.raises(UsageError, match="Choose from xor"):
        encrypt(TEXT, key, scheme="rot13")
    with pytest.raises(UsageError, match="Choose 1 to 16"):
        encrypt(TEXT, key, variants=0)
    with pytest.raises(StealthError, match="Only a master key"):
        encrypt(TEXT, RawKey("aes-gcm", bytes(32)))
    with pytest.raises(StealthError, match="surrogate"):
        encrypt("\ud83d", key)
    with pytest.raises(StealthError, match="The id is not"):
        encrypt(TEXT, key, id="x" * 2000)


def test_wiping_zeroes_every_keystream(key):
    message = unlock(encrypt(TEXT, key, variants=2), key)
    keystreams = [variant.keystream for variant in message.variants]
    assert all(map(any, keystreams))
    message.wipe()
    assert not any(map(any, keystreams))


def test_no_repr_shows_a_secret(key):
    message = unlock(encrypt(TEXT, key, id="1"), key)
    assert repr(key) == "Key()"
    assert repr(RawKey("rc4", b"secret")) == "RawKey(scheme='rc4')"
    assert repr(message) == "Unlocked(padded=True)"
    assert "\\x" not in repr(message.variants)


@pytest.mark.parametrize("scheme", ["aes-gcm", "aes-ccm", "aes-ocb"])
@pytest.mark.parametrize("size", [0, 1, 16, 333])
def test_both_libraries_agree(scheme, size, monkeypatch):
    cipher, secret, data = SCHEMES[scheme], bytes(range(32)), (bytes(range(256)) * 2)[:size]

    def run():
        variant = ciphers.seal(cipher, secret, b"twelve bytes", data, b"header")
        return variant, ciphers.checked_keystream(cipher, secret, variant, b"header")

    with monkeypatch.context() as only_cryptography:
        only_cryptography.delattr(ciphers, "AES")
        quick = run()
    monkeypatch.setattr(ciphers, "_QUICK_AEADS", {})
    assert run() == quick


@pytest.mark.parametrize("scheme", ["aes-gcm", "aes-eax", "aes-siv", "aes-ccm"])
def test_a_keystream_owes_nothing_to_the_tag_checks_output(key, scheme, monkeypatch):
    monkeypatch.setattr(ciphers, "_open_into", lambda *_: True)
    assert decrypt(encrypt(TEXT, key, scheme=scheme), key) == TEXT


def test_chosen_keys_repeat_only_when_asked(scheme):
    def sealed(**changes):
        place = {"seed": 0, "step": 1, "sample": 2, "variants": 2} | changes
        return seal_chosen(TEXT.encode(), scheme, **place).variants

    assert sealed() == sealed()
    assert sealed()[1].key == chosen_key(scheme, 0, 1, 2, 1)
    everything = [*sealed(), *sealed(seed="test"), *sealed(step=2), *sealed(sample=1)]
    assert len({variant.key for variant in everything}) == 8
    fixed = [*sealed(fixed_key=True), *sealed(fixed_key=True, step=9)]
    assert len({variant.key for variant in fixed}) == 1


def test_a_chosen_keystream_is_the_ciphers_own(scheme):
    (keyed,) = seal_chosen(b"a" * 40, scheme, seed=0, step=0, sample=0, variants=1).variants
    variant = variant_of(keyed, scheme)
    assert keyed_unchecked(variant, scheme, keyed.key) == keyed
    wrong = bytes(byte ^ 2 for byte in keyed.key)
    assert b"aaaa" not in cancel(keyed_unchecked(variant, scheme, wrong))
