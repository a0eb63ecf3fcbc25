"""Finished chunks of a long job, kept so that the job can resume after a kill."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from stealth_model.errors import StealthError
from stealth_model.files import write_bytes

T = TypeVar("T")
_LOCK = ".lock"
_DIGEST_BYTES = hashlib.sha256().digest_size


class Checkpoints:
    """Each chunk's output, filed under a hash of the job's settings and of the chunk's input.

    A resumed job reads its input from the start and writes its output from the start, and skips
    only the work. So it cannot lose or double a row, even if the input has changed meanwhile.
    """

    def __init__(self, folder: Path, settings: bytes) -> None:
        self.folder = folder
        self.reused = 0
        self._settings = settings

    def compute(self, inputs: Iterable[bytes], work: Callable[[], bytes]) -> bytes:
        """What `work` returns, or what it returned for these inputs in an earlier run."""
        parts = [self._settings, *inputs]
        name = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts))
        path = self.folder / f"{name.hexdigest()}.chunk"
        if path.exists():
            stored = path.read_bytes()
            checksum, output = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if hashlib.sha256(output).digest() == checksum:
                self.reused += len(parts) - 1
                return output
        output = work()
        write_bytes(path, hashlib.sha256(output).digest() + output)
        return output


@contextmanager
def resumable(folder: Path, settings: bytes) -> Iterator[Checkpoints]:
    """Hold `folder` for one job. It is deleted when the job ends well, and kept otherwise."""
    with exclusive(folder, mode=0o700):
        yield Checkpoints(folder, settings)
        for path in folder.iterdir():
            if path.name != _LOCK:
                path.unlink()


@contextmanager
def exclusive(folder: Path, *, wait: bool = False, mode: int = 0o777) -> Iterator[None]:
    """Keep other writers out of `folder`. It is made if missing, and removed if it stays empty.

    The operating system holds the lock, so a kill releases it.
    """
    lock = FileLock(folder / _LOCK, blocking=wait)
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
        unused = all(path.name == _LOCK for path in folder.iterdir())
        lock.release()
        if unused:
            shutil.rmtree(folder, ignore_errors=True)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
