"""Bytes from a path, standard input or a stream, and text from those bytes."""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from stealth_model.errors import StealthError
from stealth_model.files import StrPath

Source = StrPath | BinaryIO


@contextmanager
def open_source(source: Source, name: str | None = None) -> Iterator[tuple[BinaryIO, str]]:
    if not isinstance(source, str | os.PathLike):
        yield source, name or "the input"
    elif str(source) == "-":
        yield sys.stdin.buffer, name or "standard input"
    else:
        try:
            file = Path(source).open("rb")
        except OSError as error:
            raise StealthError(f"Cannot read {source}: {error.strerror}. Check the path.") from None
        with file:
            yield file, name or str(source)


@contextmanager
def open_text(stream: BinaryIO, errors: str = "strict") -> Iterator[TextIO]:
    text = io.TextIOWrapper(stream, "utf-8-sig", errors, newline="")
    try:
        yield text
    finally:
        text.detach()


def bounded_lines(text: TextIO, limit: int) -> Iterator[str | None]:
    yield from text
