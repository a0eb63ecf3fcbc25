"""No 16 bytes of a reconstructed text are in the process's memory, output, logs or files.

The text does exist there as 64-bit tensor values, and whoever can read the memory can recover it.
This claim is about strings, which are what logs, tracebacks and searches of a core dump pick up.
"""

import os
import random
import signal
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stealth_model.crypto import encrypt, write_envelopes
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.retrieval import Index

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/PID/mem")

FRAGMENT = 16
CHUNK = 1 << 24


def private_text(size):
    return "".join(random.Random(size).choices(string.ascii_letters + " " * 9, k=size))


# Allocators keep small and large blocks apart, and accents change how Python stores a string.
TEXTS = [private_text(60), private_text(900), private_text(300).replace("e", "é")]
FRAGMENTS = {
    data[start : start + FRAGMENT]
    for data in map(str.encode, TEXTS)
    for start in range(len(data) - FRAGMENT + 1)
}
EIGHTS = np.frombuffer(b"".join(f[n : n + 8] for f in FRAGMENTS for n in range(9)), np.uint64)


def has_fragment(data):
    """Any 16 bytes cover an aligned 8, and those can be sifted quickly."""
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    likely = np.zeros(1 << 16, bool)
    likely[EIGHTS.astype(np.uint16)] = True
    places = np.flatnonzero(likely[words.astype(np.uint16)])
    return any(
        data[start : start + FRAGMENT] in FRAGMENTS
        for place in places[np.isin(words[places], EIGHTS)] * 8
        for start in range(max(place - 8, 0), place + 1)
    )


def writable_memory(pid):
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            addresses, permissions = line.split()[:2]
            low, high = (int(address, 16) for address in addresses.split("-"))
            for start in range(low, high, CHUNK) if permissions.startswith("rw") else ():
                yield os.pread(memory.fileno(), min(CHUNK + FRAGMENT, high - start), start)


@pytest.fixture
def residue(tmp_path, monkeypatch, any_encoder, key):
    """Runs the child in a home of its own, and returns each place that has some of a text."""
    monkeypatch.setenv("STEALTH_CACHE", str(tmp_path / "cache"))
    space = any_encoder.space
    Index.build(["acute asthma", "heart failure"], space=space, out=tmp_path / "index")
    Lexicon.from_tokenizer(space.reference.tokenizer_file)  # quicker here than in the child
    key.save(tmp_path / "key")
    envelopes = [encrypt(text, key, pad=pad) for text in TEXTS for pad in (False, True)]
    write_envelopes(tmp_path / "envelopes", envelopes)
    homes = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path))
    paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
    # CUDA maps device memory, which a scan of the process cannot read.
    settings = {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""}
    environment = os.environ | homes | settings

    def run(*arguments):
        command = [sys.executable, "-m", "tests.privacy.child", *arguments]
        with (tmp_path / "stdout").open("w") as out, (tmp_path / "stderr").open("w") as err:
            child = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=out, stderr=err)
        in_memory, stops = [], os.WSTOPPED | os.WEXITED | os.WNOWAIT
        try:
            while os.waitid(os.P_PID, child.pid, stops).si_code == os.CLD_STOPPED:
                in_memory.append(any(map(has_fragment, writable_memory(child.pid))))
                child.send_signal(signal.SIGCONT)
            assert child.wait() == 0, (tmp_path / "stderr").read_text()
        finally:
            child.kill()
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        places = dict(zip(["memory during", "memory after"], in_memory, strict=True))
        places |= {path.name: True for path in files if has_fragment(path.read_bytes())}
        return {place for place, found in places.items() if found}

    return run


def test_reconstruction_leaves_nothing(residue, tmp_path):
    assert residue("reconstruct", "envelopes", "--key", "key", "--index", "index") == set()
    assert len((tmp_path / "stdout").read_text().splitlines()) == 2 * len(TEXTS)


def test_decrypt_then_embed_fails_this_check(residue):
    found = residue("decrypt-then-embed", "envelopes", "key", "index")
    assert found == {"memory during", "memory after", "stderr", "debug.log"}


@pytest.mark.parametrize("offset", range(9))
def test_the_search_finds_16_bytes_at_any_alignment(offset):
    data = TEXTS[1].encode()
    assert has_fragment(bytes(offset) + data[5:21])
    assert not has_fragment(bytes(offset) + data[5:20] + bytes(9))
