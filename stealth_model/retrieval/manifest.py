"""`index.json`: what an index folder holds. Replacing this file is what commits an update."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import PositiveInt, TypeAdapter, ValidationError

from stealth_model._io import check_version, write_json
from stealth_model.data import BUILTIN_CORPORA
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.errors import StealthError
from stealth_model.retrieval.structures import Kind

FORMAT = "stealth-index"
VERSION = 3
MANIFEST = "index.json"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{8}")
_LARGEST_MANIFEST = 1 << 22


@dataclass(frozen=True)
class IndexSettings:
    """What an index keeps through updates."""

    kind: Kind = "auto"
    group_by: str | None = None
    source: str | None = None
    calibration: Calibration | None = None
    """From real messages."""
    changed: int = 0
    """The rows that were added or removed since that was fitted."""
    related: float | None = None
    """The least score of an answer. An index without one has the model's, and keeps it."""
    estimate: Calibration | None = None
    """From the rows themselves."""
    salt: str | None = field(default=None, repr=False)
    """The key of the hashes in the ids of labelled messages."""

    @property
    def labelled(self) -> bool:
        """Whether the rows were private messages, of which only the labels are stored."""
        return self.salt is not None

    @property
    def builtin(self) -> str | None:
        """The built-in corpus that the index began as."""
        name, _, release = (self.source or "").partition(" (")
        return name if release and name in BUILTIN_CORPORA else None


@dataclass(frozen=True)
class Manifest:
    data: str
    space: str
    dim: PositiveInt
    rows: PositiveInt
    skipped: int
    columns: list[str]
    structure: Kind
    settings: IndexSettings
    sha256: dict[str, str]
    versions: dict[str, str]

    @property
    def fingerprint(self) -> str:
        """Equal for indexes with equal contents, whenever they were written."""
        return _checksum([self.space, self.settings.group_by, self.sha256])

    @property
    def kind(self) -> Kind:
        """What is searched. A structure that no option asked for is passed over."""
        return "flat" if self.settings.kind == "auto" else self.structure

    def write(self, folder: Path) -> None:
        content: dict[str, Any] = {"format": FORMAT, "version": VERSION, **asdict(self)}
        write_json(folder / MANIFEST, content | {"checksum": _checksum(content)})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        content = read_tagged(folder)
        if content is None:
            if (folder / MANIFEST).exists():
                raise damaged(folder, MANIFEST)
            raise StealthError(f"{folder} holds no finished index. Make one with `stealth index`.")
        if isinstance(version := content.get("version"), int):
            check_version(version, VERSION, f"The index in {folder}")
        if content.pop("checksum", None) != _checksum(content):
            raise damaged(folder, MANIFEST)
        try:
            manifest = TypeAdapter(cls).validate_json(json.dumps(content), strict=True)
        except ValidationError:
            raise damaged(folder, MANIFEST) from None
        grouped = manifest.settings.group_by in [None, *manifest.columns]
        if not (grouped and DATA_FOLDER.fullmatch(manifest.data)):
            raise damaged(folder, MANIFEST)
        return manifest


def holds_index(folder: Path) -> bool:
    """Whether a finished index is there. One that is half built has no manifest yet."""
    return (folder / MANIFEST).is_file() and read_tagged(folder) is not None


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
