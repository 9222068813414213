"""The capability of a database whose own machines can write a stage, and run our scorer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from sqlrec.database.base import Stage, TableName, Write

if TYPE_CHECKING:
    import pyarrow as pa

    from sqlrec_runtime.tasks.scoring.executor import AddsColumns


@dataclass(frozen=True)
class Scoring:
    """A request to score a query's rows. An added column replaces one of the same name."""

    query: str
    # Takes the query's columns, and returns a picklable function that loads the model
    loader: Callable[[pa.Schema], Callable[[], AddsColumns]]
    tasks: int | None  # Without it, the database chooses.
    distinct: bool = False  # Whether equal rows are scored only once


@runtime_checkable
class Distributed(Protocol):
    @property
    def is_on_this_machine(self) -> bool:
        """Whether it can read and write our own folders, and so needs no --stage."""

    def stage_at(self, query: str, path: Path, place: str) -> Stage:
        """Writes the query's rows to a folder or a bucket, and only their index to `path`."""

    def score_into(self, table: TableName, write: Write, scoring: Scoring) -> int:
        """As `write_table`. Returns the number of rows."""
