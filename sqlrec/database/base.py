"""The interface that the rest of sqlrec uses for any database, and the values that cross it.

A *stage* holds the rows of a query in Parquet, so that a worker process can read them without
opening the database. It is either one file, or a set of *parts*, each with a run of the rows.
A worker's output is a stage too, and `Database.write_table` writes stages into a table.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from sqlrec_runtime.data.parts import follow
from sqlrec_runtime.errors import Error, listing, suggest
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import quote_name

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

    from sqlrec.result import Result
    from sqlrec_runtime.data.stage import Part

TableName = tuple[str, ...]  # A dotted name as the user typed it, such as ("shop", "orders")
Row = tuple[Any, ...]  # The query and the driver decide the types of its values.
NO_ROWS = "This statement returns no rows. Write a query."
_MAX_UNIONS = 256  # Stages with more parts than this are read by one join, not by a UNION ALL.


class Place(NamedTuple):
    """Where a table is, in the database's own spelling."""

    schema: str | None
    name: str
    catalog: str | None = None


class DatabaseError(Error):
    """The database refused a statement. The error's message is the database's own."""


def full_disk(database: str, complaint: str) -> DatabaseError:
    """Returns the error for a full disk.

    `database` is the database's file or address, and `complaint` is the message that it gave.
    """
    return DatabaseError(
        f"The disk of the database {database} is full. Free space there. ({complaint})"
    )


def no_such_schema(table: TableName, known: list[str], word: str = "schema") -> Error:
    """Returns the error for a table in a missing schema, with a suggestion from the `known` schemas.

    `word` is what this database calls a schema.
    """
    return Error(
        f"There is no {word} {'.'.join(table[:-1])} for the table {table[-1]}. Make it with "
        f"CREATE {word.upper()}.{suggest(table[-2], known)}"
    )


@dataclass(frozen=True)
class Stage:
    """A query's rows, in one Parquet file or in several parts.

    Read the rows through `select` or the runtime's Dataset, and not from `path` directly: `path`
    may hold only an index of parts that lie in another folder or in a bucket.
    """

    path: Path
    columns: list[str]
    rows: int
    # The DuckDB type that a column is cast to when read, since Parquet does not keep every type
    types: dict[str, str] = field(default_factory=dict)
    # Each column's type in the database that it came from, or None if that was DuckDB. If this is
    # set, `types` is only for models, which see a BOOLEAN for MySQL's TINYINT(1), for example.
    # A result table gets the values as they came: see `as_returned`.
    native: dict[str, str] | None = None
    # Set while parts are still being written. A reader calls it as it waits for the next part,
    # and it may raise to end the wait.
    meanwhile: Callable[[], object] | None = None

    @classmethod
    def of(cls, path: Path) -> Stage:
        """Describes the stage that has been written at `path`."""
        from sqlrec_runtime.data.stage import parts_of, schema_of

        rows = sum(part.rows for part in parts_of(path))
        return cls(path, schema_of(path).names, rows)

    def parts(self) -> list[Part]:
        """Returns the parts that have been written so far."""
        from sqlrec_runtime.data.stage import parts_of

        return parts_of(self.path)

    def open_in(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Gives a connection access to parts in a bucket. Call it before running `select`."""
        from sqlrec_runtime.data.stage import has_index, let_duckdb_read

        if has_index(self.path):
            let_duckdb_read(connection, self.parts())

    def as_returned(self) -> Stage:
        """Returns the stage without the casts that are meant only for models."""
        return self if self.native is None else replace(self, types={})

    def expression(self, column: str) -> str:
        """Returns DuckDB's SQL for a column, cast to its entry in `types` if it has one."""
        name = quote_name(column)
        return f"CAST({name} AS {self.types[column]})" if column in self.types else name

    def source(self, parts: list[Part] | None = None) -> str:
        """Returns DuckDB's SQL for what follows FROM. It reads the given parts, or else all."""
        from sqlrec_runtime.data.stage import source_of

        return source_of(parts or self.parts())

    def select(self, parts: list[Part] | None = None) -> str:
        """Returns a DuckDB query of all columns. It reads the given parts, or else all."""
        columns = ", ".join(
            f"{self.expression(name)} AS {quote_name(name)}" for name in self.columns
        )
        return f"SELECT {columns} FROM {self.source(parts)}"


def columns_of(stages: list[Stage]) -> list[str]:
    return [name for stage in stages for name in stage.columns]


def side_by_side(stages: list[Stage]) -> str:
    """Returns a DuckDB query that puts the stages' columns side by side, row for row.

    If parts are still being written, this waits for all of them.
    """
    parts = list(part_by_part(stages))
    # A positional join runs on one thread, so one join for each part lets DuckDB use all threads.
    return " UNION ALL ".join(parts) if len(parts) <= _MAX_UNIONS else _joined(stages)


def part_by_part(stages: list[Stage]) -> Iterator[str]:
    """Yields the same rows as `side_by_side`, in one query for each part, as each part appears.

    All stages must be cut into parts at the same rows. Only the last stage may still be growing.
    """
    last_stage = stages[-1]
    if not last_stage.path.is_dir():
        yield _joined(stages)
        return
    last_stage_parts: Iterable[Part]
    if last_stage.meanwhile is None:
        last_stage_parts = last_stage.parts()
    else:
        files = follow(last_stage.path, last_stage.meanwhile)
        last_stage_parts = (Stage.of(file).parts()[0] for file in files)
    for parts in zip(*(stage.parts() for stage in stages[:-1]), last_stage_parts, strict=True):
        yield _joined(stages, parts)


def _joined(stages: list[Stage], parts: Sequence[Part] = ()) -> str:
    """Returns a positional join of the whole stages, or only of `parts`: one part of each stage."""
    selects = (
        f"({stage.select([parts[index]] if parts else None)})"
        for index, stage in enumerate(stages)
        if stage.columns
    )
    return "SELECT * FROM " + " POSITIONAL JOIN ".join(selects)


@dataclass(frozen=True, kw_only=True)
class Write:
    """Says which verb writes a table, and what becomes of the old rows. By default all are replaced."""

    verb: str | None = None  # The statement's keyword, such as PREDICT; None for imported rows
    replace: bool = False  # The user asked to replace, so the old rows need no copy.
    append: bool = False
    # If set, only those old rows are replaced whose value in this column occurs in the new rows.
    partition_by: str | None = None

    @property
    def keeps_rows(self) -> bool:
        """Whether the write leaves some or all of the old rows in the table."""
        return self.append or self.partition_by is not None

    def bind(self, table: TableName, columns: list[str], existing: list[str]) -> dict[str, str]:
        """Maps each of the new `columns` to its spelling among the table's `existing` columns.

        Raises if the table lacks any of them.
        """
        names = ColumnNames(existing)
        matches = {column: names.find(column) for column in columns}
        if missing := [column for column, match in matches.items() if match is None]:
            raise Error(
                f"The table {'.'.join(table)} has no column {listing(missing)}, so the new rows "
                "cannot be added to it. Leave that out of the query, or add it with ALTER TABLE."
            )
        return {column: str(match) for column, match in matches.items()}


@dataclass(frozen=True)
class TableInfo:
    """A table or a view, as listings and completion show it."""

    name: str  # With its schema, unless that is the current one
    reference: str  # The same name, with any quotes that SQL needs
    kind: str  # "table", "view" or "temporary table"
    columns: dict[str, str]  # Names and types


@dataclass(frozen=True)
class Description:
    """A table or a view, as a warehouse's catalog has it."""

    columns: dict[str, str]  # Names and types
    comment: str = ""
    is_view: bool = False
    partitioned_by: tuple[str, ...] = ()
    groups_values: bool = False  # Whether a partition holds several values, such as a month's days
    layout: str = ""  # Equal for two tables that are stored alike
    why_irreplaceable: str = ""  # Such as "is an external table"


class Database(ABC):
    """What every database can do. The protocols below are capabilities that only some have.

    Where a method takes a list of stages, it means their columns side by side, row for row.
    """

    # Whether a write may wait for rows that are still being scored, without blocking other sessions
    loads_while_scoring = False
    # Whether TO COMPARE can compute its sums inside this database. The database must understand
    # that SQL, and must have no collation that treats different texts as equal.
    sums_in_place = False
    uses_our_memory = False  # Whether its queries run in this process, and may fill its memory
    # Asks the user whether a write may replace rows that need a copy. With None, the write goes on
    # without asking, and still makes the copy.
    confirm: Callable[[str], bool] | None = None

    def __init__(self, emit: Listener) -> None:
        self._emit = emit

    @abstractmethod
    def execute(self, sql: str, max_rows: int | None = None) -> Result:
        """Runs one statement unchanged. The result has at most `max_rows` rows."""

    @abstractmethod
    def query_columns(self, query: str) -> list[str]:
        """Returns the names of a query's columns, without fetching its rows."""

    @abstractmethod
    def stage(self, query: str, path: Path) -> Stage:
        """Runs a query once, and streams its rows into a stage at `path`."""

    @abstractmethod
    def table_columns(self, table: TableName) -> list[str] | None:
        """Returns the columns of a table that is to be written, or None if it does not exist.

        Raises if the name cannot be written to, for example because it is a view.
        """

    @abstractmethod
    def reads(self, query: str, table: TableName) -> bool:
        """Whether a query reads an existing table, through views too."""

    @abstractmethod
    def write_table(self, table: TableName, stages: list[Stage], write: Write) -> None:
        """Writes rows into a table, and creates it if needed.

        A failure leaves the old rows whole wherever the database can undo or swap a write. Some on
        the generic path cannot, and their error then says where the rows are.
        """

    def writing_together(self) -> AbstractContextManager[bool]:
        """Returns a context that undoes all of the block's writes if the block fails.

        The context yields False if it cannot do that.
        """
        return nullcontext(False)

    def warn(self, text: str) -> None:
        self._emit(Notice(text, warning=True))

    def session_time_zone(self) -> str | None:
        """Returns the zone in which this session's SQL takes a timestamp's day and hour, if known."""
        return None

    def column_time_zone(self, query: str, column: str) -> str | None:
        """Returns the zone that a query's column has in the data frame or file that it comes from."""
        return None

    def folded(self, name: str) -> str:
        """Returns a name in the letter case in which the database would store it."""
        return name

    @abstractmethod
    def read_stages(self, stages: list[Stage], max_rows: int | None = None) -> Result:
        """Returns staged rows as a Result, for a statement that writes no table."""

    @abstractmethod
    def spelled(self, name: str) -> str:
        """Returns a name as SQL must have it, in quotes only if it needs them."""

    @abstractmethod
    def close(self) -> None: ...


@runtime_checkable
class HoldsFrames(Protocol):
    def register(self, name: str, table: pa.Table) -> None:
        """Makes a data frame readable as a table, in this session only."""

    def unregister(self, name: str) -> None:
        """Removes a table that `register` made."""


@runtime_checkable
class ReadsFiles(Protocol):
    def stage_in_place(self, query: str, path: Path) -> Stage | None:
        """Returns a stage that points at the query's own Parquet files, without copying them.

        Returns None unless the query asks for exactly what those files hold.
        """


@runtime_checkable
class Browsable(Protocol):
    def tables(self) -> list[TableInfo]:
        """Returns the tables and views, with their columns' types."""

    def browsing(self) -> AbstractContextManager[None]:
        """Returns a context for completion. Its block fails rather than wait or disturb a transaction."""


@runtime_checkable
class Transactional(Protocol):
    def rehearsal(self) -> AbstractContextManager[None]:
        """Returns a context that undoes, at the end of the block, all changes to the database."""


def tables_of(database: Database) -> list[TableInfo]:
    return database.tables() if isinstance(database, Browsable) else []
