"""Measured figures with what is needed to repeat them: the JSON that `--json` prints."""

import json
import math
import os
import platform
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch

from stealth_model import __version__
from stealth_model._io import StrPath, read_versioned, write_text
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir, bundle_dir

_FORMAT, _VERSION = "stealth-figures", 1
_PACKAGES = """torch numpy scipy scikit-learn pycryptodome transformers sentence-transformers
sacrebleu rouge-score nltk bert-score POT pytorch-metric-learning"""


@dataclass(frozen=True)
class Figures:
    name: str
    settings: dict[str, Any]
    seed: int | None
    versions: dict[str, str]
    hardware: dict[str, Any]
    rows: pd.DataFrame
    command: str | None = None
    """What measured them, if that was a command or one of the project's scripts."""

    @classmethod
    def of(
        cls, name: str, rows: pd.DataFrame, settings: Mapping[str, Any], seed: int | None
    ) -> Self:
        """Stamp `rows` with this machine's versions and hardware, and the running command."""
        return cls(name, dict(settings), seed, _versions(), hardware(), rows, running_command())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        content = read_versioned(Path(path), _FORMAT, _VERSION)
        try:
            rows = pd.DataFrame(content["rows"])
            empty = rows.columns[rows.isna().all()]
            content["rows"] = rows.astype(dict.fromkeys(empty, float))
            content.setdefault("command", None)
            return cls(**{field.name: content[field.name] for field in fields(cls)})
        except (KeyError, TypeError, ValueError):
            raise StealthError(f"{path} is damaged. Run its command again.") from None

    @classmethod
    def shipped(cls, name: str) -> Self:
        """The figures in `assets/results/`, such as "benchmark"."""
        return cls.load(shipped_folder() / f"{name}.json")

    def to_json(self) -> str:
        """One object, with a line for each row. A missing figure is null."""
        head: dict[str, Any] = {"format": _FORMAT, "version": _VERSION} | vars(self)
        if self.command is None:
            del head["command"]
        rows = [json.dumps(_plain(row)) for row in head.pop("rows").to_dict("records")]
        lines = [f"{json.dumps(name)}: {json.dumps(_plain(v))}," for name, v in head.items()]
        return "\n".join(["{", *lines, '"rows": [', ",\n".join(rows), "]}", ""])

    def save(self, path: StrPath) -> None:
        write_text(path, self.to_json())


def shipped_folder() -> Path:
    return assets_dir() / "results"


def running_command() -> str | None:
    """This process's command line, or `STEALTH_COMMAND` where a script made its inputs.

    Another program's arguments may be secret, so they are not kept.
    """
    program = Path(sys.argv[0]).absolute()
    if program.stem == "stealth" or program.match("stealth_model/__main__.py"):
        start = ["stealth"]
    elif program.resolve().is_relative_to(bundle_dir() / "scripts"):
        module = program.resolve().relative_to(bundle_dir()).with_suffix("")
        start = ["python", "-m", ".".join(module.parts)]
    else:
        return None
    return os.environ.get("STEALTH_COMMAND") or " ".join([*start, *map(_portable, sys.argv[1:])])


def _portable(argument: str) -> str:
    """Figures are shared, so an absolute path loses the folders that belong to this machine."""
    flag, equals, value = argument.rpartition("=")
    if not (path := Path(value)).is_absolute():
        return shlex.quote(argument)
    for shown, folder in (("$DATA/", os.environ.get("DATA")), ("", ".")):
        if folder and path.is_relative_to(root := Path(folder).absolute()):
            return f"{flag}{equals}{shown}{shlex.quote(path.relative_to(root).as_posix())}"
    return f"{flag}{equals}{shlex.quote(path.name)}"


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return value.name
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return None if value is pd.NA else value


def _versions() -> dict[str, str]:
    versions = {"stealth-model": __version__, "python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def hardware() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    features = torch.cpu.get_capabilities()
    return {
        "processor": named[1] if named else platform.processor() or platform.machine(),
        "vnni": any(features.get(name) for name in ("avx512_vnni", "avx_vnni")),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }
