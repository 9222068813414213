"""The server's Prometheus metrics, and the facts that they are counted from.

A fact is a small record of something that has happened in a worker process. Workers send their
facts to the hub (`hub.py`), which holds the one `PrometheusMetrics` behind /metrics.
"""

from typing import NamedTuple, Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from sqlrec_runtime.live.health import EventsAccepted, ListsDropped, LiveFact, LiveOutcome

_REPLY_TIME_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Replied(NamedTuple):
    """A request was answered. `model` is empty and `version` is 0 where there is none."""

    endpoint: str
    model: str
    version: int
    status: int
    seconds: float


class LoadedVersions(NamedTuple):
    """The model versions that one worker has loaded now."""

    # The version's number, by each name that leads to it, such as home@prod
    versions: dict[str, int]
    models: int  # The count of distinct versions. Several names may lead to one.


class FailedToFollow(NamedTuple):
    """Looking for a name's new version, or loading it, failed."""

    model: str  # Or "experiments", if those could not be read


class ServedArm(NamedTuple):
    """A user got a list in an arm of an experiment."""

    experiment: str
    arm: str
    treatment_failed: bool


Fact = Replied | LoadedVersions | FailedToFollow | ServedArm | LiveFact


class Metrics(Protocol):
    def record(self, fact: Fact) -> None:
        """Counts a fact, such as a reply and its duration, in the server's metrics."""


class PrometheusMetrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ["endpoint", "model"]
        self._requests = Counter(
            "sqlrec_requests",
            "Requests that were answered.",
            [*labels, "version", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "sqlrec_request_seconds",
            "The time from a request's start to its reply.",
            labels,
            buckets=_REPLY_TIME_BUCKETS,
            registry=registry,
        )
        self._versions = Gauge(
            "sqlrec_model_version",
            "The version that a name leads to, or 0 if none is loaded.",
            ["model"],
            registry=registry,
        )
        self._loaded_count = Gauge(
            "sqlrec_models_held",
            "The most model versions that any worker has loaded.",
            registry=registry,
        )
        self._failures = Counter(
            "sqlrec_follow_failures",
            "Failed attempts to find or load a new version.",
            ["model"],
            registry=registry,
        )
        self._arms = Counter(
            "sqlrec_experiment_lists",
            "Lists served in each arm of an experiment.",
            ["experiment", "arm"],
            registry=registry,
        )
        self._failed_treatments = Counter(
            "sqlrec_treatment_failures",
            "Lists for which the treatment failed, and the control answered.",
            ["experiment"],
            registry=registry,
        )
        self._live = _LiveMetrics(registry)
        self._loaded_by_worker: dict[int, LoadedVersions] = {}
        # All names that were ever loaded, so that their gauges can fall to 0
        self._names: set[str] = set()

    def record(self, fact: Fact, worker: int = 0) -> None:
        """Counts a fact. `worker` is any number that tells the sending worker from the others."""
        if isinstance(fact, Replied):
            self._requests.labels(fact.endpoint, fact.model, fact.version or "", fact.status).inc()
            self._seconds.labels(fact.endpoint, fact.model).observe(fact.seconds)
        elif isinstance(fact, FailedToFollow):
            self._failures.labels(fact.model).inc()
        elif isinstance(fact, ServedArm):
            self._arms.labels(fact.experiment, fact.arm).inc()
            self._failed_treatments.labels(fact.experiment).inc(fact.treatment_failed)
        elif isinstance(fact, LoadedVersions):
            self._loaded_by_worker[worker] = fact
            self._set_gauges()
        else:
            self._live.record(fact)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def _set_gauges(self) -> None:
        """Sets the gauges of loaded versions. Where the workers differ, a gauge has the highest value."""
        workers = list(self._loaded_by_worker.values())
        self._loaded_count.set(max(worker.models for worker in workers))
        for worker in workers:
            self._names.update(worker.versions)
        for name in self._names:
            self._versions.labels(name).set(max(worker.versions.get(name, 0) for worker in workers))


class _LiveMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ["operation"]
        self._is_up = Gauge(
            "sqlrec_live_store_up",
            "Whether the last use of the live store worked.",
            labels,
            registry=registry,
        )
        self._failures = Counter(
            "sqlrec_live_failures", "Failed uses of the live store.", labels, registry=registry
        )
        self._events = Counter("sqlrec_live_events", "Accepted events.", registry=registry)
        self._dropped = Counter(
            "sqlrec_live_lists_dropped", "Lists that were not logged.", registry=registry
        )

    def record(self, fact: LiveFact) -> None:
        if isinstance(fact, LiveOutcome):
            self._is_up.labels(fact.operation).set(fact.worked)
            self._failures.labels(fact.operation).inc(not fact.worked)
        elif isinstance(fact, EventsAccepted):
            self._events.inc(fact.events)
        elif isinstance(fact, ListsDropped):
            self._dropped.inc(fact.lists)
