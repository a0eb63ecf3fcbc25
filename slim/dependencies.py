"""Gives the full and the slim distribution their dependencies, from the project's one list."""

import re
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

ROOT = Path(__file__).resolve().parents[1]


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
        groups = project["dependency-groups"]
        if metadata["name"] == "stealth-model":
            required, extras = ["encrypt", "app"], ["onnx"]
        else:
            required, extras = ["encrypt"], [name for name in groups if name != "encrypt"]
            groups["reconstruct"].append(f"stealth-model-assets @ {_assets_url()}")

        def flat(name: str) -> list[str]:
            return [
                requirement
                for item in groups[name]
                for requirement in (
                    [item] if isinstance(item, str) else flat(item["include-group"])
                )
            ]

        metadata["dependencies"] = [item for name in required for item in flat(name)]
        metadata["optional-dependencies"] = {name: flat(name) for name in extras}


def _assets_url() -> str:
    """The assets are not on PyPI, so they come from wherever this source came from."""
    cloned_by_pip = any(folder.name.startswith("pip-") for folder in (ROOT, ROOT.parent))
    if not (cloned_by_pip and (ROOT / ".git").exists()):
        return (ROOT / "slim" / "assets").as_uri()
    # pip deletes its clone, and may keep the wheel. The wheel must not keep a password or a token.
    origin = re.sub(r"^(https?://)[^/]*@", r"\1", _git("config", "remote.origin.url"))
    if "://" not in origin:
        origin = "ssh://" + origin.replace(":", "/", 1)
    origin = origin.replace("file:///", "file://localhost/")  # older pips demand a host
    return f"git+{origin}@{_git('rev-parse', 'HEAD')}#subdirectory=slim/assets"


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()
