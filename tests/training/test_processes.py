"""`stealth train` as real processes."""

import json
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from stealth_model.cli.main import app

KEEPING_THE_OPTIMISER = """
from stealth_model.cli.main import main
from stealth_model.training.loop import Run

Run.clean_up = lambda *_: None
main()
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """The order of a sum depends on the number of threads."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def stealth(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(folder):
    return json.loads((folder / "report.json").read_text())


def test_a_killed_run_resumes_to_the_same_weights(arguments, tmp_path):
    arguments = [*arguments, "--steps", "40", "--set", "patience=0", "--out"]
    stealth(*arguments, tmp_path / "unbroken")
    curves = tmp_path / "killed/curves.jsonl"
    with subprocess.Popen(
        [sys.executable, "-m", "stealth_model", *arguments, curves.parent]
    ) as run:
        while run.poll() is None and not (curves.exists() and curves.read_text().count("\n") > 12):
            time.sleep(0.002)
        run.kill()
    assert not (tmp_path / "killed/report.json").exists()
    stealth(*arguments, tmp_path / "killed")
    assert report(tmp_path / "killed")["steps"] == 40
    for name in ("model.safetensors", "config.json", "curves.jsonl"):
        assert (tmp_path / "killed" / name).read_bytes() == (
            tmp_path / "unbroken" / name
        ).read_bytes()


def test_two_ranks_match_one_process(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr("stealth_model.training.loop.Run.clean_up", lambda *_: None)
    (script := tmp_path / "train.py").write_text(KEEPING_THE_OPTIMISER)
    arguments = [*arguments, "--steps", "4", "--set", "accumulation=2", "--out"]
    stealth(*arguments, tmp_path / "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, script, *arguments, tmp_path / "two"], check=True, timeout=300)
    assert "2 x 1 threads" in report(tmp_path / "two")["runtime"]

    one, two = (load_file(tmp_path / name / "state.safetensors") for name in ("one", "two"))
    # Adam's moments follow the gradients' scale, which its updates would hide.
    for name in filter(lambda name: name.endswith("exp_avg"), one):
        torch.testing.assert_close(two[name], one[name], atol=1e-6, rtol=1e-3)
    # Biases are left out: K's has a gradient of pure rounding error, which Adam amplifies.
    for name in filter(lambda name: name.startswith("weights") and one[name].ndim == 2, one):
        torch.testing.assert_close(two[name], one[name], atol=1e-4, rtol=0)


def test_a_trained_folder_works_as_a_model(arguments, texts, tmp_path):
    model, key, envelopes, index = (tmp_path / name for name in ("model", "key", "in", "index"))
    longer = ["--steps", "120", "--variants", "1", "--set", "validate_every=60"]
    stealth(*arguments, *longer, "--out", model)
    stealth("keygen", "--out", key)
    stealth("encrypt", tmp_path / "one.txt", "--key", key, "--variants", "5", "--out", envelopes)
    stealth("index", tmp_path / "one.txt", "--model", model, "--out", index)
    lines = stealth("reconstruct", envelopes, "--key", key, "--index", index, "--model", model)
    found = [json.loads(line)["candidates"][0]["text"] for line in lines.splitlines()]
    assert sum(a == b for a, b in zip(found, texts[:100], strict=True)) > 30
