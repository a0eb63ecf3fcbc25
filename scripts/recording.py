"""Keep a script's figures in assets/results, a section for each of its steps."""

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from stealth_model.files import write_text
from stealth_model.locations import assets_dir
from stealth_model.retrieval.storage import versions


def record(name: str, step: str, figures: dict[str, Any]) -> None:
    path = assets_dir() / "results" / f"{name}.json"
    sections = json.loads(path.read_text()) if path.exists() else {}
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    machine = {"processor": _processor(), "threads": threads, "versions": versions()}
    sections[step] = figures | {"machine": machine}
    write_text(path, json.dumps(sections, indent=2) + "\n")
    print(json.dumps(figures, indent=2))


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()
