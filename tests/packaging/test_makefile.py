"""Which FAISS `make setup` installs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("machine", "has_gpu", "requirements"),
    [
        ("Linux x86_64", True, "requirements-gpu.txt"),
        ("Linux x86_64", False, "requirements.txt"),
        ("Linux aarch64", True, "requirements.txt"),
    ],
)
def test_faiss_gpu_is_chosen_only_where_it_has_a_wheel(tmp_path, machine, has_gpu, requirements):
    for name, line in {
        "uname": f"echo {machine}",
        "nvidia-smi": f"exit {int(not has_gpu)}",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    planned = subprocess.check_output(
        ["make", "--dry-run", "setup", f"VENV={tmp_path}/venv"],
        cwd=Path(__file__).parents[2],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert f"--requirement {requirements}" in planned
