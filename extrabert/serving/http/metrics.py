"""Prometheus metrics, under text-embeddings-inference's names."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = [0.0005 * 2**power for power in range(16)]
_SIZES = [2**power for power in range(15)]


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("te_request_count", "Requests.", ["route", "status"], registry=registry)
        self.seconds = Histogram("te_request_duration", "Seconds to answer.", registry=registry, buckets=_SECONDS)
        self.queue_size = Gauge("te_queue_size", "Requests that wait for a batch.", registry=registry)
        self.batch_inputs = Histogram("te_batch_next_size", "Inputs in a batch.", registry=registry, buckets=_SIZES)
        self.batch_tokens = Histogram("te_batch_next_tokens", "Estimated tokens.", registry=registry, buckets=_SIZES)
