"""Pipes, full disks, signals and help: the commands as real processes meet them."""

import json
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from stealth_model.cli.main import app
from stealth_model.crypto import Envelope, load_key, open_id

STEALTH = [sys.executable, "-m", "stealth_model"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}


def command_lines(command, line=""):
    yield line
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(subcommand, f"{line} {name}")


def next_row(process):
    """The wait only stops a failure from hanging. The pipe stays open throughout."""
    assert select.select([process.stdout], [], [], 200)[0], "nothing came while the pipe was open"
    return json.loads(process.stdout.readline())


@pytest.mark.parametrize("line", list(command_lines(typer.main.get_command(app))))
def test_every_command_has_help(stealth, line):
    done = stealth(line, "--help")
    assert done.status == 0 and "Usage:" in done.out


@pytest.mark.parametrize(
    ("header", "row", "ids"),
    [
        ("", "fever\n", ["1", "2"]),
        ("id,text\n", "m,fever\n", ["m", "m"]),
        ("id\ttext\n", "m\tfever\n", ["m", "m"]),
        ("", '{"id": "m", "text": "fever"}\n', ["m", "m"]),
    ],
)
def test_encrypt_answers_what_has_arrived(stealth, header, row, ids):
    stealth("keygen --out key")
    with subprocess.Popen([*STEALTH, "encrypt", "-", "--key", "key", "--out", "-"], **PIPES) as run:
        found = []
        for sent in header + row, row:
            run.stdin.write(sent.encode())
            found.append(open_id(Envelope.from_json(json.dumps(next_row(run))), load_key("key")))
        run.stdin.close()
        assert (found, run.stdout.read(), run.wait()) == (ids, b"", 0)


def test_reconstruct_answers_what_has_arrived(project):
    line = ["reconstruct", "-", "--key", "key", "--index", "index", "--codes-only", "code"]
    with subprocess.Popen([*STEALTH, *line], **PIPES) as run:
        codes = []
        for envelope in (project / "messages.enc").read_bytes().splitlines(keepends=True):
            run.stdin.write(envelope)
            codes.append(next_row(run)["code"])
        run.stdin.close()
        assert (codes, run.stdout.read(), run.wait()) == (["J44", "N17"], b"", 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "line",
    [
        "encrypt m.csv --key key --out -",
        "audit messages.enc",
        "reconstruct messages.enc --key key --index index",
    ],
)
def test_a_full_disk_behind_standard_output_is_one_line(project, line):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*STEALTH, *line.split()], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(
        "error: Cannot write to standard output: No space"
    )


def test_a_terminated_command_leaves_no_hidden_file(stealth, tmp_path):
    stealth("keygen --out key")
    with subprocess.Popen([*STEALTH, "encrypt", "-", "--key", "key", "--out", "e"], **PIPES) as run:
        run.stdin.write(b"fever\n" * 100)
        while not list(tmp_path.glob(".e.*")):
            assert run.poll() is None
            select.select([], [], [], 0.05)
        run.terminate()
        assert run.wait() == 128 + signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == ["key"]
