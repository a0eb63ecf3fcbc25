"""Requests that wait at the same time are answered in one pass of the model."""

import logging
import time
import traceback
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from stealth_model.service.metrics import Metrics
from stealth_model.service.protocol import Request
from stealth_model.service.refusals import Refusal

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor

_FULL_BATCH = 128
"""A load beyond which a larger batch is no quicker, and only keeps its first senders waiting."""
_LONGEST_PAUSE = 0.02

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Job:
    request: Request
    load: int
    records: Future[list[bytes]] = field(default_factory=Future)

    @property
    def settings(self) -> tuple[int, bool]:
        return self.request.top_k, self.request.findings


class Batcher:
    """Any thread may `submit` and `close`. One calls `run`."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._arriving: SimpleQueue[_Job | None] = SimpleQueue()
        self._waiting: list[_Job] = []
        self._closed = False

    def submit(self, request: Request, load: int) -> Future[list[bytes]]:
        self._arriving.put(job := _Job(request, load))
        return job.records

    def close(self) -> None:
        self._arriving.put(None)

    def run(self, reconstructor: "Reconstructor") -> None:
        """Answer what is submitted, until `close`."""
        while self._waiting or not self._closed:
            if not self._waiting:
                self._receive(timeout=None)
            while not self._arriving.empty():
                self._receive(timeout=None)
            if batch := self._next_batch():
                started = time.monotonic()
                records = self._answer(reconstructor, batch)
                senders = len(batch) + len(self._waiting) + self._arriving.qsize()
                for job, some in zip(batch, records, strict=True):
                    if some is None:
                        job.records.set_exception(Refusal("failed"))
                    else:
                        job.records.set_result(some)
                self._gather(senders, min(time.monotonic() - started, _LONGEST_PAUSE))

    def _receive(self, timeout: float | None) -> None:
        if job := self._arriving.get(timeout=timeout):
            self._waiting.append(job)
        else:
            self._closed = True

    def _gather(self, senders: int, seconds: float) -> None:
        """Give those who were just answered a moment to ask again.

        Otherwise they split into groups that take turns, and each group pays for a scan of the
        whole index. A lone sender never waits, nor does one that finds the server idle.
        """
        deadline = time.monotonic() + seconds
        with suppress(Empty):
            while len(self._waiting) < senders and _load(self._waiting) < _FULL_BATCH:
                self._receive(timeout=max(0, deadline - time.monotonic()))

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
        return [job for job in batch if job.records.set_running_or_notify_cancel()]

    def _answer(
        self, reconstructor: "Reconstructor", batch: list[_Job]
    ) -> list[list[bytes] | None]:
        """Each job's records, or None for one that the model fails on even when it is alone."""
        requests, (top_k, findings) = [job.request for job in batch], batch[0].settings
        envelopes = [envelope for request in requests for envelope in request.envelopes]
        keys = [request.key for request in requests for _ in request.envelopes]
        try:
            with self._metrics.batch_seconds.time():
                records = reconstructor.records(envelopes, keys, top_k=top_k, findings=findings)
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
