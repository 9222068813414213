"""Updates: the progress messages that a running statement sends.

A listener receives each update as it happens. The command line, the notebook and a job's log each
show them in their own way. Between processes, an update travels as one line of JSON. These classes
are part of the Python API. They have nothing to do with the events of users and items.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, get_args


@dataclass(frozen=True)
class Started:
    """A phase of the work has begun. `phase` is its title, such as "Saving"."""

    phase: str


@dataclass(frozen=True)
class Progress:
    """Says how far the current phase has come. It is sent a few times a second.

    If the number of epochs is not known in advance, as with early stopping, `epoch` is set, and
    `done` and `total` count the rows of that epoch alone.
    """

    phase: str  # The title that the phase started with
    done: int  # The rows that are finished
    total: int  # The rows that there are to do
    rows_per_second: float  # The mean speed in this phase so far
    loss: float | None = None  # The training loss, in a phase that trains
    step: int | None = None  # The training steps so far, in a phase that trains
    epoch: int | None = None  # The current epoch, counting from 1


@dataclass(frozen=True)
class Validated:
    """A training has just measured its model on the validation rows."""

    step: int  # The training steps so far, or the rounds of boosting
    epoch: float  # The passes over the training rows so far
    training_loss: float
    loss: float  # The validation loss. For a model that lists items, it is 1 minus a list metric.
    best: bool  # Whether this is the best result of the training so far
    is_round: bool = False  # Whether `step` and `epoch` count rounds of boosting


@dataclass(frozen=True)
class Notice:
    """A message for the user. `warning` is true if it points at a likely problem."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Features:
    """Says how the model will read each column. It is sent before a training fits."""

    rows: list[dict[str, Any]]  # The rows of SHOW FEATURES, with the fields of FeatureSummary


@dataclass(frozen=True)
class Chart:
    """The data for the plot of TO EXPLAIN.

    Every kind but "bar" also shows a sample of single rows. For those kinds, `contributions` and
    `ranks` have a list for each of `names`, with an entry for each sampled row.
    """

    measure: str  # What `values` measure, as a caption
    names: list[str]  # The columns or signals that are shown
    values: list[float]  # The importance of each name
    kind: str = "bar"  # summary.plot_type: bar, dot, violin or decision
    alpha: float = 1.0  # The opacity, from 0 to 1
    # How much the column adds to the row's score
    contributions: list[list[float]] = field(default_factory=list)
    # Where the row's value lies among the sampled values, from 0 to 1. None if it is no number.
    ranks: list[list[float | None]] = field(default_factory=list)


@dataclass(frozen=True)
class Stoppable:
    """Tells the session that from now on, Ctrl-C makes a search save its best model so far.

    Only the session that runs the program uses this update.
    """


@dataclass(frozen=True)
class Finished:
    """A generated program has succeeded. The keys of `result` depend on the statement."""

    result: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Failed:
    """A generated program or a job has failed. `message` is the error for the user."""

    message: str
    may_pass: bool = False  # Whether the fault may be temporary, so that a later retry can succeed


Update = Started | Progress | Validated | Notice | Features | Chart | Stoppable | Finished | Failed
Listener = Callable[[Update], None]

_TYPES = {update_type.__name__: update_type for update_type in get_args(Update)}


def to_json(update: Update) -> str:
    """Serializes an update as one line of JSON, with its class's name under the key "event"."""
    return json.dumps({"event": type(update).__name__, **asdict(update)})


def from_json(line: str | bytes) -> Update:
    fields = json.loads(line)
    return _TYPES[fields.pop("event")](**fields)
