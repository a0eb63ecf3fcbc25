"""Which of the waiting messages share the next pass of the model. Only public sizes decide it."""

from collections import deque
from dataclasses import dataclass, field

from stealth_model.answers.records import Asked
from stealth_model.crypto import BadEnvelope, Envelope, padded_size
from stealth_model.service.protocol import Request

FULL_PASS = 128
"""A load beyond which a pass is no quicker for each message, and only keeps others waiting."""

Sender = str | tuple[str, int]
"""The name in a token or, on a server without tokens, the address and port of a connection."""


def load_of(envelope: Envelope | BadEnvelope) -> int:
    """A message counts once for every 64 bytes, since work and memory grow with those."""
    size = len(envelope.variants[0].ciphertext) if isinstance(envelope, Envelope) else 0
    return padded_size(size) // padded_size(0)


class Job:
    """A request, which may take several passes."""

    def __init__(self, sender: Sender, request: Request) -> None:
        self.sender, self.request = sender, request
        self.waiting = deque(request.envelopes)
        self.load = sum(map(load_of, self.waiting))
        """That of the messages which still wait."""
        self.records: list[bytes] = []

    @property
    def settings(self) -> tuple[int, Asked]:
        return self.request.top_k, self.request.asked


@dataclass(frozen=True)
class Part:
    """What one pass takes of a job."""

    job: Job
    envelopes: list[Envelope | BadEnvelope] = field(repr=False)


class Schedule:
    """Senders lead a pass in turn, and others fill it. A message is never split.

    The sender that needs the smallest pass may overtake the one whose turn it is, until that one
    has waited as long as its own pass will take. So the lightest sender waits for the running pass
    and at most one more, and every sender's turn comes.
    """

    def __init__(self) -> None:
        self._turns: dict[Sender, list[Job]] = {}
        self._overtaken = 0

    def __len__(self) -> int:
        return sum(map(len, self._turns.values()))

    @property
    def load(self) -> int:
        return sum(job.load for jobs in self._turns.values() for job in jobs)

    def add(self, job: Job) -> None:
        self._turns.setdefault(job.sender, []).append(job)

    def discard(self, job: Job) -> None:
        if job in (jobs := self._turns.get(job.sender, [])):
            jobs.remove(job)
            if not jobs:
                del self._turns[job.sender]

    def next_pass(self) -> list[Part]:
        """At most `FULL_PASS`, or else one message."""
        needs = self._needs()
        due, lightest_first = next(iter(needs)), sorted(needs, key=needs.__getitem__)
        leader = lightest_first[0] if self._overtaken < needs[due] else due
        if leader is due:
            self._turns[due.sender], self._overtaken = self._turns.pop(due.sender), 0
        else:
            self._overtaken += max(needs[leader], FULL_PASS)  # even a small pass scans the index
        lightest_first.remove(leader)
        parts, room = [], max(needs[leader], FULL_PASS)
        for job in leader, *(job for job in lightest_first if job.settings == leader.settings):
            taken = []
            while job.waiting and (load := load_of(job.waiting[0])) <= room:
                taken.append(job.waiting.popleft())
                job.load, room = job.load - load, room - load
            if taken:
                parts.append(Part(job, taken))
            if not job.waiting:
                self.discard(job)
        return parts

    def _needs(self) -> dict[Job, int]:
        """In the order of turns, the pass that each job would lead with its sender's others."""
        needs: dict[Job, int] = {}
        for jobs in self._turns.values():
            together = min(sum(job.load for job in jobs), FULL_PASS)
            needs |= {job: max(together, load_of(job.waiting[0])) for job in jobs}
        return needs
