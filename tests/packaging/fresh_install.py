"""The slim distribution in an empty environment, with its dependencies freshly downloaded.

This needs the network, so `make test-slim` runs it and a plain `pytest` does not.
"""

import shlex
import sys

import pyarrow.parquet

from stealth_model import __version__
from tests.packaging.installing import Environment, check_sending


def test_a_sender_installs_under_90_mb_and_can_add_an_extra(git_url, tmp_path):
    sender = Environment(tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", sender.executable]
    sender.run(*pip, "install", f"{git_url}#subdirectory=slim")
    megabytes = sum(path.stat().st_size for path in sender.site.rglob("*") if path.is_file()) / 1e6
    print(f"Installed: {megabytes:.1f} MB")
    assert megabytes < 90

    script = sender.executable.with_name("stealth")
    assert sender.run(script, "--version").stdout == f"stealth {__version__}\n"
    check_sending(sender)

    pyarrow.parquet.write_table(pyarrow.table({"text": ["fever"]}), tmp_path / "in.parquet")
    line = "encrypt in.parquet --key master --out parquet.enc"
    advice = sender.stealth(line, status=1).stderr.partition("Run: pip ")[2]
    sender.run(*pip, *shlex.split(advice))
    assert "Envelopes written: 1." in sender.stealth(line).stderr
