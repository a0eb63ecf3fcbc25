"""Keep a script's figures in assets/results, a section for each of its steps."""

import json
from typing import Any

from stealth_model._io import write_text
from stealth_model.evaluation.figures import hardware, running_command, shipped_folder
from stealth_model.retrieval.storage import versions


def record(name: str, step: str, figures: dict[str, Any]) -> None:
    path = shipped_folder() / f"{name}.json"
    sections = json.loads(path.read_text()) if path.exists() else {}
    machine = hardware() | {"versions": versions()}
    sections[step] = figures | {"command": running_command(), "machine": machine}
    write_text(path, json.dumps(sections, indent=2) + "\n")
    print(json.dumps(figures, indent=2))
