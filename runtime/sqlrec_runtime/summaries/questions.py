"""The messages between a server and its summarizer, the process that computes the console's figures.

The server sends a question about the live store, and gets each `SummaryUpdate` back until one is
the last. The live store is the database of users' events and logged lists.
"""

from pathlib import Path
from typing import NamedTuple

from sqlrec_runtime.summaries.periods import Period


class Locations(NamedTuple):
    """Where the summarizer finds the server's stores and files."""

    live_store: str
    model_store: str
    # By a model's name, the address of its store if that is not `model_store`
    other_stores: dict[str, str]
    items_file: Path | None  # The rows of --items
    folder: Path  # For the summarizer's own files


class TrafficQuestion(NamedTuple):
    """Asks for the counts of lists and events in a period."""

    period: Period
    model: str | None  # If given, only this model's lists count. Events belong to no model.


class ExperimentQuestion(NamedTuple):
    """Asks for an experiment's result."""

    experiment_json: str
    version_now: int | None  # The version that the control's alias names, while the experiment runs


Question = TrafficQuestion | ExperimentQuestion


class SummaryUpdate(NamedTuple):
    """The summarizer's progress, summary or error for one question."""

    question: Question
    progress: float = 0.0  # From 0 to 1, how far the copying of the rows that it needs has come
    summary: bytes | None = None  # As JSON
    error: str | None = None
    is_last: bool = False
    seconds: float = 0.0  # How long the work has taken so far, without its rests
