"""Bytes from a path, standard input or a stream."""

import io
import os
import select
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

from stealth_model._io import StrPath
from stealth_model.errors import StealthError

Source = StrPath | BinaryIO

MAX_PIPED_BYTES = 256 * 2**20
_BURST_BYTES = 2**20


@contextmanager
def open_source(source: Source, name: str | None = None) -> Iterator[tuple[BinaryIO, str]]:
    """Yield the stream, and what to call it in messages. A caller's stream is left open.

    A file gives only the bytes that it had when it was opened. If it is rewritten, reading stops.
    """
    if not isinstance(source, str | os.PathLike):
        yield _one_version(source, name or "the input")
    elif str(source) == "-":
        yield _one_version(sys.stdin.buffer, name or "standard input")
    else:
        with _reading(name or str(source)):
            file = Path(source).open("rb")  # noqa: SIM115
        with file:
            yield _one_version(file, name or str(source))


def chunks_of(stream: BinaryIO, name: str) -> Iterator[bytes]:
    """Whatever has come, without waiting for a pipe to fill."""
    read = getattr(stream, "read1", stream.read)
    with _reading(name):
        yield from iter(lambda: read(2**16), b"")


def stream_of(chunks: Iterable[bytes]) -> BinaryIO:
    """A stream that asks for a chunk only once the one before it is used up."""
    return io.BufferedReader(_Chunks(chunks))


def peek(stream: BinaryIO, size: int, name: str) -> tuple[bytes, BinaryIO]:
    """The first bytes, and a stream that still starts with them."""
    with _reading(name):
        head = stream.read(size)
        if stream.seekable():
            stream.seek(-len(head), os.SEEK_CUR)
            return head, stream
    return head, stream_of(chain([head], chunks_of(stream, name)))


def next_burst(stream: BinaryIO, name: str, pause: float) -> tuple[bytes, bool]:
    """What a pipe sends until it ends, has sent plenty or pauses; and whether it paused.

    A pause is `pause` seconds of silence, once a line has ended.
    """
    burst = bytearray()
    for chunk in chunks_of(stream, name):
        burst += chunk
        if len(burst) >= _BURST_BYTES:
            break
        if b"\n" in burst and _is_silent(stream, pause):
            return bytes(burst), True
    return bytes(burst), False


def seekable(stream: BinaryIO, name: str) -> BinaryIO:
    """A pipe is held in memory, because a temporary file would put private text on disk."""
    if stream.seekable():
        return stream
    content = stream.read(MAX_PIPED_BYTES + 1)
    if len(content) > MAX_PIPED_BYTES:
        raise StealthError(f"{name} is over the 256 MiB that a pipe can carry. Give a path.")
    return io.BytesIO(content)


def _is_silent(stream: BinaryIO, seconds: float) -> bool:
    try:
        return not select.select([stream], [], [], seconds)[0]
    except (OSError, TypeError, ValueError):  # not every stream can be asked
        return False


def _one_version(stream: BinaryIO, name: str) -> tuple[BinaryIO, str]:
    # Other kinds are not asked for a descriptor: a spooled file would write itself to disk.
    if isinstance(stream, io.BufferedReader | io.FileIO):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                return cast(BinaryIO, _Unchanged(stream, name)), name
    return stream, name


class _Unchanged(io.BufferedIOBase):
    """A file that is checked after each read. A copy would put its private text on disk."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name, self._opened = file, name, os.fstat(file.fileno())

    def read(self, size: int | None = -1) -> bytes:
        content = self._file.read(-1 if size is None else size)
        was, now = self._opened, os.fstat(self._file.fileno())
        written = (now.st_size, now.st_mtime_ns) != (was.st_size, was.st_mtime_ns)
        # A writer can put mtime back, but not ctime. That also moves when another file takes
        # this one's name, which leaves the open one whole.
        if written or (now.st_ctime_ns != was.st_ctime_ns and now.st_nlink == was.st_nlink):
            raise StealthError(
                f"{self._name} changed while it was being read. Run this again once it is saved."
            )
        return content

    read1 = read

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._current = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._current.readinto(buffer):
            return count
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise StealthError(f"Cannot read {name}: {cause}. Check the file and its path.") from None
