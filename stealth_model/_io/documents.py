"""JSON files, and the format name and version that each of ours carries."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stealth_model._io.atomic import StrPath, write_text
from stealth_model.errors import StealthError


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        raise unreadable(path) from None


def write_json(path: StrPath, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != kind:
        raise StealthError(f"{path} is not a {kind} file. Check that this is the right folder.")
    check_version(content.get("version"), newest, str(path))
    return content


def write_versioned(path: StrPath, kind: str, version: int, fields: Mapping[str, Any]) -> None:
    write_json(path, {"format": kind, "version": version, **fields})


def check_version(version: object, newest: int, what: str) -> None:
    """Every version up to `newest` stays readable. `what` begins a sentence."""
    if type(version) is not int or version < 1:
        raise StealthError(f"{what} has no valid version. Restore it from its source.")
    if version > newest:
        raise StealthError(
            f"{what} is of format {version}, a newer version than {newest}. Upgrade STEALTH."
        )


def unreadable(path: Path) -> StealthError:
    return StealthError(f"{path} is missing or damaged. Check the folder, or fetch it again.")
