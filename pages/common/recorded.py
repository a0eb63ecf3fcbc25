"""Figures that a command wrote to assets/results, each with a line on how it was measured."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from pages.common import markup
from stealth_model.locations import assets_dir


@dataclass(frozen=True)
class Recorded:
    """Read without the library's own loader, which would make the page wait for torch."""

    content: dict[str, Any]

    @property
    def rows(self) -> pd.DataFrame:
        return pd.DataFrame(self.content["rows"])

    def credit(self, how: str = "") -> None:
        hardware = self.content.get("hardware") or self.content
        machine = hardware.get("gpu") or hardware.get("processor") or hardware.get("device")
        if machine and not hardware.get("gpu") and hardware.get("device_type") != "cuda":
            threads = hardware.get("threads")
            if "vnni" in hardware:  # which decides the speed of int8
                machine += f" {'with' if hardware['vnni'] else 'without'} AVX-512 VNNI"
            machine = f"{machine}, {threads} thread{'s' * (threads != 1)}, no GPU"
        command = self.content.get("command")
        parts = [f"by `{command}`" if command else "", f"({machine})" if machine else ""]
        label(f"{' '.join(filter(None, parts))}. {how}".strip())


def load(name: str) -> Recorded | None:
    """If the figures are missing or damaged, this says so on the page and returns None."""
    if found := _read(assets_dir() / "results" / f"{name}.json"):
        return found
    missing(name)
    return None


def load_all(name: str) -> list[Recorded]:
    """`NAME.json` and then each `NAME-*.json`, less any that is damaged."""
    folder = assets_dir() / "results"
    paths = [folder / f"{name}.json", *sorted(folder.glob(f"{name}-*.json"))]
    return list(filter(None, map(_read, paths)))


def missing(name: str) -> None:
    markup.empty_state("No recorded result", f"This installation lacks `results/{name}.json`.")


def _read(path: Path) -> Recorded | None:
    try:
        content = json.loads(path.read_bytes())
        return Recorded(content) if content["rows"] else None
    except (KeyError, OSError, TypeError, ValueError):
        return None


def number(value: float | None) -> str:
    if value is None or pd.isna(value):
        return ""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{round(value, 4):.4g}"


def label(how: str) -> None:
    how += " `$DATA` is the folder of docs/paper/data.md." * ("$DATA" in how)
    markup.show("note", markup.tag("Recorded"), " ", markup.with_code(how))


def live(how: str) -> None:
    markup.show("note", markup.tag("Live", "accent"), " ", markup.with_code(how))
