"""A kill at every step of a write, and several writers at once."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count

import pytest

from stealth_model.crypto import Key, load_key
from stealth_model.errors import StealthError
from stealth_model.vault import Vault
from tests.vault.conftest import files, key_store

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the helper process forks")

# One small process forks a victim for each job, which is far cheaper than starting Python again.
HELPER = """
import json, os, signal, sqlite3, sys
import numpy as np
from stealth_model.crypto import load_key
from stealth_model.vault import Entry, Vault

def die_at(step):
    real_connect = sqlite3.connect
    def tick(*_):
        nonlocal step
        step -= 1
        if step < 0:
            os.kill(os.getpid(), signal.SIGKILL)
    def connect(*arguments, **options):
        database = real_connect(*arguments, **options)
        # With no cache, changed pages reach the file before the commit, as in a large write.
        database.execute("PRAGMA cache_size = 1")
        database.set_progress_handler(tick, 1000)
        database.set_trace_callback(lambda sql: sql[:5] in ("COMMI", "DELET", "UPDAT") and tick())
        return database
    sqlite3.connect = connect

def work(action, folder, name):
    vault = Vault.open_or_create(folder, load_key("old"), space="test-space", dim=16)
    if action == "add":
        vault.add(Entry(f"new-{n}", "new", np.ones(16)) for n in range(60))
    elif action == "shred":
        vault.shred("patient-7")
    elif action == "rotate":
        vault.rotate(load_key("new"))
    for n in range(15 if action == "race" else 0):
        vault.add([Entry(f"shared-{n}", name, np.ones(16)), Entry(name, str(n), np.ones(16))])
        vault.shred(name)

for line in sys.stdin:
    children = []
    for action, folder, argument in json.loads(line):
        if not (child := os.fork()):
            if action != "race":
                die_at(argument)
            work(action, folder, argument)
            os._exit(0)
        children.append(child)
    print([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children], flush=True)
"""


@pytest.fixture
def run(tmp_path, vault_key):
    """Run jobs at once, each in a process of its own, and return their exit codes."""
    vault_key.save(tmp_path / "old")
    Key.generate().save(tmp_path / "new")
    with subprocess.Popen(
        [sys.executable, "-c", HELPER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path
    ) as helper:

        def run(*jobs):
            helper.stdin.write(json.dumps(jobs, default=str).encode() + b"\n")
            helper.stdin.flush()
            return json.loads(helper.stdout.readline())

        yield run


def contents(vault):
    return {(entry.subject, entry.id, entry.vector.tobytes()) for entry in vault.entries()}


def open_with_either_key(folder):
    try:
        return Vault(folder, load_key(folder.parent / "old"))
    except StealthError:
        return Vault(folder, load_key(folder.parent / "new"))


@pytest.mark.parametrize("action", ["add", "shred", "rotate"])
def test_a_kill_at_any_step_loses_no_other_record(vault, folder, run, action):
    before = contents(vault)
    others = {row for row in before if action != "shred" or row[0] != "patient-7"}
    torn = 0
    for step in count():
        victim = shutil.copytree(folder, folder.with_name(f"victim-{step}"))
        shutil.copy(key_store(folder), key_store(victim))
        (code,) = run((action, victim, step))
        pairs = [(one / "records.db", key_store(one)) for one in (victim, folder)]
        changed = any(a.read_bytes() != b.read_bytes() for a, b in zip(*pairs, strict=True))
        torn += changed and any(path.name.endswith("-journal") for path in files(victim))
        survivor = open_with_either_key(victim)
        after = contents(survivor)
        assert others <= after
        assert len(after - before) in (0, 60)
        if code == 0:
            break
        assert code == -9
        if action == "shred":
            assert "patient-7" in survivor.shred("patient-7")
            assert files(victim) == [victim / "records.db", key_store(victim)]
    assert torn, "no kill came in the middle of a write"
    assert len(after) == {"add": 510, "shred": 447, "rotate": 450}[action]


def test_a_kill_while_the_vault_is_made_can_be_retried(tmp_path, run, vault_key):
    for step in range(5):
        assert run(("add", tmp_path / str(step), step)) == [-9]
        assert run(("add", tmp_path / str(step), 10**6)) == [0]
        assert len(contents(Vault(tmp_path / str(step), vault_key))) == 60


def test_writers_that_create_add_and_shred_at_once_lose_nothing(folder, run, vault_key):
    assert run(*(("race", folder, name) for name in "abc")) == [0, 0, 0]
    found = {row[:2] for row in contents(Vault(folder, vault_key))}
    assert found == {(f"shared-{n}", name) for n in range(15) for name in "abc"}
