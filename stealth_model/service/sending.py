"""Any number of texts, cut into requests that a server takes, and answered in order."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from stealth_model._io import ContentCache
from stealth_model.answers.records import unpack
from stealth_model.answers.results import Result
from stealth_model.crypto import MAX_TEXT_BYTES, padded_size
from stealth_model.crypto.encryption import utf8
from stealth_model.errors import StealthError
from stealth_model.service.protocol import Limits, Reply, join_parts, request_size, split_parts

# A request is kept short: its work is what a kill loses, and what other senders wait behind.
_MESSAGES_AT_ONCE = 64
_BYTES_AT_ONCE = 16 * 1024

_Row = str | StealthError
"""A text, or why it cannot be sent."""


class Sending:
    def __init__(
        self,
        ask: Callable[[list[str]], Reply],
        limits: Limits,
        fingerprints: tuple[str, str] | None = None,
        kept: ContentCache | None = None,
    ) -> None:
        """Every reply must have `fingerprints`, or else those of the first.

        A request whose records are in `kept` is not sent again, and its rows count as `resumed`.
        """
        self._ask, self._limits, self._fingerprints, self._kept = ask, limits, fingerprints, kept
        self.resumed = 0

    def results(self, texts: Iterable[str]) -> Iterator[Result]:
        done = 0
        for batch in self._batches(texts):
            records = split_parts(self._kept_records(done, batch))
            for number, row in enumerate(batch, start=done + 1):
                if isinstance(row, str):
                    yield unpack(next(records, b""), str(number))
                else:
                    yield Result(str(number), "error", error=str(row))
            done += len(batch)

    def _kept_records(self, start: int, batch: list[_Row]) -> bytes:
        texts = [row for row in batch if isinstance(row, str)]
        if self._kept is None:
            return self._records(texts)
        hits = self._kept.hits
        records = self._kept.get([start, texts], partial(self._records, texts))
        self.resumed += len(batch) * (self._kept.hits - hits)
        return records

    def _records(self, texts: list[str]) -> bytes:
        if not texts:
            return b""
        reply = self._ask(texts)
        self._fingerprints = self._fingerprints or reply.description.fingerprints
        if reply.description.fingerprints != self._fingerprints:
            raise StealthError(
                "The server's model or index changed during the job, or its replicas differ. "
                "Send it again once they all have the same."
            )
        return join_parts(reply.records)

    def _batches(self, texts: Iterable[str]) -> Iterator[list[_Row]]:
        limits = self._limits
        # More than a second's allowance would only be paid for by a longer wait.
        most = min(_MESSAGES_AT_ONCE, limits.max_messages, limits.rate)
        batch: list[_Row] = []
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

    def _checked(self, text: str) -> tuple[_Row, int]:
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
