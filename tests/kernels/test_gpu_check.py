"""`make gpu-check` at its smallest on the CPU, and how it copes with jobs that go wrong."""

import importlib
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

import stealth_kernels
from stealth_kernels.backends import triton_is_interpreted
from tests.benchmarks import default_job, plan, report, runner
from tests.benchmarks.command import main
from tests.benchmarks.runner import Job, Stage, run_stages

TINY = ["--device", "cpu", "--tiny", "--workers", "0"]
# torch with what it requires, and the least that a GPU machine with no network must be given.
BARE = """torch filelock fsspec jinja2 markupsafe mpmath networkx sympy typing-extensions numpy
safetensors tokenizers pydantic pydantic-core annotated-types typing-inspection pycryptodome
cryptography cffi pycparser platformdirs"""


def run(path, *options):
    return main([*TINY, "--out", str(path), *options]), json.loads(path.read_text())


def test_a_tiny_run_does_every_job_and_launches_every_kernel(triton, tmp_path):
    if not triton_is_interpreted():
        pytest.skip("with a GPU, run `make gpu-check` itself")
    status, saved = run(tmp_path / "kernels.json", "--skip", "default job")  # it has its own test
    entries = [e for e in saved["checks"] + saved["rows"] if "default job" not in str(e)]
    assert (status, saved["finished"], saved["targets"]) == (0, True, [])
    assert not [e for e in entries if e["status"] != "ok" and "GPU" not in e["detail"]]

    sources = "".join(
        path.read_text() for path in Path(stealth_kernels.__file__).parent.rglob("ops.py")
    )
    kernels = set(re.findall(r"launch\(\s*(?:\w*kernels\.|(?=\w+_kernel,))(\w+)", sources))
    assert {"viterbi_kernel", "attention_forward", "finish_gradient"} < kernels
    assert {name for check in saved["checks"] for name in check.get("kernels", ())} == kernels
    timed = [row for row in saved["rows"] if row["status"] == "ok"]
    assert len({row["kernel"] for row in timed}) == 5
    assert all(row["ms"] > 0 for row in timed)
    assert all(row["empty_ms"] > 0 for row in timed if row["kernel"] in ("attention", "sie"))


def test_a_wrong_kernel_fails_the_run_and_a_wrong_rival_is_only_recorded(
    triton, tmp_path, monkeypatch
):
    path = tmp_path / "kernels.json"
    monkeypatch.setattr(
        "tests.benchmarks.rivals.masked_sdpa",
        lambda *inputs: sum(x.sum() for x in inputs) + inputs[0],
    )
    status, saved = run(path, "--only", "attention default 4 float32 forward+backward s")
    assert (status, [row["status"] for row in saved["rows"]]) == (0, ["ok", "failed"])
    assert "ms" not in saved["rows"][1]

    monkeypatch.setattr("stealth_kernels.scan.ops.walk", lambda starts, *_: ~starts)
    status, saved = run(path, "--only", "scan walk", "scan fetch")
    assert (status, [check["status"] for check in saved["checks"]]) == (1, ["failed", "ok"])


def test_the_default_job_needs_no_network_and_few_packages(tmp_path):
    (site := tmp_path / "site").mkdir()
    for package in map(metadata.distribution, BARE.split()):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (site / name).symlink_to(package.locate_file(name))
    out, root = tmp_path / "kernels.json", Path(__file__).parents[2]
    command = [sys.executable, "-S", "-m", "tests.benchmarks", *TINY, "--out", str(out)]
    environment = {"PYTHONPATH": f"{root}{os.pathsep}{site}", "HOME": str(tmp_path)}
    done = subprocess.run(
        [*command, "--only", "default job", "sentence-transformers"],
        env=environment | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    ours, rival = json.loads(out.read_text())["rows"]
    assert (ours["status"], ours.get("weights")) == ("ok", "random"), ours
    assert ours["ms"] > 0 and ours["findings"] > 0 and ours["codes"] > 0
    assert "with random weights" in done.stdout
    # That the other packages were really out of reach shows in the rival, which fails the run.
    assert (rival["status"], done.returncode) == ("missing", 1)
    assert "DID NOT RUN: 1 of 3 jobs. No module named" in done.stdout


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"findings": ()}, "0% of findings are the CPU's"),
        ({"codes": ()}, "no note has a code"),
        ({"error": "not finite"}, "not finite"),
    ],
)
def test_the_default_job_is_checked_before_it_is_timed(change, fault):
    from stealth_model.answers.results import Code, Evidence, NoteFinding, Result

    finding = NoteFinding("present", "related", evidence=Evidence(0, 5))
    right = Result("1", "related", findings=(finding,), codes=(Code("R50", "Fever", True, 0.9),))
    job = SimpleNamespace(
        envelopes=[], reconstructor=lambda *_: right, answer=lambda result, *_, **__: [result]
    )
    with pytest.raises(AssertionError, match=fault):
        default_job._Job.compare(job, replace(right, **change), "float32")


def test_a_missing_package_fails_the_run_unless_its_jobs_are_skipped(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "stealth_model.crypto", None)
    path, chosen = tmp_path / "kernels.json", ["--only", "ciphertext to answer", "default job"]
    status, saved = run(path, *chosen)
    assert (status, saved["finished"]) == (1, False)
    assert {row["status"] for row in saved["rows"]} == {"missing"}
    said = capsys.readouterr().out.partition("DID NOT RUN")[2]
    assert "stealth_model.crypto" in said and "--skip" in said and "default job visit notes" in said

    status, saved = run(path, *chosen, "--skip", "forward")
    assert (status, {row["detail"] for row in saved["rows"]}) == (0, {"--skip left it out"})


@pytest.mark.parametrize("line", ["{}", "def test_kernel(): {}"])
def test_tests_that_a_missing_package_skips_count_as_missing(tmp_path, line):
    file = tmp_path / "test_lacking.py"
    file.write_text("import pytest\n" + line.format("pytest.importorskip('no_such_package')"))
    outcome = runner.attempt(partial(plan.run_tests, file))
    sys.modules.pop(file.stem, None)
    assert outcome["status"] == "missing" and "no_such_package" in outcome["detail"]


def test_what_there_was_no_time_for_fails_the_run(tmp_path, capsys):
    status, saved = run(tmp_path / "kernels.json", "--minutes", "0")
    assert (status, saved["finished"]) == (1, False)
    assert {entry["status"] for entry in saved["checks"] + saved["rows"]} == {"unreached"}
    assert "Give more --minutes" in capsys.readouterr().out


def test_a_job_that_crashes_hangs_or_lacks_a_package_spoils_no_other(monkeypatch):
    calls = [
        partial(os._exit, 1),
        partial(importlib.import_module, "no_such_package"),
        partial(int, "x"),
        partial(dict, ms=1),
        partial(time.sleep, 600),
    ]
    outcomes = []

    def record(job, outcome):
        outcomes.append(outcome)
        if "ms" in outcome:
            monkeypatch.setattr(runner, "JOB_SECONDS", 0.1)

    run_stages([Stage([Job({}, call) for call in calls])], record, 1, time.monotonic() + 600)
    assert [(outcome["status"], outcome.get("detail", "")[:16]) for outcome in outcomes] == [
        ("failed", "its process died"),
        ("missing", "No module named "),
        ("failed", "ValueError: inva"),
        ("ok", ""),
        ("failed", "stopped after 0 "),
    ]


def test_targets_are_judged_against_the_best_rival_that_ran():
    case = {"kernel": "attention", "shape": "paper", "size": 32, "dtype": "bfloat16"}
    times = {"stealth": (2, 1), "varlen": (3, 0.5), "flex": (2.5, 2)}
    rows = [case | {"implementation": k, "ms": a, "graph_ms": b} for k, (a, b) in times.items()]
    verdicts = report.judge([*rows, case | {"implementation": "sdpa", "status": "failed"}])
    assert [(v["target"], v["measured"], v["verdict"]) for v in verdicts] == [
        ("against sdpa", None, "not measured"),
        ("against sdpa, as graphs", None, "not measured"),
        ("against varlen and flex", 1.25, "met"),
        ("against varlen and flex, as graphs", 0.5, "missed"),
    ]


def test_the_file_is_named_after_the_card():
    assert report.file_name("NVIDIA H200") == "kernels-h200.json"
    assert report.file_name("NVIDIA A100-SXM4-80GB") == "kernels-a100-sxm4-80gb.json"
