"""`index.json`: what an index folder holds. Replacing this file is what commits an update."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from stealth_model._io import write_text
from stealth_model.errors import StealthError
from stealth_model.retrieval.structures import Kind

FORMAT = "stealth-index"
VERSION = 1
MANIFEST = "index.json"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{8}")
_LARGEST_MANIFEST = 1 << 22


@dataclass(frozen=True)
class Settings:
    """What an index keeps through updates."""

    kind: Kind = "auto"
    group_by: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class Manifest:
    data: str
    space: str
    dim: int
    rows: int
    skipped: int
    columns: list[str]
    structure: Kind
    settings: Settings
    sha256: dict[str, str]
    versions: dict[str, str]

    @property
    def fingerprint(self) -> str:
        """Equal for indexes with equal contents, whenever they were written."""
        return _checksum([self.space, self.settings.group_by, self.sha256])

    def write(self, folder: Path) -> None:
        content = {"format": FORMAT, "version": VERSION, **asdict(self)}
        content["checksum"] = _checksum(content)
        write_text(folder / MANIFEST, json.dumps(content, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        content = read_tagged(folder)
        if content is None:
            if (folder / MANIFEST).exists():
                raise damaged(folder, MANIFEST)
            raise StealthError(
                f"{folder} holds no finished index. Make one with: stealth index FILE --out DIR"
            )
        version = content.get("version")
        if isinstance(version, int) and version > VERSION:
            raise StealthError(
                f"{folder} is an index of format {version}, and this release reads up to "
                f"{VERSION}. Upgrade stealth-model."
            )
        if content.pop("checksum", None) != _checksum(content):
            raise damaged(folder, MANIFEST)
        try:
            del content["format"], content["version"]
            manifest = cls(settings=Settings(**content.pop("settings")), **content)
            sound = (
                DATA_FOLDER.fullmatch(manifest.data)
                and all(type(count) is int and count > 0 for count in (manifest.rows, manifest.dim))
                and isinstance(manifest.sha256, dict)
                and isinstance(manifest.columns, list)
                and all(isinstance(name, str) for name in [manifest.space, *manifest.columns])
                and manifest.settings.group_by in [None, *manifest.columns]
            )
        except (KeyError, TypeError):
            sound = False
        if not sound:
            raise damaged(folder, MANIFEST)
        return manifest


def read_tagged(folder: Path) -> dict[str, Any] | None:
    """The folder's `index.json`, unchecked, if it is there and says that it is one of ours."""
    try:
        with (folder / MANIFEST).open("rb") as file:
            content = json.loads(file.read(_LARGEST_MANIFEST))
    except PermissionError:
        raise StealthError(f"Cannot read {folder / MANIFEST}. Check its permissions.") from None
    except (OSError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and content.get("format") == FORMAT else None


def damaged(folder: Path, name: str) -> StealthError:
    return StealthError(
        f"The index in {folder} is damaged ({name}). Copy it again, or rebuild it with "
        "`stealth index`."
    )


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
