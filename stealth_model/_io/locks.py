"""One writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stealth_model._io.atomic import unwritable
from stealth_model.errors import StealthError

LOCK = ".lock"


@contextmanager
def exclusive(
    folder: Path, *, wait: bool = False, mode: int = 0o777, target: Path | None = None
) -> Iterator[None]:
    """Keep other writers out of `folder`. It is made if missing, and removed if it stays empty.

    The operating system holds the lock, so a kill releases it. Errors name `target`, if the folder
    only serves to write that.
    """
    from filelock import FileLock, Timeout  # slow to import

    lock = FileLock(folder / LOCK, blocking=wait)
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise StealthError(
            f"Another process is writing to {target or folder}. "
            "Wait for it, or choose another place."
        ) from None
    except OSError as error:
        raise unwritable(target or folder, error) from None
    try:
        yield
    finally:
        # Once the lock is released, whatever is in the folder may be the next writer's.
        with suppress(OSError):
            if all(path.name == LOCK for path in folder.iterdir()):
                (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            folder.rmdir()
