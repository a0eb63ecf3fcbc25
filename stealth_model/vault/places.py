"""Where a vault's two files are.

The key store lies outside the folder, because a backup that held both would undo every shred.
"""

import os
from pathlib import Path

from stealth_model._io import StrPath
from stealth_model.errors import StealthError, UsageError
from stealth_model.vault.storage import KEYS, KEYS_FILE, RECORDS, RECORDS_FILE, Store


def stores(folder: StrPath, key_store: StrPath | None) -> tuple[Store, Store]:
    """The key store and the records file, whether or not they exist yet."""
    keys = Path(key_store) if key_store else _usual_key_store(Path(folder).resolve())
    records = Path(folder) / RECORDS_FILE
    if keys.resolve() == records.resolve():
        raise UsageError("The key store cannot be the records file. Choose another `key_store`.")
    return Store(keys, KEYS), Store(records, RECORDS)


def beside(folder: StrPath) -> Path:
    return Path(f"{Path(folder).resolve()}.{KEYS_FILE}")


def is_inside(key_store: Path, folder: StrPath) -> bool:
    return key_store.resolve().is_relative_to(Path(folder).resolve())


def check_new_key_store(key_store: Path, folder: StrPath, *, chosen: bool) -> None:
    if is_inside(key_store, folder):
        raise UsageError(
            "A backup of the vault's folder would hold its key store, which undoes a shred. "
            "Give a `key_store` outside it."
        )
    # Beside a container's volume is its own disk, which goes when the container does.
    if not chosen and os.path.ismount(Path(folder).resolve()):
        raise UsageError(
            f"{folder} is a mounted volume, so a key store beside it could be lost. "
            "Give `key_store`, or use a folder within the volume."
        )


def _usual_key_store(folder: Path) -> Path:
    """Beside the folder, unless the vault was made with it inside."""
    inside, outside = folder / KEYS_FILE, beside(folder)
    if inside.exists() and outside.exists():
        raise StealthError(
            f"Both {inside} and {outside} are key stores, and a shred would miss one. "
            "Delete the one that is out of date, or name the right one with `key_store`."
        )
    return inside if inside.exists() else outside
