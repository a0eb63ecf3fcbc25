"""Messages that wait at the same time are answered in one pass of the model."""

import asyncio
import logging
import time
import traceback
from contextlib import suppress
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import TYPE_CHECKING

from stealth_model.service.metrics import Metrics
from stealth_model.service.refusals import Refusal
from stealth_model.service.scheduling import FULL_PASS, Job, Part, Schedule

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor

_LONGEST_PAUSE = 0.05

log = logging.getLogger(__name__)


class Batcher:
    """The event loop forms the batches, and another thread, in `run`, answers one at a time."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._schedule = metrics, Schedule()
        self._for_model: SimpleQueue[tuple[list[Part], asyncio.AbstractEventLoop] | None]
        self._for_model = SimpleQueue()
        self._answers: dict[Job, asyncio.Future[list[bytes]]] = {}
        self._busy = False
        self._expected = 0  # the requests that the next batch is waiting for
        self._pause: asyncio.TimerHandle | None = None

    def submit(self, job: Job) -> asyncio.Future[list[bytes]]:
        """The job's records. To cancel them drops all of it that is not in the running pass."""
        answer = self._answers[job] = asyncio.Future()
        answer.add_done_callback(partial(self._forget, job))
        self._schedule.add(job)
        self._dispatch()
        return answer

    def run(self, reconstructor: "Reconstructor") -> None:
        """Answer batches until `close`."""
        for batch, loop in iter(self._for_model.get, None):
            started = time.monotonic()
            records = self._answer(reconstructor, batch)
            with suppress(RuntimeError):  # the loop is closed, after a drain that took too long
                loop.call_soon_threadsafe(self._deliver, batch, records, time.monotonic() - started)

    def close(self) -> None:
        self._for_model.put(None)

    def _forget(self, job: Job, _: object) -> None:
        self._schedule.discard(job)
        del self._answers[job]

    def _deliver(
        self, batch: list[Part], records: list[list[bytes] | None], seconds: float
    ) -> None:
        """Hand out the records, and give their senders a moment to ask again.

        Otherwise senders split into groups that take turns, and each group pays for a scan of the
        whole index. A lone sender never waits, nor does one that finds the server idle.
        """
        answered = 0
        for job, some in zip((part.job for part in batch), records, strict=True):
            if job not in self._answers or (answer := self._answers[job]).done():
                continue
            if some is None:
                self._schedule.discard(job)
                answer.set_exception(Refusal("failed"))
                continue
            job.records += some
            if not job.waiting:
                answer.set_result(job.records)
                answered += 1
        self._busy, self._expected = False, answered + len(self._schedule)
        pause = min(seconds, _LONGEST_PAUSE)
        self._pause = asyncio.get_running_loop().call_later(pause, self._stop_expecting)
        self._dispatch()

    def _stop_expecting(self) -> None:
        self._expected = 0
        self._dispatch()

    def _dispatch(self) -> None:
        if self._busy or not self._schedule:
            return
        if len(self._schedule) >= self._expected or self._schedule.load >= FULL_PASS:
            if self._pause:
                self._pause.cancel()
            self._busy = True
            self._for_model.put((self._schedule.next_pass(), asyncio.get_running_loop()))

    def _answer(
        self, reconstructor: "Reconstructor", batch: list[Part]
    ) -> list[list[bytes] | None]:
        """Each part's records, or None for one that the model fails on even when it is alone."""
        top_k, asked = batch[0].job.settings
        envelopes = [envelope for part in batch for envelope in part.envelopes]
        keys = [part.job.request.key for part in batch for _ in part.envelopes]
        try:
            with self._metrics.batch_seconds.time():
                records = reconstructor.records(envelopes, keys, top_k=top_k, **asked.options)
        except Exception as error:
            if len(batch) > 1:
                return [self._answer(reconstructor, [part])[0] for part in batch]
            # An exception's own words could hold a value that was computed from a text.
            place = traceback.extract_tb(error.__traceback__)[-1]
            log.error("%s at %s:%s", type(error).__name__, place.filename, place.lineno)
            return [None]
        self._metrics.batch_messages.observe(len(envelopes))
        in_order = iter(records)
        return [list(islice(in_order, len(part.envelopes))) for part in batch]
