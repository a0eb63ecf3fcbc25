"""Whether a server has room for a request, and its sender the right to that much."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stealth_model.service.protocol import Limits
from stealth_model.service.refusals import Refusal
from stealth_model.service.scheduling import FULL_PASS, Sender

_BURST_SECONDS = 1.0
_NEWCOMER = ("", 0)


class Admission:
    """For one thread. A queue that others have filled still takes a sender's own share."""

    def __init__(
        self, limits: Limits, most_requests: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.queued = 0
        self._limits, self._clock = limits, clock
        self._free_requests = most_requests
        self._held: dict[Sender, list[int]] = {}  # the load of each of a sender's requests
        self._paid_at: dict[object, float] = {}  # when each rate will have covered its load

    @property
    def is_open(self) -> bool:
        """Whether a new sender's short message would be taken."""
        return self._has_room(_NEWCOMER, 1)

    @contextmanager
    def admitted(self, sender: Sender, load: int) -> Iterator[None]:
        # A new connection must not bring a new rate, nor long requests use up the short ones'.
        payer = sender if isinstance(sender, str) else load > FULL_PASS
        now = self._clock()
        paid_at = max(now, self._paid_at.get(payer, now))
        if (wait := paid_at - now - _BURST_SECONDS) >= 0:
            raise Refusal("rate_limited", math.floor(wait) + 1)
        if not self._has_room(sender, load):
            raise Refusal("queue_full", 1)
        self._paid_at[payer] = paid_at + load / self._limits.rate
        (own := self._held.setdefault(sender, [])).append(load)
        self.queued += load
        self._free_requests -= 1
        try:
            yield
        finally:
            self.queued -= load
            self._free_requests += 1
            own.remove(load)
            if not own:
                del self._held[sender]

    def _has_room(self, sender: Sender, load: int) -> bool:
        own = self._held.get(sender, [])
        if len(own) >= self._free_requests:  # each holds a connection, so leave as many for others
            return False
        if not self.queued or (isinstance(sender, str) and not own):
            return True  # however large, or it could starve. The operator bounds the tokens.
        share = self._limits.max_queue / (len(self._held) + (not own))
        return self.queued + load <= self._limits.max_queue or sum(own) + load <= share
