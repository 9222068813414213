"""What the rest of sqlrec needs of a database."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from sqlrec_runtime.data.parts import files_of, follow
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.sql import parquet_source, quote_name

if TYPE_CHECKING:
    import pyarrow as pa

    from sqlrec.database.writers.base import TableWriter
    from sqlrec.database.writers.safeguard import Safeguard
    from sqlrec.result import Result

TableName = tuple[str, ...]
_MAX_UNIONS = 256


class Place(NamedTuple):
    """Where a table is, in the database's own spelling."""

    schema: str | None
    name: str
    catalog: str | None = None


class DatabaseError(Error):
    """The database refused a statement. The message is its own."""


@dataclass(frozen=True)
class Stage:
    """Rows in a Parquet file, or in a folder of parts."""

    path: Path
    columns: list[str]
    rows: int
    # DuckDB's own type for each column whose type Parquet may not keep
    types: dict[str, str] = field(default_factory=dict)
    # From any other database: its own types. `types` then says what some columns stand for.
    native: dict[str, str] | None = None
    # While parts are still being written: what to call when the next one is late. It may raise.
    meanwhile: Callable[[], object] | None = None

    @classmethod
    def of(cls, path: Path) -> Stage:
        import pyarrow.parquet as pq

        files = files_of(path)
        rows = sum(pq.read_metadata(file).num_rows for file in files)
        return cls(path, pq.read_schema(files[0]).names, rows)

    def as_returned(self) -> Stage:
        return self if self.native is None else replace(self, types={})

    def expression(self, column: str) -> str:
        """DuckDB's SQL for a column as the query returned it."""
        name = quote_name(column)
        return f"CAST({name} AS {self.types[column]})" if column in self.types else name

    def select(self) -> str:
        columns = ", ".join(
            f"{self.expression(name)} AS {quote_name(name)}" for name in self.columns
        )
        return f"SELECT {columns} FROM {parquet_source(self.path)}"


def side_by_side(stages: list[Stage]) -> str:
    """DuckDB's SQL for all their rows. It waits for any parts that are still to come."""
    parts = list(part_by_part(stages))
    # A positional join runs on one thread, and several of them run on all.
    return " UNION ALL ".join(parts) if len(parts) <= _MAX_UNIONS else _joined(stages)


def part_by_part(stages: list[Stage]) -> Iterator[str]:
    """The same for each part in turn. Stages in parts are cut alike."""
    last = stages[-1]
    if not last.path.is_dir():
        yield _joined(stages)
        return
    files = files_of(last.path) if last.meanwhile is None else follow(last.path, last.meanwhile)
    for file in files:
        yield _joined([replace(stage, path=stage.path / file.name) for stage in stages])


def _joined(stages: list[Stage]) -> str:
    parts = (f"({stage.select()})" for stage in stages if stage.columns)
    return "SELECT * FROM " + " POSITIONAL JOIN ".join(parts)


@dataclass(frozen=True, kw_only=True)
class Write:
    """Who writes a table, and what becomes of its rows: by default, all are replaced."""

    verb: str | None = None  # The one whose result this is; None for a user's own rows
    replace: bool = False  # The user asked in so many words for the old rows to go.
    append: bool = False
    partition_by: str | None = None  # Only rows with one of the new values in this column go.

    @property
    def keeps_rows(self) -> bool:
        return self.append or self.partition_by is not None

    def bind(self, table: TableName, columns: list[str], existing: list[str]) -> dict[str, str]:
        """The table's spelling of each new column."""
        names = ColumnNames(existing)
        found = {column: names.find(column) for column in columns}
        if missing := [column for column, match in found.items() if match is None]:
            raise Error(
                f"The table {'.'.join(table)} has no column {listing(missing)}, so these rows "
                "cannot join its own. Leave that out of the query, or add it with ALTER TABLE."
            )
        return {column: str(match) for column, match in found.items()}


@dataclass(frozen=True)
class TableInfo:
    name: str  # With its schema, unless that is the current one
    reference: str  # The same, with any quotes that SQL needs
    kind: str
    columns: dict[str, str]  # Names and types


class Database(ABC):
    """What every database does. The protocols below are what only some can.

    A list of stages stands for their columns side by side, row for row.
    """

    _emit: Listener
    # Whether a write may wait for rows that are still being scored, without holding others up
    loads_while_scoring = False
    # Asked before a write copies rows that it would replace. Without it, the answer is yes.
    confirm: Callable[[str], bool] | None = None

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

    def write_table(self, table: TableName, stages: list[Stage], write: Write) -> None:
        """Creates the table if it is new. If the write fails, an old one stays whole."""
        from sqlrec.database.writers.safeguard import NeedsConsent, Safeguard

        name, rows = ".".join(table), stages[-1].rows
        before = None if write.keeps_rows or not write.verb else self.table_columns(table)
        guard = Safeguard(name, write, rows, asks=self.confirm is not None)
        try:
            writer = self._write_table(table, stages, guard)
        except NeedsConsent as asked:
            if self.confirm and not self.confirm(asked.copy.question):
                raise Error(f"Nothing was written, and {name} is as it was.") from None
            guard = Safeguard(name, write, rows, asks=False)
            writer = self._write_table(table, stages, guard)
        written = {name.lower() for stage in stages for name in stage.columns}
        if guard.copy:
            self._emit(Notice(guard.copy.warning(writer.restoring, writer.is_marked), warning=True))
        elif gone := [name for name in before or () if name.lower() not in written]:
            text = f"Replaced the table {name}, which also had {listing(gone)}."
            self._emit(Notice(text, warning=True))

    @abstractmethod
    def _write_table(
        self, table: TableName, stages: list[Stage], guard: Safeguard
    ) -> TableWriter[Any]:
        """Returns the writer that has done it."""

    def folded(self, name: str) -> str:
        """A name that a statement gives to something new, as the database would take it."""
        return name

    @abstractmethod
    def read_stages(self, stages: list[Stage], max_rows: int | None = None) -> Result: ...

    @abstractmethod
    def spelled(self, name: str) -> str:
        """A name as SQL must have it: in quotes only where it needs them."""

    @abstractmethod
    def close(self) -> None: ...


@runtime_checkable
class HoldsFrames(Protocol):
    def register(self, name: str, table: pa.Table) -> None:
        """Make a data frame a table, for this session alone."""

    def unregister(self, name: str) -> None: ...


@runtime_checkable
class Browsable(Protocol):
    def tables(self) -> list[TableInfo]: ...

    def browsing(self) -> AbstractContextManager[None]:
        """For completion: the block fails rather than wait, or disturb an open transaction."""


@runtime_checkable
class Transactional(Protocol):
    def rehearsal(self) -> AbstractContextManager[None]:
        """Undo, at the end of the block, all that it changed in the database."""


def tables_of(database: Database) -> list[TableInfo]:
    return database.tables() if isinstance(database, Browsable) else []
