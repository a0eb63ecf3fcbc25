"""One writer at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stealth_model.errors import StealthError

LOCK = ".lock"


@contextmanager
def exclusive(folder: Path, *, wait: bool = False, mode: int = 0o777) -> Iterator[None]:
    """Keep other writers out of `folder`. It is made if missing, and removed if it stays empty.

    The operating system holds the lock, so a kill releases it.
    """
    from filelock import FileLock, Timeout  # the slim distribution has no use for it

    lock = FileLock(folder / LOCK, blocking=wait)
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise StealthError(
            f"Another process is writing to {folder}. Wait for it, or choose another place."
        ) from None
    except OSError as error:
        raise StealthError(
            f"Cannot write to {folder}: {error.strerror}. Choose another place."
        ) from None
    try:
        yield
    finally:
        unused = all(path.name == LOCK for path in folder.iterdir())
        lock.release()
        if unused:
            shutil.rmtree(folder, ignore_errors=True)
