"""The check's JSON file, which is saved after every job, and how it stands against the targets."""

import json
import platform
import re
import threading
import time
from importlib import import_module, util
from pathlib import Path
from typing import NamedTuple

import torch

from tests.benchmarks.runner import UNREACHED

VERSION = 1
RESULTS = Path(__file__).parents[2] / "assets" / "results"
CASE = ("kernel", "shape", "size", "dtype")
REMEDIES = {
    "missing": "Install it, or name these with --skip.",
    "unreached": "Give more --minutes, or name these with --skip.",
}


class Target(NamedTuple):
    """STEALTH is to be `wanted` times as fast as the best of `rivals`, on rows with `labels`."""

    labels: dict
    rivals: tuple[str, ...]
    wanted: float


TARGETS = [
    Target({"kernel": "attention", "dtype": "bfloat16"}, ("sdpa",), 1.3),
    Target({"kernel": "attention", "dtype": "bfloat16"}, ("varlen", "flex"), 1.0),
    Target({"kernel": "sie", "size": 4096}, ("eager",), 3.0),
    Target({"kernel": "sie", "size": 4096}, ("torch.compile",), 1.5),
    Target({"kernel": "ciphertext to answer", "shape": "batch"}, ("sentence-transformers",), 1.5),
]


class Report:
    def __init__(self, setup, jobs, path=None):
        self.header = _header(setup)
        self.path = path or RESULTS / file_name(self.header["device"] if setup.on_gpu else None)
        self.entries = {job.name: job.labels | UNREACHED for job in jobs}
        self._started, self._lock = time.monotonic(), threading.Lock()

    def record(self, job, outcome):
        with self._lock:
            self.entries[job.name] = job.labels | outcome
            self._save()
            said = f"{outcome['ms']} ms" if "ms" in outcome else outcome.get("detail", "")
            said += ", with random weights" * (outcome.get("weights") == "random")
            print(f"{outcome['status']:9} {job.name}  {said}", flush=True)

    @property
    def failed(self):
        """The jobs in which STEALTH's own code failed. A rival's failure is only a result."""
        return [
            name
            for name, entry in self.entries.items()
            if entry["status"] in ("failed", "out of memory")
            and entry.get("implementation", "stealth").startswith("stealth")
        ]

    @property
    def undone(self):
        """The jobs that were meant to run and did not, by cause. A rival's count too."""
        causes = {}
        for name, entry in self.entries.items():
            if entry["status"] in REMEDIES:
                causes.setdefault(f"{entry['detail']}. {REMEDIES[entry['status']]}", []).append(
                    name
                )
        return causes

    def finish(self):
        """Save, and return the summary to print."""
        content, lines = self._save(), [""]
        for target in content["targets"]:
            figure = f"{target['measured']}x, of {target['wanted']}x" if target["measured"] else ""
            lines.append(f"{target['verdict']:13}{target['case']}, {target['target']}  {figure}")
        statuses = [entry["status"] for entry in self.entries.values()]
        lines += [f"FAILED {name}" for name in self.failed]
        for cause, names in self.undone.items():
            lines.append(f"DID NOT RUN: {len(names)} of {len(statuses)} jobs. {cause}")
            lines += [f"    {name}" for name in names]
        lines.append(", ".join(f"{statuses.count(s)} {s}" for s in dict.fromkeys(statuses)))
        return "\n".join([*lines, f"Wrote {self.path} after {content['seconds']} s"])

    def _save(self):
        entries = self.entries.values()
        rows = [entry for entry in entries if "kernel" in entry]
        content = self.header | {
            "finished": not self.undone,
            "seconds": round(time.monotonic() - self._started),
            "targets": judge(rows) if self.header["device_type"] == "cuda" else [],
            "checks": [entry for entry in entries if "kernel" not in entry],
            "rows": rows,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f"{self.path.name}.partial")
        partial.write_text(json.dumps(content, indent=1) + "\n")
        partial.replace(self.path)
        return content


def judge(rows):
    """Each target on each case that it covers, as called and, for kernels, under CUDA graphs."""
    verdicts = []
    for labels, rivals, wanted in TARGETS:
        covered = [row for row in rows if labels.items() <= row.items()]
        for ours in (row for row in covered if row["implementation"] == "stealth"):
            theirs = [
                r for r in covered if _case(r) == _case(ours) and r["implementation"] in rivals
            ]
            figures = {"ms": ""} | ({"graph_ms": ", as graphs"} if "graph_ms" in ours else {})
            for figure, suffix in figures.items():
                times = {row["implementation"]: row[figure] for row in theirs if figure in row}
                ratio = min(times.values()) / ours[figure] if times and figure in ours else None
                verdicts.append(
                    {
                        "target": f"against {' and '.join(times or rivals)}{suffix}",
                        "case": _case(ours),
                        "measured": ratio and round(ratio, 2),
                        "wanted": wanted,
                        "verdict": ("met" if ratio >= wanted else "missed")
                        if ratio
                        else "not measured",
                    }
                )
    return verdicts


def file_name(card):
    if card is None:
        return "kernels.json"
    words = [word for word in re.findall(r"[a-z0-9]+", card.lower()) if word != "nvidia"]
    return f"kernels-{'-'.join(words)}.json"


def _case(row):
    return " ".join(str(row[name]) for name in CASE)


def _header(setup):
    triton = setup.on_gpu and util.find_spec("triton") and import_module("triton").__version__
    return {
        "version": VERSION,
        "device": torch.cuda.get_device_name() if setup.on_gpu else _processor(),
        "device_type": setup.device,
        "threads": torch.get_num_threads(),
        "backend": setup.timed_backend,
        "torch": str(torch.__version__),
        "triton": triton or None,
        "clock": "wall" if setup.on_gpu else "cpu",
    }


def _processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
