"""The protocols that say what each table writer needs of its database, here called its *runner*.

A database imports its writer, so a writer cannot import the database's class. A `Place` is a
table's catalog, schema and name.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol, TypeVar

from sqlrec.database.base import Description, Place, Row
from sqlrec.database.staging import Column

if TYPE_CHECKING:
    import sqlalchemy as sa

    from sqlrec.database.connection import Connection

Item = TypeVar("Item")


class SqlRunner(Protocol):
    """What every writer needs: running SQL, looking up a table's columns, and quoting names."""

    dialect: str

    def run(self, sql: str) -> list[Row]:
        """Runs one of sqlrec's own statements, and returns all its rows."""

    def columns_at(self, place: Place) -> list[str] | None:
        """Returns the names of a table's columns, or None if there is no such table."""

    def quote(self, name: str) -> str:
        """Returns a name in the database's quotes for identifiers."""

    def qualified(self, place: Place) -> str:
        """Returns SQL for a table's full name, with each part quoted."""

    def spelled(self, name: str) -> str:
        """Returns a name as SQL must have it, in quotes only if it needs them."""


class TransactionRunner(SqlRunner, Protocol):
    def transaction(self) -> AbstractContextManager[None]:
        """Returns a context that runs its block in a transaction: a new one, or the open one."""


class SqlAlchemyRunner(TransactionRunner, Protocol):
    connection: Connection

    def attempt(self, sql: str) -> bool:
        """Runs a statement whose failure does no harm, and returns whether it worked."""

    def until_stopped(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields the items, but raises before the next one once Ctrl-C has been pressed."""


class SQLiteRunner(SqlAlchemyRunner, Protocol):
    def declared_types(self, query: str) -> list[tuple[str, str]]:
        """Returns the name and the declared type of each of a query's columns."""

    def views(self, schema: str | None) -> list[str]:
        """Returns the names of a schema's views. None stands for the default schema."""


class PostgresRunner(SqlAlchemyRunner, Protocol):
    def result_columns(self, query: str) -> list[Column]:
        """Returns a query's columns with their types, without running the query."""


class MySQLRunner(SqlAlchemyRunner, Protocol):
    def after_transaction(self, sql: str) -> None:
        """Attempts a statement that would commit: now, or once the open transaction has ended."""

    def in_transaction(self) -> bool:
        """Whether the connection has an open transaction."""

    def inspector(self) -> sa.Inspector:
        """Returns SQLAlchemy's reader of the database's catalog."""

    def literal(self, text: str | None) -> str:
        """Returns a text as a quoted SQL string, or NULL for None."""

    def run_apart(self, sql: str) -> None:
        """Runs a statement on a separate connection, so that it commits no open transaction."""


class WarehouseRunner(SqlRunner, Protocol):
    """A database without transactions: Spark, Hive, ClickHouse or MaxCompute."""

    def describe(self, place: Place) -> Description | None:
        """Returns what the catalog says of a table, or None if it is missing. The answer is cached."""

    def forget_descriptions(self) -> None:
        """Empties the cache of `describe`."""

    def literal(self, text: str) -> str:
        """Returns a text as a quoted SQL string."""

    def rename_statement(self, table: str, new: Place) -> str:
        """Returns the statement that renames a table in its schema. `table` is SQL for its name."""

    def table_names(self, beside: Place, prefix: str = "") -> list[str]:
        """Returns the tables and views in the schema of `beside` whose names start with `prefix`."""

    def uninterrupted(self) -> AbstractContextManager[None]:
        """Returns a context that makes Ctrl-C wait for the end of its block."""

    def warn(self, text: str) -> None:
        """Shows the user a warning."""


class HiveqlRunner(WarehouseRunner, Protocol):
    storage: str

    def as_text(self, column: str, kind: str) -> str:
        """Returns SQL for a column's value as text, for hashing. `kind` is the declared type."""

    def dynamic_partitions(self) -> AbstractContextManager[None]:
        """Returns a context in which the rows of an INSERT decide which partitions it writes."""
