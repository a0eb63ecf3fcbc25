"""Any number of texts, cut into requests that a server takes, and answered in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from stealth_model.answers.results import Result
from stealth_model.crypto import MAX_TEXT_BYTES, padded_size
from stealth_model.crypto.encryption import utf8
from stealth_model.errors import StealthError
from stealth_model.service.protocol import Limits, Reply, request_size

# A request is kept short: its work is what a kill loses, and what other senders wait behind.
_MESSAGES_AT_ONCE = 64
_BYTES_AT_ONCE = 16 * 1024

Row = str | StealthError
"""A text, or why it cannot be sent."""


class Sending:
    def __init__(
        self,
        ask: Callable[[list[str]], Reply],
        limits: Limits,
        read: Callable[[bytes, str], Result],
        fingerprints: tuple[str, str] | None = None,
    ) -> None:
        """`read` takes a record and an id. Every reply must have `fingerprints`, or the first's."""
        self._ask, self._limits, self._read, self._fingerprints = ask, limits, read, fingerprints

    def results(self, texts: Iterable[str]) -> Iterator[Result]:
        done = 0
        for batch in self.batches(texts):
            yield from self.answers(batch, done)
            done += len(batch)

    def answers(self, batch: list[Row], done: int) -> Iterator[Result]:
        """The results of one request, numbered on from the `done` rows before it."""
        records = iter(self._records([row for row in batch if isinstance(row, str)]))
        for number, row in enumerate(batch, start=done + 1):
            if isinstance(row, str):
                yield self._read(next(records, b""), str(number)).quoting(row)
            else:
                yield Result(str(number), "error", error=str(row))

    def batches(self, texts: Iterable[str]) -> Iterator[list[Row]]:
        limits = self._limits
        # More than a second's allowance would only be paid for by a longer wait.
        most = min(_MESSAGES_AT_ONCE, limits.max_messages, limits.rate)
        batch: list[Row] = []
        size = 0
        for text in texts:
            row, padded = self._checked(text)
            fits = request_size(len(batch) + 1, size + padded) <= limits.max_body
            if batch and not (fits and len(batch) < most and size + padded <= _BYTES_AT_ONCE):
                yield batch
                batch, size = [], 0
            batch.append(row)
            size += padded
        if batch:
            yield batch

    def _records(self, texts: list[str]) -> Sequence[bytes]:
        if not texts:
            return []
        reply = self._ask(texts)
        self._fingerprints = self._fingerprints or reply.description.fingerprints
        if reply.description.fingerprints != self._fingerprints:
            raise StealthError(
                "The server's model or index changed during the job, or its replicas differ. "
                "Send it again once they all have the same."
            )
        return reply.records

    def _checked(self, text: str) -> tuple[Row, int]:
        """The row, and its padded size."""
        if not isinstance(text, str):
            return StealthError(f"Expected a text, not {type(text).__name__}. Give a string."), 0
        try:
            size = len(utf8(text))
        except StealthError as error:
            return error, 0
        if size > (limit := min(self._limits.max_bytes, MAX_TEXT_BYTES)):
            cause = f"The text is over the server's limit of {limit:,} bytes. Split it."
            return StealthError(cause), 0
        return text, padded_size(size)
