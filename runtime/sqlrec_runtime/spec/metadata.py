"""The metadata that is stored with each version of a model. Its fields are part of the Python API.

A *model format* is the number of the layout in which a release stores models. The current one is
`FORMAT` in store/manifest.py.
"""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.spec.columns import Feature, Label, as_one, columns_of
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.values.date_shapes import DateOrder

Baselines = dict[str, dict[str, float | None]]  # The metrics of each simple rival, by its title


class FeatureSummary(BaseModel):
    """How a model reads one column. It is a row of SHOW FEATURES."""

    column: str
    kind: str  # How the column is encoded, in words
    group: str  # The name after FOR in the COLUMN clause, or the default group
    dim: int | None  # The width of the column's embedding or vector, if it has one
    ids: int | None  # How many ids the model knows, if the column has a vocabulary
    nulls: int  # How many NULLs the column had in training


class ModelMetadata(BaseModel):
    """Describes one version of a model: how it was trained, what it reads, and how well it did.

    Fields that model formats 1 and 2 did not record have their defaults in such versions.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str = ""  # The model's name in the store
    version: int = 0  # Counts from 1. It is 0 until the version is saved.
    type: str  # The kind of model, such as DeepFM
    created: datetime  # When the version was saved, in UTC
    statement: str  # The SQL statement that trained it
    program: str  # The source of the generated Python program that trained it
    features: list[Feature]  # How each input column is encoded
    labels: list[Label]  # What the model predicts
    options: dict[str, Any]  # The options of the training by their full names, defaults included
    summary: list[FeatureSummary]  # The rows of SHOW FEATURES
    metrics: dict[str, float | None]  # The validation metrics, by name
    # The metrics of simple rivals, such as "best sellers", on the same validation rows. Formats 1
    # and 2 lack them.
    baselines: Baselines = {}
    rows: int  # The rows or events that the training learned from
    # The training steps. A model of rows includes those of the version that it started from.
    steps: int
    seconds: float  # How long the training took
    libraries: dict[str, str]  # The versions of sqlrec, Python and the libraries that were used
    warm_start: str | None = None  # The version that USING started from, such as ctr@3
    # For each column that was used as train.online_by: the slices that the model has learned, each
    # with its number of labelled rows
    slices: dict[str, dict[str, int]] = {}
    # The query's columns that are neither features nor labels. Formats 1 and 2 did not record them.
    unused_columns: list[str] | None = None
    time: str | None = None  # The column FOR time. Formats 1 and 2 have it only in `events`.
    # The order of day, month and year, if the time column held text
    date_order: DateOrder | None = None
    events: EventColumns | None = None  # The columns of the event log, if the model keeps one

    @property
    def title(self) -> str:
        """name@version, or the name alone for a version that is still to be trained."""
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def label(self) -> Label:
        """All labels as one. Its `parts` are the single labels."""
        return as_one(self.labels)

    @property
    def columns(self) -> list[str]:
        """The columns that scoring reads."""
        return columns_of(self.features)
