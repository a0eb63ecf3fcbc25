"""Results filed under a hash of all that they depend on, so that a stale one is never found."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stealth_model._io.atomic import atomic_write
from stealth_model._io.locks import LOCK, exclusive
from stealth_model.errors import StealthError

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(inputs: Any) -> str:
    """SHA-256 of anything that JSON can hold, in which there may also be bytes and arrays."""

    def of_buffer(value: Any) -> str:
        return hashlib.sha256(value.tobytes() if hasattr(value, "tobytes") else value).hexdigest()

    return hashlib.sha256(json.dumps(inputs, default=of_buffer).encode()).hexdigest()


class ContentCache:
    def __init__(self, folder: Path | None, settings: Any = None, *, public: bool = False) -> None:
        """Without a folder, results stay in memory. Every result depends on `settings` too.

        `public` results are cheap and hold nothing private: anyone may read them, and failing to
        write one is no error.
        """
        self.folder = folder
        self.hits = 0
        self._settings, self._public = digest(settings), public
        self._memory: dict[str, bytes] = {}

    def get(self, inputs: Any, compute: Callable[[], bytes]) -> bytes:
        """What `compute` returns, or once returned for `inputs`. A damaged result is made again."""
        name = digest([self._settings, inputs])
        if self.folder is None:
            if name not in self._memory:
                self._memory[name] = compute()
            return self._memory[name]
        path = self.folder / f"{name}.chunk"
        with suppress(OSError):
            stored = path.read_bytes()
            checksum, output = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(output).digest() == checksum:
                self.hits += 1
                return output
        output = compute()
        ignored = [StealthError] if self._public else []
        with suppress(*ignored), atomic_write(path, private=not self._public) as file:
            file.write(hashlib.sha256(output).digest() + output)
        return output


@contextmanager
def resumable(folder: Path, settings: Any) -> Iterator[ContentCache]:
    """Hold `folder` for one job's finished chunks. It is deleted only if the job ends well.

    A resumed job reads its input from the start and writes its output from the start, and skips
    only the work. So it cannot lose or double a row, even if the input has changed meanwhile.
    """
    with exclusive(folder, mode=0o700):
        yield ContentCache(folder, settings)
        for path in folder.iterdir():
            if path.name != LOCK:
                path.unlink()
