"""What the server tells Prometheus. With several workers, each reply covers them all."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        labels = ["endpoint", "model"]
        self._requests = Counter(
            "sqlrec_requests", "Replies.", [*labels, "version", "status"], registry=own
        )
        self._seconds = Histogram(
            "sqlrec_request_seconds", "Time to reply.", labels, buckets=_SECONDS, registry=own
        )
        self.versions = Gauge(
            "sqlrec_model_version",
            "The version behind a name, or 0.",
            ["model"],
            registry=own,
            multiprocess_mode="livemax",
        )
        self.held = Gauge(
            "sqlrec_models_held",
            "Versions in a worker's memory.",
            registry=own,
            multiprocess_mode="livemax",
        )
        self.failures = Counter(
            "sqlrec_follow_failures", "Failed looks for a new version.", ["model"], registry=own
        )

    def replied(self, endpoint: str, model: str, version: int, status: int, seconds: float) -> None:
        self._requests.labels(endpoint, model, version or "", status).inc()
        self._seconds.labels(endpoint, model).observe(seconds)

    def text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(merged := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(merged)
