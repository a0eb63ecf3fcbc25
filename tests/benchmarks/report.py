"""The benchmarks' JSON file, and how a run stands against the GPU targets."""

import json
import platform
import re
from importlib import metadata
from pathlib import Path

import torch

from stealth_kernels.backends import use_triton
from tests.benchmarks.rivals import DEVICE

VERSION = 1
CASE = ("kernel", "shape", "size", "dtype", "pass")
FIGURES = ("ms", "iqr_ms", "cores_used", "peak_mb")


def write(path, rows, clock):
    """Rows that this run did not measure are kept only if the file came from the same set-up."""
    setup = _setup() | {"clock": clock}
    earlier = json.loads(path.read_text()) if path.exists() else {}
    kept = earlier["rows"] if setup.items() <= earlier.items() else []
    merged = {(*_case(row), row["implementation"]): row for row in [*kept, *rows]}
    path.parent.mkdir(parents=True, exist_ok=True)
    ordered = [merged[key] for key in sorted(merged)]
    path.write_text(json.dumps(setup | {"rows": ordered}, indent=1) + "\n")


def target_lines(rows, device=DEVICE):
    """One line for each target that this run's rows can judge."""
    if device != "cuda":
        return ["Not measured on a GPU. These are the CPU paths, which have no targets."]
    whole = [row for row in rows if row["pass"] == "forward+backward" and row["status"] == "ok"]
    times = {(_case(row), row["implementation"]): row["ms"] for row in whole}
    lines = []
    for row in (row for row in whole if row["implementation"] == "stealth"):
        name = " ".join(map(str, _case(row)))
        rival, target = ("sdpa", 1.3) if row["kernel"] == "attention" else ("eager", 3.0)
        has_target = row["kernel"] == "attention" or (row["kernel"], row["size"]) == ("sie", 4096)
        if has_target and (theirs := times.get((_case(row), rival))):
            ratio = theirs / row["ms"]
            lines.append(_verdict(ratio >= target, f"{name}: {ratio:.2f}x {rival}, of {target}x"))
        if (row["kernel"], row["size"]) == ("sie", 65_536):
            lines.append(_verdict(row["peak_mb"] < 1000, f"{name}: {row['peak_mb']} MB, of 1,000"))
    return lines


def _verdict(met, text):
    return f"{'met' if met else 'MISSED':7}{text}"


def _case(row):
    return tuple(row[name] for name in CASE)


def _setup():
    fused = use_triton("auto", torch.empty(0, device=DEVICE))
    return {
        "version": VERSION,
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else _processor(),
        "device_type": DEVICE,
        "threads": torch.get_num_threads(),
        "backend": "triton" if fused else "torch",
        "torch": str(torch.__version__),
        "triton": metadata.version("triton") if fused else None,
    }


def _processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
