"""The generic path: any database without a class of its own, reached through its SQLAlchemy dialect.

`dialects/known.py` has the traits in which some of them, such as Snowflake and Oracle, differ.

A *rehearsal* is a dry run for compiling a script: its SQL runs, and is then undone. A `Place` is a
table's catalog, schema and name.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from sqlrec.database.base import Place, Row, TableName
from sqlrec.database.connection import Connection
from sqlrec.database.dialects.traits import Traits
from sqlrec.database.driver import Answer, DriverDatabase, Item
from sqlrec.database.sources import DataSource
from sqlrec.database.sqlalchemy import SqlAlchemyDatabase
from sqlrec.database.staging import Column, python_batches
from sqlrec.database.writers.generic import GenericWriter
from sqlrec.language.dialect import is_reserved
from sqlrec.language.syntax import Quoted
from sqlrec_runtime.errors import Error

# The statements that a rehearsal allows in a database without transactions
_CHANGES_NO_TABLE = re.compile(r"(SELECT|WITH|SET|USE|SHOW)\b")
_PLAIN_NAME = re.compile(r"[a-z][a-z0-9_]*")  # A name that may need no quotes


class Generic(SqlAlchemyDatabase):
    """A database on which each statement runs in a transaction of its own, committed at its end.

    Names are kept in SQLAlchemy's form. If the database stores a plain name in capitals, that name
    is in lower case here. A name that is really stored in lower case is a `quoted_name`.
    """

    writer = GenericWriter
    undoes_ddl = False

    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        return Connection(source.url, autocommit=False)

    @property
    def _traits(self) -> Traits:
        return self.connection.traits

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Makes `execute` refuse, in the block, what cannot be undone, and rolls back the rest."""
        try:
            # This skips the BEGIN of the parent class, since the driver itself begins a transaction.
            with DriverDatabase.rehearsal(self):
                yield
        finally:
            self._call(lambda: self.connection.opened.rollback())

    def _can_roll_back(self, opening: str) -> bool:
        if not self._traits.has_transactions:
            return bool(_CHANGES_NO_TABLE.match(opening))
        if self._traits.ddl_commits and opening.startswith(("CREATE", "DROP")):
            return False  # Even for a temporary table
        return super()._can_roll_back(opening)

    def _call(self, work: Callable[[], Item], sql: str = "") -> Item:
        def work_and_commit() -> Item:
            # Even a look at the catalog begins a transaction, which would hold its locks.
            with self.transaction():
                return work()

        return super()._call(work_and_commit, sql)

    def run(self, sql: str) -> list[Row]:
        return super().run(self._for_driver(sql))

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        if self._first_word(sql) in ("BEGIN", "START", "ROLLBACK"):
            raise Error("With this database's driver every statement commits by itself.")
        if sql == "SELECT 1":  # A session begins with this. Oracle wants FROM DUAL after it.
            sql = str(sa.select(sa.literal_column("1")).compile(self.connection.engine))
        options = {"stream_results": self._is_query(sql)}
        connection = self.connection.opened
        with connection.exec_driver_sql(self._for_driver(sql), execution_options=options) as result:
            names = list(map(str, result.keys())) if result.returns_rows else []
            if not names:
                yield Answer([], changed=result.rowcount)
                return
            columns = [Column(name) for name in _all_named(names)]
            yield Answer(columns, python_batches(result, columns, max_rows))

    def _names(self, query: str) -> list[str]:
        names = self._traits.column_names(self.connection.opened, self._for_driver(query))
        return _all_named(names)

    def _for_driver(self, sql: str) -> str:
        """Doubles each % for a driver that would otherwise turn %% into %."""
        return sql.replace("%", "%%") if self._traits.halves_percents else sql

    def in_transaction(self) -> bool:
        """Whether a rehearsal is running. At any other time, each call commits its own work."""
        return self._rehearsing

    def _cancel(self) -> None:
        """Does nothing, since drivers have no common way to cancel. Work stops at its next batch."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits after the block, except in a rehearsal. A failure rolls back all uncommitted work.

        The driver itself begins the transaction, and there are no savepoints.
        """
        connection = self.connection.opened
        try:
            yield
            if not self._rehearsing:
                connection.commit()
        except BaseException:
            connection.rollback()
            raise

    def folded(self, name: str) -> str:
        dialect = self.connection.engine.dialect
        if not dialect.requires_name_normalize:
            return self._traits.stored_name(name)
        return dialect.normalize_name(str(name) if isinstance(name, Quoted) else name.upper())

    def quote(self, name: str) -> str:
        return super().quote(self.connection.stored(name))

    def spelled(self, name: str) -> str:
        dialect = self.connection.engine.dialect
        is_stored_in_lower_case = (
            dialect.requires_name_normalize and self.connection.stored(name) == name
        )
        is_plain = _PLAIN_NAME.fullmatch(name) and not is_stored_in_lower_case
        if is_plain and not is_reserved(name, self.dialect):
            return super().spelled(name)
        return self.quote(name)

    def _locate(self, table: TableName) -> Place:
        if self._traits.quotes_whole_paths:
            table = tuple(".".join(table).split("."))
        if unsafe := sorted(set(table[-1]) & set(self._traits.unsafe_in_names)):
            raise Error(
                f"This database's driver cannot take {unsafe[0]} in the name of the table "
                f"{table[-1]}. Choose another name."
            )
        if len(table) > 2:
            catalog = self._traits.current_catalog(self.connection.opened) or ""
            if [part.lower() for part in table[:-2]] != [catalog.lower()]:
                raise Error(
                    f"The table {'.'.join(table)} is outside the database that this session is "
                    f"in. Write into that one, or connect to {'.'.join(table[:-2])}."
                )
        return super()._locate(table[-2:])

    def _current_schema(self) -> str | None:
        return self._traits.current_schema(self.connection.opened)

    def _table_names(self, schema: str | None) -> list[str]:
        return _without_schema(super()._table_names(schema), schema)

    def views(self, schema: str | None) -> list[str]:
        return _without_schema(super().views(schema), schema)

    def _view_definition(self, place: Place) -> str:
        return self._traits.view_definition(self.connection.opened, place.schema, place.name)


def _all_named(names: list[str]) -> list[str]:
    """Gives a name to each column that has none, such as a count(*) on SQL Server."""
    return [name or f"column{number}" for number, name in enumerate(names, 1)]


def _without_schema(names: list[str], schema: str | None) -> list[str]:
    """Removes the schema from each name. BigQuery's dialect adds it if the URL names no dataset."""
    prefix = f"{schema}."
    return [name.removeprefix(prefix) if name.startswith(prefix) else name for name in names]
