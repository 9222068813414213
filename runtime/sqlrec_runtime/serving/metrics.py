"""What the server tells Prometheus."""

from typing import NamedTuple, Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from sqlrec_runtime.live.health import EventsAccepted, ListsDropped, LiveFact, LiveOutcome

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Replied(NamedTuple):
    endpoint: str
    model: str
    version: int
    status: int
    seconds: float


class Holding(NamedTuple):
    """All that one worker holds."""

    versions: dict[str, int]  # By the name that leads to each
    models: int  # Several names may lead to one.


class FailedToFollow(NamedTuple):
    model: str


class ServedArm(NamedTuple):
    experiment: str
    arm: str
    treatment_failed: bool


Fact = Replied | Holding | FailedToFollow | ServedArm | LiveFact


class Metrics(Protocol):
    def record(self, fact: Fact) -> None: ...


class PrometheusMetrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ["endpoint", "model"]
        self._requests = Counter(
            "sqlrec_requests", "Replies.", [*labels, "version", "status"], registry=registry
        )
        self._seconds = Histogram(
            "sqlrec_request_seconds", "Time to reply.", labels, buckets=_SECONDS, registry=registry
        )
        self._versions = Gauge(
            "sqlrec_model_version", "The version behind a name, or 0.", ["model"], registry=registry
        )
        self._held = Gauge(
            "sqlrec_models_held", "Versions in a worker's memory.", registry=registry
        )
        self._failures = Counter(
            "sqlrec_follow_failures",
            "Failed looks for a new version.",
            ["model"],
            registry=registry,
        )
        self._arms = Counter(
            "sqlrec_experiment_lists", "Lists of an arm.", ["experiment", "arm"], registry=registry
        )
        self._failed_treatments = Counter(
            "sqlrec_treatment_failures",
            "Lists that fell back on the control.",
            ["experiment"],
            registry=registry,
        )
        self._live = _LiveMetrics(registry)
        self._holdings: dict[int, Holding] = {}
        self._names: set[str] = set()

    def record(self, fact: Fact, worker: int = 0) -> None:
        if isinstance(fact, Replied):
            self._requests.labels(fact.endpoint, fact.model, fact.version or "", fact.status).inc()
            self._seconds.labels(fact.endpoint, fact.model).observe(fact.seconds)
        elif isinstance(fact, FailedToFollow):
            self._failures.labels(fact.model).inc()
        elif isinstance(fact, ServedArm):
            self._arms.labels(fact.experiment, fact.arm).inc()
            self._failed_treatments.labels(fact.experiment).inc(fact.treatment_failed)
        elif isinstance(fact, Holding):
            self._holdings[worker] = fact
            self._set_gauges()
        else:
            self._live.record(fact)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def _set_gauges(self) -> None:
        """Where the workers differ, a gauge shows the highest value."""
        holdings = list(self._holdings.values())
        self._held.set(max(each.models for each in holdings))
        self._names.update(name for each in holdings for name in each.versions)
        for name in self._names:
            self._versions.labels(name).set(max(each.versions.get(name, 0) for each in holdings))


class _LiveMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ["operation"]
        self._is_up = Gauge(
            "sqlrec_live_store_up", "Whether its last use worked.", labels, registry=registry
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
