"""Installing the project away from the checkout, and using it there."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from openpyxl import Workbook

from stealth_model.crypto import load_key, read_envelopes
from stealth_model.crypto.plaintext import decrypt

ROOT = Path(__file__).parents[2]


def pip_alone(*arguments):
    """Run pip without the network, and so without dependencies."""
    alone = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *alone], check=True)


def contents(folder):
    files = (path for path in folder.glob("stealth_*/**/*") if path.is_file())
    kept = (path for path in files if not re.search(r"dist-info|__pycache__", str(path)))
    return {path.relative_to(folder): path.read_bytes() for path in kept}


def commit_copy(folder):
    """The pip URL of a new repository that holds the working tree."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    ignored = shutil.ignore_patterns(".git", ".venv", "runs", "shared", ".*_cache", "__pycache__")
    shutil.copytree(ROOT, folder, ignore=ignored)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ("init --quiet", "add --all", "commit --quiet --no-gpg-sign --message all"):
        subprocess.run([*git, *step.split()], check=True)
    return f"git+{folder.as_uri()}"


class Environment:
    """A virtual environment that starts empty, with a folder to work in."""

    def __init__(self, folder):
        base = folder / "venv"
        venv.create(base, symlinks=True)
        self.folder, self.executable = folder, base / "bin" / "python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": base}))

    def run(self, *command, status=0):
        unset = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"  # or each command compiles the source anew
        variables = {name: value for name, value in os.environ.items() if name not in unset}
        done = subprocess.run(
            list(map(str, command)), cwd=self.folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done

    def python(self, code, *arguments, status=0):
        return self.run(self.executable, "-c", code, *arguments, status=status)

    def stealth(self, line, *more, status=0):
        return self.run(self.executable, "-m", "stealth_model", *line.split(), *more, status=status)


def check_sending(environment):
    """`keygen`, `encrypt` and `import` work on text, CSV, JSON and .xlsx."""
    folder, secret, nonce = environment.folder, bytes(range(32)), bytes(12)
    foreign = (nonce + AESGCM(secret).encrypt(nonce, b"fever", None)).hex()
    (folder / "secret.hex").write_text(secret.hex())
    environment.stealth("keygen --out master")
    environment.stealth("keygen --from secret.hex --scheme aes-gcm --out raw")
    for command, column, cell, key in (
        ("encrypt --key master", "text", "fever", "master"),
        ("import --scheme aes-gcm --key raw", "ciphertext", foreign, "raw"),
    ):
        (folder / "in.txt").write_text(f"{cell}\n")
        (folder / "in.csv").write_text(f"id,{column}\n1,{cell}\n")
        (folder / "in.json").write_text(json.dumps([{column: cell}]))
        book = Workbook()
        book.active.append([column])
        book.active.append([cell])
        book.save(folder / "in.xlsx")
        for suffix in ("txt", "csv", "json", "xlsx"):
            out = folder / f"{key}-{suffix}.enc"
            environment.stealth(command, f"in.{suffix}", "--out", out)
            [envelope] = read_envelopes(out)
            assert decrypt(envelope, load_key(folder / key)) == "fever"
