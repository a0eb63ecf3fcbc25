"""What the commands that read envelopes have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from stealth_model.cli.console import progress_bar
from stealth_model.crypto import BadEnvelope, Envelope, read_envelopes
from stealth_model.data.sources import next_burst, open_source, stream_of
from stealth_model.errors import StealthError, UsageError
from stealth_model.progress import Progress

_PAUSE_SECONDS = 0.02


def open_envelopes(path: Path) -> Iterator[Envelope | BadEnvelope]:
    """Read the first one now, so that a wrong name is reported before any model loads."""
    envelopes = read_envelopes(path)
    return chain(list(islice(envelopes, 1)), envelopes)


class StandardInput:
    """Envelopes from a pipe, which are handed to `answer` a burst at a time."""

    def __init__(self, answer: Callable[[list[Envelope | BadEnvelope]], None]) -> None:
        self._answer = answer
        self._waiting: list[Envelope | BadEnvelope] = []

    def answer_all(self) -> None:
        for envelope in read_envelopes(stream_of(self._bursts())):
            self._waiting.append(envelope)
        self._hand_over()

    def _bursts(self) -> Iterator[bytes]:
        with open_source("-") as (stream, name):
            while burst := next_burst(stream, name, _PAUSE_SECONDS)[0]:
                yield burst
                self._hand_over()  # more is asked for only once every whole line is read

    def _hand_over(self) -> None:
        waiting, self._waiting = self._waiting, []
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
