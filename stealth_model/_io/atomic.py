"""Writes that either happen whole or not at all."""

import errno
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
    check_target(target)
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
        raise unwritable(target, error) from None


def write_bytes(path: StrPath, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: StrPath, content: str) -> None:
    write_bytes(path, content.encode())


def unwritable(path: Path, error: OSError) -> StealthError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        advice = "Free some space, or choose another place."
    elif isinstance(error, PermissionError):  # on Windows, also a file that is open in Excel
        advice = "Check its permissions and that no program has it open, or choose another place."
    else:
        advice = "Check the path, or choose another place."
    return StealthError(f"Cannot write {path}: {error.strerror}. {advice}")


def check_target(path: Path) -> None:
    if path.is_dir():
        raise StealthError(f"{path} is a folder. Give the name of a file to write.")
    refuse_key_file(path)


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
