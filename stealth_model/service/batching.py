"""Requests that wait at the same time are answered in one pass of the model."""

import asyncio
import logging
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue
from typing import TYPE_CHECKING

from stealth_model.answers.records import Asked
from stealth_model.service.metrics import Metrics
from stealth_model.service.protocol import Request
from stealth_model.service.refusals import Refusal

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor

_FULL_BATCH = 128
"""A load beyond which a larger batch is no quicker, and only keeps its first senders waiting."""
_LONGEST_PAUSE = 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    request: Request
    load: int
    records: asyncio.Future[list[bytes] | None]

    @property
    def settings(self) -> tuple[int, Asked]:
        return self.request.top_k, self.request.asked


class Batcher:
    """The event loop forms the batches, and another thread, in `run`, answers one at a time."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._for_model: SimpleQueue[list[_Job] | None] = SimpleQueue()
        self._waiting: list[_Job] = []
        self._busy = False
        self._expected = 0  # the requests that the next batch is waiting for
        self._pause: asyncio.TimerHandle | None = None

    async def records(self, request: Request, load: int) -> list[bytes]:
        self._waiting.append(job := _Job(request, load, asyncio.Future()))
        self._dispatch()
        if (records := await job.records) is None:
            raise Refusal("failed")
        return records

    def run(self, reconstructor: "Reconstructor") -> None:
        """Answer batches until `close`."""
        for batch in iter(self._for_model.get, None):
            started = time.monotonic()
            records = self._answer(reconstructor, batch)
            loop, seconds = batch[0].records.get_loop(), time.monotonic() - started
            with suppress(RuntimeError):  # the loop is closed, after a drain that took too long
                loop.call_soon_threadsafe(self._deliver, batch, records, seconds)

    def close(self) -> None:
        self._for_model.put(None)

    def _deliver(
        self, batch: list[_Job], records: list[list[bytes] | None], seconds: float
    ) -> None:
        """Hand out the records, and give their senders a moment to ask again.

        Otherwise senders split into groups that take turns, and each group pays for a scan of the
        whole index. A lone sender never waits, nor does one that finds the server idle.
        """
        for job, some in zip(batch, records, strict=True):
            if not job.records.cancelled():
                job.records.set_result(some)
        self._busy, self._expected = False, len(batch) + len(self._waiting)
        pause = min(seconds, _LONGEST_PAUSE)
        self._pause = asyncio.get_running_loop().call_later(pause, self._stop_expecting)
        self._dispatch()

    def _stop_expecting(self) -> None:
        self._expected = 0
        self._dispatch()

    def _dispatch(self) -> None:
        if self._busy or not self._waiting:
            return
        if len(self._waiting) >= self._expected or _load(self._waiting) >= _FULL_BATCH:
            if self._pause:
                self._pause.cancel()
            self._busy = True
            self._for_model.put(self._next_batch())

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and the next ones that have its settings."""
        batch: list[_Job] = []
        rest, load = [], 0
        for job in self._waiting:
            if not batch or (job.settings == batch[0].settings and load + job.load <= _FULL_BATCH):
                batch.append(job)
                load += job.load
            else:
                rest.append(job)
        self._waiting = rest
        return batch

    def _answer(
        self, reconstructor: "Reconstructor", batch: list[_Job]
    ) -> list[list[bytes] | None]:
        """Each job's records, or None for one that the model fails on even when it is alone."""
        requests, (top_k, asked) = [job.request for job in batch], batch[0].settings
        envelopes = [envelope for request in requests for envelope in request.envelopes]
        keys = [request.key for request in requests for _ in request.envelopes]
        try:
            with self._metrics.batch_seconds.time():
                records = reconstructor.records(envelopes, keys, top_k=top_k, **asked.options)
        except Exception as error:
            if len(batch) > 1:
                return [self._answer(reconstructor, [job])[0] for job in batch]
            # An exception's own words could hold a value that was computed from a text.
            place = traceback.extract_tb(error.__traceback__)[-1]
            log.error("%s at %s:%s", type(error).__name__, place.filename, place.lineno)
            return [None]
        self._metrics.batch_messages.observe(len(envelopes))
        in_order = iter(records)
        return [list(islice(in_order, len(request.envelopes))) for request in requests]


def _load(jobs: list[_Job]) -> int:
    return sum(job.load for job in jobs)
