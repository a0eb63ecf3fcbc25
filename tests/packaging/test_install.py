"""The project as users install it, away from the checkout. Dependencies come from this Python."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pytest

from tests.packaging.installing import ROOT, contents, pip_alone


@pytest.fixture(scope="module")
def site(wheels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip_alone("install", wheels["full"], "--no-compile", "--target", folder)
    return folder


@pytest.fixture
def outside(site, tmp_path):
    return {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}


def test_the_wheel_does_the_main_job(site, outside, tmp_path):
    def run(*command):
        return subprocess.run(command, stdout=subprocess.PIPE, check=True, **outside).stdout

    where = "from stealth_model.locations import assets_dir; print(assets_dir())"
    assert Path(run(sys.executable, "-c", where).strip()) == site / "stealth_model/assets"
    (tmp_path / "corpus.txt").write_text("Asthma\nEssential hypertension\nMigraine\n")
    (tmp_path / "notes.txt").write_text("high blood pressure\n")
    for line in (
        "keygen --out k.key",
        "encrypt notes.txt --key k.key --out in.jsonl",
        "index corpus.txt --out index",
        "reconstruct in.jsonl --key k.key --index index --model fast",
    ):
        output = run(site / "bin/stealth", *line.split())
    assert json.loads(output)["candidates"][0]["text"] == "Essential hypertension"


def test_the_wheel_serves_the_app(site, outside):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [site / "bin/stealth", "demo", "--port", str(port), "--no-browser"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    status = None
    with subprocess.Popen(command, **outside) as server:
        deadline = time.monotonic() + 120
        while not status and server.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
            with suppress(OSError), direct.open(f"http://127.0.0.1:{port}", timeout=30) as page:
                status = page.status
        server.terminate()
    assert status == 200

    script = (
        "import sys; from streamlit.testing.v1 import AppTest\n"
        "page = AppTest.from_file(sys.argv[1], default_timeout=120).run()\n"
        "assert page.title and not page.exception, page.exception"
    )
    subprocess.run(
        [sys.executable, "-c", script, site / "stealth_model/app.py"], check=True, **outside
    )


def test_a_git_url_installs_the_same_files(site, git_url, tmp_path):
    pip_alone("install", git_url, "--no-compile", "--target", tmp_path / "site")
    assert contents(tmp_path / "site") == contents(site)


def test_the_requirements_pin_every_dependency(site):
    def names(lines):
        return {found[0] for line in lines if (found := re.match(r"\w[\w-]*", line))}

    [full] = metadata.distributions(path=[str(site)])
    declared = [line for line in full.requires if "extra ==" not in line]
    files = ("requirements.txt", "requirements-common.txt")
    assert names(declared) == names("".join((ROOT / f).read_text() for f in files).splitlines())
