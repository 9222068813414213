"""The capability of a database, such as Spark, whose own machines can stage rows and score them.

To *stage* a query is to write its rows as Parquet files, which a worker process then reads.
"""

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
    # Takes the schema of the query's columns, and returns a picklable function that loads the model
    loader: Callable[[pa.Schema], Callable[[], AddsColumns]]
    tasks: int | None  # How many tasks share the rows. With None, the database chooses.
    distinct: bool = False  # Whether equal rows are scored only once


@runtime_checkable
class Distributed(Protocol):
    @property
    def is_on_this_machine(self) -> bool:
        """Whether the database can read and write sqlrec's local folders, and so needs no --stage."""

    def stage_at(self, query: str, path: Path, place: str) -> Stage:
        """Writes the query's rows to the folder or bucket `place`, and an index of them to `path`."""

    def score_into(self, table: TableName, write: Write, scoring: Scoring) -> int:
        """Scores a query's rows into a table, as `Database.write_table` writes. Returns their number."""
