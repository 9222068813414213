"""What a server asks of its summarizer, and what comes back."""

from pathlib import Path
from typing import NamedTuple

from sqlrec_runtime.summaries.periods import Period


class Places(NamedTuple):
    live_store: str
    model_store: str
    other_stores: dict[str, str]  # By a model's name, for those that were named with an address
    items_file: Path | None  # The rows of --items
    folder: Path  # For the summarizer's own files


class TrafficQuestion(NamedTuple):
    period: Period
    model: str | None  # Only its lists count. Events belong to no model.


class ExperimentQuestion(NamedTuple):
    experiment_json: str
    version_now: int | None  # The one that the control's alias names, while the experiment runs


Question = TrafficQuestion | ExperimentQuestion


class Update(NamedTuple):
    """News about one question."""

    question: Question
    progress: float = 0.0  # The share of the live store's rows that has been read for it
    summary: bytes | None = None  # As JSON
    error: str | None = None
    is_last: bool = False
    seconds: float = 0.0  # That the work has taken, without its rests
