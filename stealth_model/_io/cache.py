"""Results filed under a hash of all that they depend on, so that a stale one is never found."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from stealth_model._io.atomic import atomic_write, check_target, unwritable
from stealth_model._io.locks import LOCK, exclusive
from stealth_model.errors import StealthError

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(inputs: Any) -> str:
    """SHA-256 of anything that JSON can hold, in which there may also be bytes and arrays."""

    def of_buffer(value: Any) -> str:
        return hashlib.sha256(value.tobytes() if hasattr(value, "tobytes") else value).hexdigest()

    return hashlib.sha256(json.dumps(inputs, default=of_buffer).encode()).hexdigest()


class ContentCache:
    def __init__(
        self, folder: Path | None, settings: Any = None, *, public: bool = False, prefix: str = ""
    ) -> None:
        """Without a folder, results stay in memory. Every result depends on `settings` too.

        `public` results are cheap and hold nothing private: anyone may read them, and failing to
        write one is no error. `prefix` starts each file's name.
        """
        self.folder = folder
        self.hits = 0
        self._settings, self._public, self._prefix = digest(settings), public, prefix
        self._memory: dict[str, bytes] = {}

    def get(self, inputs: Any, compute: Callable[[], bytes]) -> bytes:
        """What `compute` returns, or once returned for `inputs`. A damaged result is made again."""
        name = digest([self._settings, inputs])
        if self.folder is None:
            if name not in self._memory:
                self._memory[name] = compute()
            return self._memory[name]
        path = self.folder / f"{self._prefix}{name}.chunk"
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
def resumable(folder: Path, settings: Any, target: Path | None = None) -> Iterator[ContentCache]:
    """Hold `folder` for one job's finished chunks. It is deleted only if the job ends well.

    A resumed job reads its input from the start and writes its output from the start, and skips
    only the work. So it cannot lose or double a row, even if the input has changed meanwhile.
    """
    prefix = f"{digest(settings)[:8]}-"
    with exclusive(folder, mode=0o700, target=target):
        # What a job with other settings left may disclose more than this one is meant to.
        _delete(path for path in folder.iterdir() if not path.name.startswith(prefix))
        yield ContentCache(folder, settings, prefix=prefix)
        _delete(folder.iterdir())


@contextmanager
def resumable_file(out: Path, settings: Any) -> Iterator[tuple[BinaryIO, ContentCache]]:
    """A private draft of `out`, and the job's finished chunks. Both lie in `<out>.unfinished`."""
    check_target(out)
    folder = out.with_name(f"{out.name}.unfinished")
    with resumable(folder, settings, out) as finished:
        draft = folder / "results"  # so that a kill leaves nothing elsewhere
        with atomic_write(draft, private=True) as file:
            yield file, finished
        try:
            draft.replace(out)
        except OSError as error:
            raise unwritable(out, error) from None


def _delete(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.name != LOCK and not path.is_dir():
            path.unlink()
