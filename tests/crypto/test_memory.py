"""After `unlock`, a child process holds no fragment of the text."""

import base64
import io
import random
import re
import string
import subprocess
import sys
from pathlib import Path

import pytest

from stealth_model.crypto import (
    SCHEMES,
    ImportSettings,
    Keyring,
    RawKey,
    encrypt,
    import_envelopes,
    write_envelopes,
)
from tests.crypto.libraries import SEALERS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the child's /proc entry")

CHILD = """
import sys
from stealth_model.crypto import load_key, open_id, read_envelopes, unlock
from stealth_model.crypto.plaintext import decrypt
key, envelopes = load_key(sys.argv[1]), list(read_envelopes(sys.argv[2]))
for envelope in envelopes:
    sys.stdin.readline()
    kept = (decrypt if open_id(envelope, key) == "control" else unlock)(envelope, key)
    print("done", flush=True)
sys.stdin.readline()
"""


def writable_memory(pid):
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        maps = Path(f"/proc/{pid}/maps").read_text()
        for start, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.MULTILINE):
            memory.seek(int(start, 16))
            yield memory.read(int(end, 16) - int(start, 16))


def has_fragment(pid, text):
    # Every 16 bytes of the text cover one of these aligned 8.
    needles = {text[start : start + 8].encode() for start in range(0, len(text) - 7, 8)}
    runs = b" ".join(re.findall(rb"[A-Z]{8,}", b" ".join(writable_memory(pid))))
    return any(needle in runs for needle in needles)


def test_unlocking_leaves_no_plaintext_but_decrypting_does(key, tmp_path):
    generator = random.Random(0)
    # The libraries take different paths for short and for bulk input.
    cases = [("aes-gcm", size) for size in (17, 100, 5000)]
    # Their SIV and OCB keep copies of their own, as docs/using/encryption.md says.
    cases += [(name, 300) for name in SCHEMES if name not in ("aes-siv", "aes-ocb")]
    texts = ["".join(generator.choices(string.ascii_uppercase, k=size)) for _, size in cases]
    envelopes = [
        encrypt(text, key, scheme=name, pad=False)
        for text, (name, _) in zip(texts, cases, strict=True)
    ]
    secret = generator.randbytes(32)
    for name, size in ((name, size) for name in SEALERS for size in (17, 300, 5000)):
        texts.append("".join(generator.choices(string.ascii_uppercase, k=size)))
        line = io.BytesIO(base64.b64encode(SEALERS[name](secret, texts[-1].encode())))
        layout = "nonce+ciphertext" if name == "aes-cfb8" else None
        envelopes += import_envelopes(line, ImportSettings(scheme=name, layout=layout))
    texts.append("".join(generator.choices(string.ascii_uppercase, k=100)))
    envelopes.append(encrypt(texts[-1], key, id="control"))
    Keyring.of(key, *(RawKey(name, secret) for name in SEALERS)).save(tmp_path / "key")
    write_envelopes(tmp_path / "envelopes", envelopes)

    command = [sys.executable, "-c", CHILD, tmp_path / "key", tmp_path / "envelopes"]
    found = []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        for text in texts:
            child.stdin.write(b"\n")
            assert child.stdout.readline() == b"done\n"
            found.append(has_fragment(child.pid, text))
    assert found == [False] * (len(texts) - 1) + [True]
