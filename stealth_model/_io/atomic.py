"""Writes that either happen whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stealth_model.errors import StealthError

StrPath = str | os.PathLike[str]

KEY_FILE_KINDS = ("stealth-key", "stealth-raw-key", "stealth-keyring", "stealth-server-key")


@contextmanager
def atomic_write(
    path: StrPath, *, overwrite: bool = True, private: bool = False
) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only once it is complete and on disk.

    `private` gives it mode 0600 from its first byte. Without `overwrite`, an existing file wins.
    """
    target = Path(path)
    if target.is_dir():
        raise StealthError(f"{target} is a folder. Give the name of a file to write.")
    refuse_key_file(target)
    draft = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.tmp")
    mode = 0o600 if private else 0o666
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                file.close()
                _publish(draft, target, overwrite)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise StealthError(
            f"Cannot write {target}: {error.strerror}. Free some space or choose another place."
        ) from None


def write_bytes(path: StrPath, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: StrPath, content: str) -> None:
    write_bytes(path, content.encode())


def refuse_key_file(path: Path) -> None:
    """Losing a key loses every message under it, so not even a damaged key file is replaced."""
    try:
        if not path.is_file():
            return
        with path.open("rb") as file:
            head = file.read(256)
    except OSError:
        return
    if any(f'"{kind}"'.encode() in head for kind in KEY_FILE_KINDS):
        raise StealthError(f"{path} is a key file and is never overwritten. Choose another name.")


def _publish(draft: Path, target: Path, overwrite: bool) -> None:
    if overwrite:
        draft.replace(target)
        return
    try:
        os.link(draft, target)  # unlike a rename, this fails if the name is taken
    except FileExistsError:
        raise StealthError(
            f"{target} exists and is never overwritten. Choose another name."
        ) from None
