"""The one stream through which work reports. Each shell renders it in its own way."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, get_args


@dataclass(frozen=True)
class Started:
    """A phase begins, such as the query or the encoding."""

    phase: str


@dataclass(frozen=True)
class Progress:
    """Rows done in the current phase. If its end is unknown, in the current `epoch` instead."""

    phase: str
    done: int
    total: int
    rows_per_second: float
    loss: float | None = None
    step: int | None = None
    epoch: int | None = None


@dataclass(frozen=True)
class Validated:
    step: int
    epoch: float
    training_loss: float
    loss: float
    best: bool
    is_round: bool = False  # Of boosting


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Features:
    """What became of each column: the rows of SHOW FEATURES."""

    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class Chart:
    """An explanation. Kinds other than bar also have, for each name, a value for some rows."""

    measure: str
    names: list[str]
    values: list[float]
    kind: str = "bar"
    alpha: float = 1.0
    contributions: list[list[float]] = field(default_factory=list)
    ranks: list[list[float | None]] = field(default_factory=list)


@dataclass(frozen=True)
class Stoppable:
    """For the front alone: from now on, SIGINT makes the program save its best so far."""


@dataclass(frozen=True)
class Finished:
    result: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Failed:
    message: str
    may_pass: bool = False  # Whether the same program may succeed a little later


Update = Started | Progress | Validated | Notice | Features | Chart | Stoppable | Finished | Failed
Listener = Callable[[Update], None]

_TYPES = {event_type.__name__: event_type for event_type in get_args(Update)}


def to_json(event: Update) -> str:
    return json.dumps({"event": type(event).__name__, **asdict(event)})


def from_json(line: str | bytes) -> Update:
    fields = json.loads(line)
    return _TYPES[fields.pop("event")](**fields)
