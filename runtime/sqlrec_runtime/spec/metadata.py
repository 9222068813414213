"""What a stored model says about itself."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.spec.columns import Feature, Label, as_one, columns_of
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.values.date_shapes import DateOrder

Baselines = dict[str, dict[str, float | None]]


class FeatureSummary(BaseModel):
    """A row of SHOW FEATURES."""

    column: str
    kind: str
    group: str
    dim: int | None
    ids: int | None
    nulls: int


class ModelMetadata(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str = ""
    version: int = 0
    type: str
    created: datetime
    statement: str
    program: str
    features: list[Feature]
    labels: list[Label]
    options: dict[str, Any]
    summary: list[FeatureSummary]
    metrics: dict[str, float | None]
    # What simple rules got on the same validation rows, by their titles. Formats 1 and 2 lack them.
    baselines: Baselines = {}
    rows: int
    steps: int
    seconds: float
    libraries: dict[str, str]
    warm_start: str | None = None  # The version that it went on from
    slices: dict[str, dict[str, int]] = {}  # By train.online_by: those seen, with their rows
    # The query's columns that are neither features nor labels. Formats 1 and 2 did not record them.
    unused_columns: list[str] | None = None
    time: str | None = None  # The column FOR time. Formats 1 and 2 have it only in `events`.
    date_order: DateOrder | None = None  # That this column proved, if it was text
    events: EventColumns | None = None  # Of the log that it keeps

    @property
    def title(self) -> str:
        """name@version, or the name alone for a version that is still to be trained."""
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def label(self) -> Label:
        return as_one(self.labels)

    @property
    def columns(self) -> list[str]:
        """The columns that scoring reads."""
        return columns_of(self.features)
