"""What the rest of sqlrec needs of a database."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.sql import parquet_source, quote_name

if TYPE_CHECKING:
    import pyarrow as pa

    from sqlrec.result import Result

TableName = tuple[str, ...]


class DatabaseError(Error):
    """The database refused a statement. The message is its own."""


@dataclass(frozen=True)
class Stage:
    """Rows in a Parquet file."""

    path: Path
    columns: list[str]
    rows: int
    # DuckDB's own type for each column whose type Parquet may not keep
    types: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, path: Path) -> Stage:
        import pyarrow.parquet as pq

        return cls(path, pq.read_schema(path).names, pq.read_metadata(path).num_rows)

    def expression(self, column: str) -> str:
        """DuckDB's SQL for a column as the query returned it."""
        name = quote_name(column)
        return f"CAST({name} AS {self.types[column]})" if column in self.types else name

    def select(self) -> str:
        columns = ", ".join(
            f"{self.expression(name)} AS {quote_name(name)}" for name in self.columns
        )
        return f"SELECT {columns} FROM {parquet_source(self.path)}"


@dataclass(frozen=True)
class TableInfo:
    name: str  # With its schema, unless that is the current one
    reference: str  # The same, with any quotes that SQL needs
    kind: str
    columns: dict[str, str]  # Names and types


class Database(ABC):
    """A list of stages stands for their columns side by side, row for row."""

    @abstractmethod
    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        """Run one statement, unchanged."""

    @abstractmethod
    def query_columns(self, query: str) -> list[str]:
        """The names of a query's columns, without running it."""

    @abstractmethod
    def stage(self, query: str, path: Path) -> Stage:
        """Run a query once, streaming its rows into a Parquet file."""

    @abstractmethod
    def table_columns(self, table: TableName) -> list[str] | None:
        """None if the table does not exist. Fails if it could not be written."""

    @abstractmethod
    def reads(self, query: str, table: TableName) -> bool:
        """Whether a query reads an existing table, through views too."""

    @abstractmethod
    def replace_table(self, table: TableName, stages: list[Stage]) -> None:
        """Create or replace a table. If that fails, the old one stays whole."""

    @abstractmethod
    def read_stages(self, stages: list[Stage], max_rows: int | None = None) -> Result: ...

    @abstractmethod
    def register(self, name: str, table: pa.Table) -> None:
        """Make a data frame a table, for this session alone."""

    @abstractmethod
    def unregister(self, name: str) -> None: ...

    @abstractmethod
    def tables(self) -> list[TableInfo]: ...

    @abstractmethod
    def spelled(self, name: str) -> str:
        """A name as SQL must have it: in quotes only where it needs them."""

    @abstractmethod
    def browsing(self) -> AbstractContextManager[None]:
        """For completion: the block fails rather than wait, or disturb an open transaction."""

    @abstractmethod
    def rehearsal(self) -> AbstractContextManager[None]:
        """Undo, at the end of the block, all that it changed in the database."""

    @abstractmethod
    def close(self) -> None: ...
