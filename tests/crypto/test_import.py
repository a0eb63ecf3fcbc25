"""Ciphertext and keys from other tools."""

import base64
import io
import random
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESCCM, AESGCM, AESOCB3, AESSIV

from stealth_model.crypto import (
    BadEnvelope,
    Envelope,
    ImportSettings,
    Keyring,
    RawKey,
    encrypt,
    import_envelopes,
    open_id,
    read_keyring,
    read_raw_key,
    unlock,
)
from stealth_model.crypto.plaintext import decrypt
from stealth_model.errors import StealthError, UsageError
from tests.crypto.libraries import SEALERS

TEXT = "Ménière's disease of the left ear, with vertigo and tinnitus and loss of hearing"
BYTES = random.Random(0).randbytes(80)
SECRET, NONCE = BYTES[:32], BYTES[64:76]
KEY = RawKey("aes-gcm", SECRET)


def gcm(associated=None, nonce=NONCE, secret=SECRET):
    return AESGCM(secret).encrypt(nonce, TEXT.encode(), associated)


def b64(value):
    return base64.b64encode(value).decode()


def imported(content, scheme="aes-gcm", key=None, **settings):
    settings = ImportSettings(scheme=scheme, clear_ids=key is None, **settings)
    rows = import_envelopes(io.BytesIO(content.encode()), settings, key=key, name="a.csv")
    return [Envelope.from_json(row.to_json()) if isinstance(row, Envelope) else row for row in rows]


@pytest.mark.parametrize(
    ("header", "cells", "settings"),
    [
        ("ciphertext", [(NONCE + gcm()).hex()], {}),
        ("ciphertext", ["\\x" + (NONCE + gcm()).hex().upper()], {}),
        ("ciphertext", [b64(NONCE + gcm())], {}),
        ("ciphertext", [base64.urlsafe_b64encode(NONCE + gcm()).decode().rstrip("=")], {}),
        ("ciphertext", [f'"{base64.encodebytes(NONCE + gcm()).decode()}"'], {}),
        ("ciphertext", [f"{NONCE.hex()}:{gcm().hex()}"], {}),
        ("ciphertext", [f"{NONCE.hex()}:{b64(gcm()[:-16])}:{b64(gcm()[-16:])}"], {}),
        ("iv,ciphertext", [b64(NONCE), gcm().hex()], {}),
        ("iv,ciphertext", [BYTES[:16].hex(), b64(gcm(nonce=BYTES[:16]))], {}),
        ("iv,ciphertext", [BYTES[:8].hex(), b64(gcm(nonce=BYTES[:8]))], {"nonce_encoding": "hex"}),
        ("ciphertext", [b64(gcm())], {"nonce": NONCE}),
        ("IV,Ciphertext", [b64(NONCE), b64(gcm())], {}),
        ("nonce,ciphertext,tag", [NONCE.hex(), gcm()[:-16].hex(), gcm()[-16:].hex()], {}),
        ("nonce,ciphertext,tag", [NONCE.hex(), gcm()[:-16].hex(), gcm()[-16:-4].hex()], {}),
        ("ciphertext,aad", [b64(NONCE + gcm(b"ward")), b64(b"ward")], {}),
        ("ciphertext", [b64(NONCE + gcm(b"007"))], {"aad_column": "id", "aad_encoding": "text"}),
        ("n,blob", [b64(NONCE), b64(gcm())], {"column": "blob", "nonce_column": "n"}),
        ("ciphertext", [b64(BYTES[:16] + gcm(nonce=BYTES[:16]))], {"nonce_bytes": 16}),
        (
            "ciphertext",
            [b64(b"v1" + NONCE + gcm(b"v1")[-16:] + gcm(b"v1")[:-16])],
            {"layout": "aad+nonce+tag+ciphertext", "aad_bytes": 2},
        ),
    ],
)
def test_every_layout_opens_and_keeps_its_id(header, cells, settings):
    (envelope,) = imported(f"id,{header}\n007,{','.join(cells)}\n", key=KEY, **settings)
    assert (open_id(envelope, KEY), decrypt(envelope, KEY)) == ("007", TEXT)


@pytest.mark.parametrize(("scheme", "mode"), [("aes-ccm", AESCCM), ("aes-ocb", AESOCB3)])
def test_other_modes_of_cryptography(scheme, mode):
    sealed = NONCE + mode(SECRET).encrypt(NONCE, TEXT.encode(), b"ward")
    (envelope,) = imported(f"ciphertext,aad\n{b64(sealed)},{b64(b'ward')}", scheme)
    assert decrypt(envelope, RawKey(scheme, SECRET)) == TEXT


@pytest.mark.parametrize("strings", [{}, {"aad": b"ward"}, {"aad": b"ward", "nonce": NONCE}])
def test_siv_of_cryptography(strings):
    sealed = AESSIV(BYTES[:64]).encrypt(TEXT.encode(), list(strings.values()))
    row = {"ciphertext": sealed, **strings}
    (envelope,) = imported(f"{','.join(row)}\n{','.join(map(b64, row.values()))}", "aes-siv")
    assert decrypt(envelope, RawKey("aes-siv", BYTES[:64])) == TEXT


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize(
    ("cipher", "scheme", "key_bytes", "iv_bytes"),
    [
        ("aes-256-cbc", "aes-cbc", 32, 16),
        ("aes-128-ctr", "aes-ctr", 16, 16),
        ("aes-192-cfb", "aes-cfb", 24, 16),
        ("aes-256-cfb8", "aes-cfb8", 32, 16),
        ("aes-128-ecb", "aes-ecb", 16, 0),
        ("chacha20", "chacha20", 32, 16),
        ("des-ede3-cbc", "3des-cbc", 24, 8),
        ("des-ede3", "3des-ecb", 24, 0),
        ("bf-ecb", "blowfish-ecb", 16, 0),
        ("cast5-cbc", "cast-cbc", 16, 8),
        ("rc4", "rc4", 16, 0),
    ],
)
def test_openssl_enc(cipher, scheme, key_bytes, iv_bytes):
    secret, iv = BYTES[:key_bytes], BYTES[64 : 64 + iv_bytes]
    command = ["openssl", "enc", f"-{cipher}", "-a", "-A", "-K", secret.hex()]
    command += ["-iv", iv.hex()] if iv else []
    is_legacy = cipher in ("bf-ecb", "cast5-cbc", "rc4")
    command += ["-provider", "legacy", "-provider", "default"] if is_legacy else []
    made = subprocess.run(command, input=TEXT.encode(), capture_output=True, check=not is_legacy)
    if made.returncode:
        pytest.skip("this openssl has no legacy provider")
    (envelope,) = imported(f"iv,ciphertext\n{b64(iv)},{made.stdout.decode()}", scheme)
    assert decrypt(envelope, RawKey(scheme, secret)) == TEXT


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_imported_ciphertext_reconstructs(tiny_encoder, key):
    from stealth_model.pipeline import Reconstructor
    from stealth_model.retrieval import Index

    command = ["openssl", "enc", "-aes-256-cbc", "-K", SECRET.hex(), "-iv", BYTES[64:].hex()]
    cbc = subprocess.run(command, input=b"chronic asthma", capture_output=True, check=True).stdout
    envelopes = imported(f"id,kid,ciphertext\nA,gcm,{b64(NONCE + gcm())}")
    envelopes += imported(f"id,kid,ciphertext\nB,cbc,{b64(cbc)}", "aes-cbc", nonce=BYTES[64:])
    for name, seal in SEALERS.items():
        row = f"id,ciphertext\n{name},{b64(seal(SECRET, b'acute fever'))}"
        envelopes += imported(row, name, layout="nonce+ciphertext" if name == "aes-cfb8" else None)
    envelopes.append(encrypt("chronic asthma", key, id="own"))
    index = Index.build(["acute fever", TEXT, "chronic asthma"], space=tiny_encoder.space)
    keyring = Keyring({"gcm": KEY, "cbc": RawKey("aes-cbc", SECRET)})
    keyring = Keyring.of(keyring, key, *(RawKey(name, SECRET) for name in SEALERS))
    results = Reconstructor(index, tiny_encoder).reconstruct(envelopes, keyring)
    assert [(result.id, result.status, result.text) for result in results] == [
        ("A", "match", TEXT),
        ("B", "match", "chronic asthma"),
        *((name, "match", "acute fever") for name in SEALERS),
        ("own", "match", "chronic asthma"),
    ]


def test_a_bad_row_keeps_its_place_and_its_cause():
    good = (NONCE + gcm()).hex()
    salted = (b"Salted__" + BYTES).hex()
    rows = imported(f"id,ciphertext\na,{good}\nb,{good}zz\nc,\nd,{salted}\ne,{good}\n")
    assert [row.id for row in rows] == list("abcde")
    assert [isinstance(row, BadEnvelope) for row in rows] == [False, True, True, True, False]
    for row, cause in zip(rows[1:4], ("not hex", "too short", "password"), strict=True):
        assert cause in row.error


def test_a_cell_with_too_many_colons_is_refused():
    (row,) = imported("ciphertext\naa:bb:cc:dd:ee\n")
    assert "too many colons for nonce+ciphertext+tag" in row.error


@pytest.mark.parametrize(
    ("scheme", "row", "settings", "option"),
    [
        ("chacha20", f"iv,ciphertext\n{BYTES[:8].hex()},{b64(BYTES)}", {}, "nonce_encoding"),
        ("aes-ctr", f"iv,ciphertext\n{b64(bytes(12))},{b64(BYTES)}", {}, "nonce_encoding"),
        ("aes-cfb", f"ciphertext\n{b64(BYTES)}", {}, "layout"),
        ("salsa20", f"ciphertext\n{b64(BYTES)}", {"nonce_bytes": 8}, "layout"),
        ("aes-ctr", f"ciphertext\n{b64(BYTES)}", {"layout": "nonce+ciphertext"}, "nonce_bytes"),
        ("rc4", "ciphertext\nabcd", {}, "encoding"),
    ],
)
def test_a_reading_that_no_tag_confirms_is_refused(scheme, row, settings, option):
    with pytest.raises(UsageError, match=f"`{option}"):
        imported(row, scheme, **settings)


def test_a_row_that_lacks_the_others_colon_is_refused():
    apart, joined = imported(f"ciphertext\n{b64(BYTES[:16])}:{b64(BYTES)}\n{b64(BYTES)}", "aes-cbc")
    assert apart.variants[0].nonce == BYTES[:16] and "where the nonce is" in joined.error


def test_a_doubt_that_the_tag_will_settle_is_a_warning():
    with pytest.warns(UserWarning, match="both as hex and as base64"):
        (envelope,) = imported(f"iv,ciphertext\n{b64(bytes(12))},{b64(gcm(nonce=bytes(12)))}")
    assert decrypt(envelope, KEY) == TEXT


def test_one_row_that_looks_like_hex_follows_the_rest_of_the_file():
    rows = imported("ciphertext\nabcd\nxyz+\nQUJD\n", "rc4")
    assert rows[0].variants[0].ciphertext == base64.b64decode("abcd")


@pytest.mark.parametrize(
    ("scheme", "settings", "message"),
    [
        ("aes-gcm", {"layout": "nonce+tag"}, "`layout` joins"),
        ("aes-gcm", {"layout": "ciphertext+tag"}, "needs a nonce"),
        ("aes-gcm", {"layout": "aad+nonce+ciphertext+tag"}, "`aad_bytes`"),
        ("aes-gcm", {"tag_bytes": 4}, "tag of 12 to 16 bytes"),
        ("aes-cbc", {"tag_column": "x"}, "has no tag"),
        ("aes-cbc", {"nonce": bytes(12)}, "has 12 bytes, and aes-cbc takes 16"),
        ("aes-ecb", {"nonce": bytes(16)}, "aes-ecb takes 0"),
        ("aes-cbc", {"nonce": bytes(16), "nonce_column": "x"}, "Choose one"),
        ("aes-cbc", {"nonce": bytes(16), "layout": "nonce+ciphertext"}, "Choose one"),
        ("aes-cbc", {"lines": "joined"}, "several columns"),
        ("fernet", {"tag_column": "x"}, "holds all its parts"),
        ("fernet", {"nonce": bytes(16)}, "holds all its parts"),
    ],
)
def test_impossible_settings_stop_the_import(scheme, settings, message):
    with pytest.raises(UsageError, match=message):
        imported("ciphertext,x\n00,00\n", scheme, **settings)


def test_a_keyring_gives_each_row_its_key():
    table = f"Key_ID;Key\n01;{SECRET.hex()}\n1;{b64(BYTES[32:48])}\n"
    with pytest.warns(UserWarning, match="Key 2 was read as base64, but also fits as text"):
        keyring = read_keyring(io.BytesIO(table.encode()), "aes-gcm")
    first, second = b64(NONCE + gcm()), b64(NONCE + gcm(secret=BYTES[32:48]))
    rows = imported(f"key_id,ciphertext\n01,{first}\n1,{second}\n2,{first}\n,{first}\n")
    assert [decrypt(row, keyring) for row in rows[:2]] == [TEXT, TEXT]
    for row, message in zip(
        rows[2:], ("lacks this envelope's key id", "names no key"), strict=True
    ):
        with pytest.raises(StealthError, match=message):
            unlock(row, keyring)


def test_a_raw_key_opens_only_its_own_scheme():
    # Read as CTR, GCM's ciphertext would open with no tag to check.
    (envelope,) = imported(
        f"key_id,iv,ciphertext\na,{b64(NONCE + bytes([0, 0, 0, 2]))},{b64(gcm())}", "aes-ctr"
    )
    for key in (KEY, Keyring({"a": KEY})):
        with pytest.raises(StealthError, match="pinned to aes-gcm"):
            unlock(envelope, key)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (SECRET.hex().encode() + b"\r\n", "auto"),
        (b64(SECRET).encode("utf-16"), "auto"),
        (b64(SECRET).encode("utf-8-sig"), "base64"),
        (SECRET, "binary"),
        (f'{{"kty": "oct", "k": "{b64(SECRET)}"}}'.encode("utf-16"), "auto"),
    ],
)
def test_a_raw_key_is_read_as_written(content, encoding):
    assert read_raw_key(io.BytesIO(content), "aes-gcm", encoding=encoding) == KEY


@pytest.mark.parametrize(
    ("content", "scheme", "message"),
    [
        ("hunter2!", "aes-gcm", "not hex or base64"),
        ("ab" * 20, "aes-gcm", "16, 24 or 32 bytes, not 20"),
        ("", "aes-gcm", "not 0"),
        ("sixteen letters!", "aes-gcm", 'not hex or base64.*`encoding="text"`'),
        ("SixteenLettersOK", "aes-gcm", 'not 12.*read as base64.*`encoding="text"`'),
        ('{"kty": "RSA", "d": "AQAB"}', "aes-gcm", "not a symmetric JWK"),
        ("ab" * 24, "3des-cbc", "single DES"),
        ("ab" * 16, "aes-cbc", 'hex or base64 or text.*no tag.*`encoding="hex"`'),
        ("MySecretKeyOfThirtyTwoCharacters", "aes-ctr", "base64 or text.*no tag"),
    ],
)
def test_a_bad_raw_key_is_explained_but_not_shown(content, scheme, message):
    with pytest.raises(StealthError, match=message) as caught:
        read_raw_key(io.BytesIO(content.encode()), scheme)
    assert not content or content not in str(caught.value)


def test_a_keyring_s_key_that_no_tag_confirms_is_refused():
    table = f"key_id,key\na,{SECRET[:16].hex()}\n".encode()
    with pytest.raises(StealthError, match=r"Key 1 .* no tag"):
        read_keyring(io.BytesIO(table), "aes-cbc")
    assert (
        read_keyring(io.BytesIO(table), "aes-cbc", encoding="hex").keys["a"].secret == SECRET[:16]
    )


def test_two_keys_cannot_share_an_id():
    table = f"key_id,key\na,{SECRET.hex()}\na,{BYTES[32:64].hex()}\n"
    with pytest.raises(StealthError, match=r"Key 2 .* earlier row"):
        read_keyring(io.BytesIO(table.encode()), "aes-gcm")
