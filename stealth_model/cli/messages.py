"""What the commands that read envelopes have in common."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stealth_model.cli.console import progress_bar
from stealth_model.crypto import BadEnvelope, Envelope, read_envelopes
from stealth_model.data.sources import is_waiting, read_some
from stealth_model.errors import StealthError, UsageError
from stealth_model.progress import Progress

_WAITING_BYTES = 1 << 20


def open_envelopes(path: Path) -> Iterator[Envelope | BadEnvelope]:
    """Read the first one now, so that a wrong name is reported before any model loads."""
    envelopes = read_envelopes(path)
    return chain(list(islice(envelopes, 1)), envelopes)


class StandardInput(io.RawIOBase):
    """Envelopes from a pipe, which are handed to `answer` whenever it pauses or enough wait."""

    def __init__(self, answer: Callable[[list[Envelope | BadEnvelope]], None]) -> None:
        self._answer, self._bytes = answer, 0
        self._waiting: list[Envelope | BadEnvelope] = []

    def answer_all(self) -> None:
        for envelope in read_envelopes(io.BufferedReader(self)):
            self._waiting.append(envelope)
        self._hand_over()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._bytes > _WAITING_BYTES or is_waiting(sys.stdin.buffer, 0.02):
            self._hand_over()
        chunk = read_some(sys.stdin.buffer, len(buffer), "standard input")
        buffer[: len(chunk)] = chunk
        self._bytes += len(chunk)
        return len(chunk)

    def _hand_over(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        self._answer(waiting)


def refuse_to_overwrite(out: Path, *inputs: Path) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise UsageError(f"{out} is also an input, and would be lost. Choose another --out.")


@contextmanager
def envelope_progress(description: str, path: Path) -> Iterator[Progress]:
    """A bar whose total is the file's line count, unless the envelopes come down a pipe."""
    total = None
    if path.is_file():
        with path.open("rb") as file:
            total = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
    with progress_bar(description) as update:
        yield lambda done, _: update(done, total)


def raise_for_failures(failed: int, total: int, first_error: str | None) -> None:
    if failed:
        raise StealthError(f"{failed:,} of {total:,} envelopes failed. The first: {first_error}")
