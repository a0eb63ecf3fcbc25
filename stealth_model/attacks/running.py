"""Run attacks on a sample, and gather what they find."""

import importlib
import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from stealth_model.attacks.catalogue import get_attack, possible_attacks
from stealth_model.attacks.measurement import AttackFinding
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.evaluation.figures import Figures
from stealth_model.evaluation.workspace import counted
from stealth_model.progress import Progress


@dataclass(frozen=True)
class Report:
    """Only the findings' examples hold any text, and they are left out unless asked for."""

    settings: dict[str, Any]
    seed: int
    findings: list[AttackFinding]

    def by_attack(self) -> dict[str, list[AttackFinding]]:
        names = dict.fromkeys(finding.attack for finding in self.findings)
        return {name: [f for f in self.findings if f.attack == name] for name in names}

    def figures(self, *, examples: bool = False) -> Figures:
        rows = pd.DataFrame([asdict(finding) for finding in self.findings])
        rows = rows if examples else rows.drop(columns="examples")
        return Figures.of("attacks", rows, self.settings, self.seed)

    def to_dict(self, *, examples: bool = False) -> dict[str, Any]:
        return json.loads(self.figures(examples=examples).to_json())


def run_attacks(
    sample: AuditSample,
    names: Iterable[str] | None = None,
    settings: Settings | None = None,
    *,
    progress: Progress | None = None,
) -> Report:
    """Run the named attacks, or all. Nothing is written, and every key is made here."""
    attacks = [get_attack(name) for name in dict.fromkeys(names or possible_attacks())]
    settings = settings or Settings()
    findings, seconds = [], {}
    for attack in counted(attacks, progress):
        started = time.process_time()
        module = importlib.import_module(f"{__package__}.{attack.name.replace('-', '_')}")
        findings += [replace(found, attack=attack.name) for found in module.run(sample, settings)]
        seconds[attack.name] = round(time.process_time() - started, 1)
    described = {
        "data": sample.name,
        "texts": len(sample.texts),
        "held_out": len(sample.held_out),
        "model": sample.encoder.config.preset,
        "index_rows": None if sample.index is None else len(sample.index),
        **asdict(settings),
        "cpu_seconds": seconds,
    }
    return Report(described, sample.seed, findings)
