"""What openssl, Node, cryptography and PyCryptodome write, through `keygen` and `import`."""

import json
import random
import shutil
import subprocess
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import pytest
from Crypto.Cipher import AES, ChaCha20_Poly1305
from Crypto.Util.Padding import pad
from cryptography.fernet import Fernet

from stealth_model.cli.terms import in_flags
from stealth_model.crypto import (
    DAMAGED,
    IMPORT_SCHEMES,
    SCHEMES,
    RawKey,
    Variant,
    load_key,
    read_envelopes,
    unlock,
)
from stealth_model.errors import StealthError
from tests.crypto.libraries import SEALERS
from tests.crypto.test_commands import opened, stealth

SHORT = "No signs of any acute appendicitis"
LONG = "Ménière's disease of the left ear, with vertigo and tinnitus and loss of hearing"
SECRET, IV = random.Random(0).randbytes(32), random.Random(1).randbytes(16)
TEXT_KEY = "MySecretKeyOfThirtyTwoCharacters"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(program, *arguments, stdin=""):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    command = [program, *arguments]
    return subprocess.run(command, input=stdin.encode(), capture_output=True, check=True).stdout


def openssl(text, *flags, cipher="aes-256-cbc"):
    key = ["-K", SECRET.hex(), "-iv", IV.hex()]
    return run("openssl", "enc", f"-{cipher}", *key, "-a", *flags, stdin=text)


def node(script):
    start = "const crypto = require('crypto'), text = process.argv[1];"
    return run(
        "node", "-e", f"{start} const key = Buffer.from('{SECRET.hex()}', 'hex'); {script}", LONG
    )


def convert(content, scheme, flags="", key=None):
    """The notes of both commands."""
    made = stealth(f"keygen --from - --scheme {scheme} --out key", key or SECRET.hex())
    wrapped = stealth(f"import - --scheme {scheme} --out out {flags}", content)
    assert made.exit_code == wrapped.exit_code == 0
    return made.stderr + wrapped.stderr


def test_openssl_with_its_nonce_keeps_the_first_words():
    convert(openssl(SHORT), "aes-cbc", f"--nonce {IV.hex()}")
    assert opened() == [("1", SHORT)]


def test_openssl_without_its_nonce_is_refused():
    with pytest.raises(StealthError) as refusal:
        stealth("import - --scheme aes-cbc --out out", openssl(SHORT))
    assert "give --layout nonce+ciphertext." in in_flags(str(refusal.value))
    assert "give --nonce." in in_flags(str(refusal.value))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("scheme", "flags"), [("aes-cfb8", "--layout nonce+ciphertext"), ("chacha20-poly1305", "")]
)
def test_a_stated_layout_or_a_tag_is_enough(scheme, flags):
    convert(SEALERS[scheme](SECRET, b"fever").hex(), scheme, flags)
    assert opened() == [("1", "fever")]


@pytest.mark.parametrize("text", [LONG, LONG * 50, "a" * 95], ids=["two", "many", "full"])
@pytest.mark.parametrize("mode", ["cbc", "ctr"])
def test_wrapped_lines_are_refused_or_read_as_one(mode, text):
    lines = openssl(text, cipher=f"aes-256-{mode}")
    for nonce in ("", f"--nonce {IV.hex()}"):
        with pytest.raises(StealthError, match="may be one message"):
            stealth(f"import - --scheme aes-{mode} --out out {nonce}", lines)
    convert(lines, f"aes-{mode}", f"--nonce {IV.hex()} --lines joined")
    assert opened() == [("1", text)]


def test_several_wrapped_messages_are_refused():
    command = f"import - --scheme aes-cbc --out out --nonce {IV.hex()}"
    lines = openssl("fever") + openssl(LONG) + openssl("cough")
    for content in (lines, b"ciphertext\n" + lines):
        with pytest.raises(StealthError, match="may be one message"):
            stealth(command, content)
    with pytest.raises(StealthError, match="holds several"):
        stealth(f"{command} --lines joined", lines)
    convert(
        b"\n".join(openssl(text, "-A") for text in ("fever", LONG)),
        "aes-cbc",
        f"--nonce {IV.hex()}",
    )
    assert opened() == [("1", "fever"), ("2", LONG)]


@pytest.mark.parametrize(
    ("first", "flags"), [("fever", ""), ("chronic bronchitis", "--lines separate")]
)
def test_messages_that_fill_a_line_by_chance_stay_apart(first, flags):
    texts = [first, "acute appendicitis", "cough"]
    sealed = [AES.new(SECRET, AES.MODE_CBC, IV).encrypt(pad(text.encode(), 16)) for text in texts]
    lines = [b64encode(IV + one) for one in sealed]
    assert len(lines[1]) == 64
    convert(b"\n".join(lines), "aes-cbc", f"--layout nonce+ciphertext {flags}")
    assert [text for _, text in opened()] == texts


COLONS = "console.log([{}].map(part => part.toString('hex')).join(':'))"
FIELDS = "console.log(JSON.stringify({{iv: iv.toString('hex'), ciphertext: {}}}))"
BASE64 = "data.toString('base64')"
TAGGED = f"{BASE64}, authTag: cipher.getAuthTag().toString('hex')"


@pytest.mark.parametrize(
    ("cipher", "iv_bytes", "output", "scheme", "flags"),
    [
        ("aes-256-cbc", 16, COLONS.format("iv, data"), "aes-cbc", ""),
        ("aes-256-ctr", 16, COLONS.format("iv, data"), "aes-ctr", ""),
        ("aes-256-gcm", 16, COLONS.format("iv, data, cipher.getAuthTag()"), "aes-gcm", ""),
        (
            "aes-256-gcm",
            12,
            COLONS.format("iv, cipher.getAuthTag(), data"),
            "aes-gcm",
            "--layout nonce+tag+ciphertext",
        ),
        ("aes-256-cbc", 16, FIELDS.format(BASE64), "aes-cbc", ""),
        ("aes-256-cfb8", 16, FIELDS.format(BASE64), "aes-cfb8", ""),
        ("aes-256-gcm", 12, FIELDS.format(TAGGED), "aes-gcm", ""),
        ("aes-256-gcm", 16, FIELDS.format(TAGGED), "aes-gcm", ""),
        ("chacha20-poly1305", 12, FIELDS.format(TAGGED), "chacha20-poly1305", ""),
    ],
)
def test_node(cipher, iv_bytes, output, scheme, flags):
    content = node(
        f"const iv = crypto.randomBytes({iv_bytes});"
        f"const cipher = crypto.createCipheriv('{cipher}', key, iv);"
        f"const data = Buffer.concat([cipher.update(text), cipher.final()]); {output}"
    )
    notes = convert(content, scheme, flags)
    assert opened() == [("1", LONG)]
    assert (
        f"the ciphertext as {'base64' if 'base64' in output else 'hex'}, the nonce as hex" in notes
    )


def test_a_jwk_and_a_jwk_set_from_node():
    jwk = node("console.log(JSON.stringify(crypto.createSecretKey(key).export({format: 'jwk'})))")
    notes = stealth("keygen --from - --scheme aes-gcm --out key", jwk).stderr
    assert "Read the key as a JWK: 32 bytes." in notes
    assert load_key("key") == RawKey("aes-gcm", SECRET)

    command = "keygen --from - --keyring --scheme aes-gcm --out ring"
    with pytest.raises(StealthError, match="has no kid"):
        stealth(command, json.dumps({"keys": [json.loads(jwk)]}))
    stealth(command, json.dumps({"keys": [json.loads(jwk) | {"kid": "2026"}]}, indent=2))
    assert load_key("ring").keys == {"2026": RawKey("aes-gcm", SECRET)}


def test_fernet_tokens_and_keys():
    key, texts = Fernet.generate_key(), [LONG, "", "sixteen letters!"]
    rows = [f"{Fernet(key).encrypt(text.encode()).decode()},urgent" for text in texts]
    assert "warning" not in convert("\n".join(["ciphertext,tag", *rows]), "fernet", key=key)
    assert [text for _, text in opened()] == texts


def test_a_fernet_header_cannot_swallow_the_first_words():
    convert(SEALERS["fernet"](SECRET, SHORT.encode()).hex(), "fernet")
    (whole,) = read_envelopes("out")
    (variant,) = whole.variants
    rest = Variant(variant.ciphertext[:16], variant.ciphertext[16:], variant.tag)
    cut = replace(whole, associated=whole.associated + variant.nonce, variants=(rest,))
    with pytest.raises(StealthError, match=DAMAGED):
        unlock(cut, load_key("key"))


@pytest.mark.parametrize(
    ("scheme", "nonce_bytes"),
    [("chacha20-poly1305", 8), ("chacha20-poly1305", 12), ("xchacha20-poly1305", 24)],
)
def test_chacha20_poly1305_of_pycryptodome_with_associated_data(scheme, nonce_bytes):
    cipher = ChaCha20_Poly1305.new(key=SECRET, nonce=(IV * 2)[:nonce_bytes])
    cipher.update(b"ward")
    parts = [cipher.nonce, *cipher.encrypt_and_digest(LONG.encode()), b"ward"]
    convert(b"nonce,ciphertext,tag,aad\n" + b",".join(map(b64encode, parts)), scheme)
    assert opened() == [("1", LONG)]


@pytest.mark.parametrize("scheme", SEALERS)
def test_the_usual_library_s_output_opens(scheme):
    texts = ["", "a", LONG]
    lines = b"\n".join(b64encode(SEALERS[scheme](SECRET, t.encode())) for t in texts)
    convert(lines, scheme, "--layout nonce+ciphertext" if scheme == "aes-cfb8" else "")
    assert [text for _, text in opened()] == texts


@pytest.mark.parametrize("scheme", [name for name in SEALERS if IMPORT_SCHEMES[name].authenticated])
def test_any_changed_byte_is_refused(scheme):
    sealed = SEALERS[scheme](SECRET, SHORT.encode())
    changed = [sealed[:at] + bytes([byte ^ 1]) + sealed[at + 1 :] for at, byte in enumerate(sealed)]
    convert("\n".join(one.hex() for one in changed), scheme)
    envelopes = list(read_envelopes("out"))
    assert len(envelopes) == len(sealed)
    for envelope in envelopes:
        with pytest.raises(StealthError, match=DAMAGED):
            unlock(envelope, RawKey(scheme, SECRET))


def test_the_schemes_for_import_are_not_among_the_seventeen():
    assert len(SCHEMES) == 17
    assert IMPORT_SCHEMES.keys() - SCHEMES.keys() == SEALERS.keys()


@pytest.mark.parametrize(
    ("written", "flags", "reading", "doubt"),
    [
        (SECRET.hex(), "", "hex: 32", None),
        (b64encode(SECRET).decode(), "", "base64: 32", None),
        (TEXT_KEY, "", "base64: 24", "text"),
        (IV.hex(), "", "hex: 16", "base64 or text"),
        (IV.hex(), "--encoding hex", "hex: 16", None),
        (TEXT_KEY, "--encoding base64", "base64: 24", None),
        (TEXT_KEY, "--encoding text", "text: 32", None),
    ],
)
def test_keygen_says_how_it_read_the_secret(written, flags, reading, doubt):
    notes = stealth(f"keygen --from - --scheme aes-gcm --out key {flags}", f"{written}\n").stderr
    assert f"Read the key as {reading} bytes." in notes
    assert (f"also fits as {doubt}," in notes) == ("--encoding text" in notes) == bool(doubt)
    assert written[:8] not in notes


def test_a_text_key_is_its_characters():
    Path("keys.csv").write_text(f"key_id,key\na,{TEXT_KEY}\n")
    flags = "--scheme aes-gcm --encoding text"
    stealth(f"keygen --from - --out key {flags}", f"{TEXT_KEY}\r\n")
    notes = stealth(f"keygen --from keys.csv --keyring --out ring {flags}").stderr
    assert "Read the keys as text." in notes
    assert load_key("key") == load_key("ring").keys["a"] == RawKey("aes-gcm", TEXT_KEY.encode())
