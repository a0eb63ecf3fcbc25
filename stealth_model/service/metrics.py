"""What a server counts: sizes, times and refusals. It cannot count answers, having read none."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stealth_model.service.audit import OUTCOMES


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.ready = Gauge("stealth_ready", "1 while requests are taken.", registry=registry)
        self.queued = Gauge(
            "stealth_queued", "Messages in the queue, one for each 64 bytes.", registry=registry
        )
        self.requests = Counter(
            "stealth_requests", "Requests, by how they ended.", ["outcome"], registry=registry
        )
        self.request_seconds = Histogram(
            "stealth_request_seconds", "The time to answer a request.", registry=registry
        )
        self.batch_seconds = Histogram(
            "stealth_batch_seconds", "The time of a pass of the model.", registry=registry
        )
        self.batch_messages = Histogram(
            "stealth_batch_messages",
            "The messages in a pass of the model.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        self.connections = Gauge("stealth_connections", "Open connections.", registry=registry)
        self.connections_cut = Counter(
            "stealth_connections_cut",
            "Connections that kept the server waiting.",
            ["cause"],
            registry=registry,
        )
        for outcome in OUTCOMES:  # so that each starts at 0, and has a rate
            self.requests.labels(outcome)
        for cause in "timed_out", "displaced":
            self.connections_cut.labels(cause)
