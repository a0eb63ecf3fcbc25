"""Whether a server has room for a request, and its sender the right to that much."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stealth_model.crypto import Envelope, padded_size
from stealth_model.service.protocol import Limits, Request
from stealth_model.service.refusals import Refusal

_BURST_SECONDS = 1.0


def load_of(request: Request) -> int:
    """Its messages, each counted once for every 64 bytes, since work and memory grow with those."""
    sizes = (
        len(envelope.variants[0].ciphertext) if isinstance(envelope, Envelope) else 0
        for envelope in request.envelopes
    )
    return sum(map(padded_size, sizes)) // padded_size(0)


class Admission:
    """For one thread. A request that is larger than a limit passes alone, so none starves."""

    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self.queued = 0
        self._limits, self._clock = limits, clock
        self._paid_at: dict[str, float] = {}  # when each sender's rate will have covered its load

    @contextmanager
    def admitted(self, sender: str, load: int) -> Iterator[None]:
        now = self._clock()
        paid_at = max(now, self._paid_at.get(sender, now))
        if (wait := paid_at - now - _BURST_SECONDS) >= 0:
            raise Refusal("rate_limited", math.floor(wait) + 1)
        if self.queued and self.queued + load > self._limits.max_queue:
            raise Refusal("queue_full", 1)
        self._paid_at[sender] = paid_at + load / self._limits.rate
        self.queued += load
        try:
            yield
        finally:
            self.queued -= load
