"""Keep a script's figures in assets/results, a section for each of its steps."""

import json
from typing import Any

from stealth_model._io import read_json, write_json
from stealth_model.evaluation.figures import hardware, shipped_folder
from stealth_model.retrieval.storage import versions


def record(name: str, step: str, figures: dict[str, Any]) -> None:
    path = shipped_folder() / f"{name}.json"
    sections = read_json(path) if path.exists() else {}
    sections[step] = figures | {"machine": hardware() | {"versions": versions()}}
    write_json(path, sections)
    print(json.dumps(figures, indent=2))
