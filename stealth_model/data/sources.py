"""Bytes from a path, standard input or a stream."""

import io
import os
import select
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from stealth_model._io import StrPath
from stealth_model.errors import StealthError

Source = StrPath | BinaryIO

MAX_PIPED_BYTES = 256 * 2**20
_PAUSE_SECONDS = 0.5


@contextmanager
def open_source(source: Source, name: str | None = None) -> Iterator[tuple[BinaryIO, str]]:
    """Yield the stream, and what to call it in messages. A caller's stream is left open."""
    if not isinstance(source, str | os.PathLike):
        yield source, name or "the input"
    elif str(source) == "-":
        yield sys.stdin.buffer, name or "standard input"
    else:
        with _reading(name or str(source)):
            file = Path(source).open("rb")  # noqa: SIM115
        with file:
            yield file, name or str(source)


def read_some(stream: BinaryIO, size: int, name: str) -> bytes:
    """Up to `size` bytes, without waiting for a pipe to fill. Empty at the end."""
    with _reading(name):
        return getattr(stream, "read1", stream.read)(size)


def chunks_of(stream: BinaryIO, name: str) -> Iterator[bytes]:
    return iter(lambda: read_some(stream, 2**16, name), b"")


def peek(stream: BinaryIO, size: int, name: str) -> tuple[bytes, BinaryIO]:
    """The first bytes, and a stream that still starts with them."""
    with _reading(name):
        head = stream.read(size)
        if stream.seekable():
            stream.seek(-len(head), os.SEEK_CUR)
            return head, stream
    return head, io.BufferedReader(_Replay(head, stream, name))


def is_waiting(stream: BinaryIO, seconds: float) -> bool:
    """Whether a pipe stays silent for that long. Where that cannot be asked, it does not."""
    try:
        return not select.select([stream], [], [], seconds)[0]
    except (OSError, TypeError, ValueError):
        return False


def first_burst(stream: BinaryIO, name: str) -> tuple[bytes | None, BinaryIO]:
    """The lines that a live pipe sends before it first pauses, and a stream that starts with them.

    It gives None for anything that ends first, or has plenty to read.
    """
    if stream.seekable():
        return None, stream
    burst, paused = b"", False
    while not paused and len(burst) < 2**20 and (chunk := read_some(stream, 2**16, name)):
        burst += chunk
        paused = b"\n" in burst.lstrip() and is_waiting(stream, _PAUSE_SECONDS)
    return burst if paused else None, io.BufferedReader(_Replay(burst, stream, name))


def seekable(stream: BinaryIO, name: str) -> BinaryIO:
    """A pipe is held in memory, because a temporary file would put private text on disk."""
    if stream.seekable():
        return stream
    content = stream.read(MAX_PIPED_BYTES + 1)
    if len(content) > MAX_PIPED_BYTES:
        raise StealthError(f"{name} is over the 256 MiB that a pipe can carry. Give a path.")
    return io.BytesIO(content)


class _Replay(io.RawIOBase):
    def __init__(self, head: bytes, rest: BinaryIO, name: str) -> None:
        self._head, self._rest, self._name = io.BytesIO(head), rest, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._head.read(len(buffer)) or read_some(self._rest, len(buffer), self._name)
        buffer[: len(chunk)] = chunk
        return len(chunk)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise StealthError(f"Cannot read {name}: {cause}. Check the file and its path.") from None
