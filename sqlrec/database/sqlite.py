"""SQLite, through Python's sqlite3.

A SQLite column may hold values of any type, so a result's types are found from its values.
"""

import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import sqlalchemy as sa

from sqlrec.database.base import Place, TableName
from sqlrec.database.connection import Connection
from sqlrec.database.driver import Answer
from sqlrec.database.sources import DataSource
from sqlrec.database.sqlalchemy import SqlAlchemyDatabase
from sqlrec.database.staging import Column, python_batches
from sqlrec.database.writers.sqlite import SQLiteWriter

# SQLite stores these declared types as numbers or text. A model sees DuckDB's type on the right,
# if every value of the column can be cast to it.
_STANDS_FOR = {
    "BOOL": "BOOLEAN",
    "BOOLEAN": "BOOLEAN",
    "DATE": "DATE",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP": "TIMESTAMP",
}


class SQLite(SqlAlchemyDatabase):
    writer = SQLiteWriter
    begin = "BEGIN IMMEDIATE"

    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        url = source.url or sa.URL.create("sqlite", database=str(source.path or ":memory:"))
        # Statements may run on another thread than the one that connected, so that Ctrl-C can stop
        # them.
        return Connection(url, timeout=lock_timeout, check_same_thread=False)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        declared: list[tuple[str, str]] = []
        if self._is_query(sql):
            with suppress(sqlite3.Error):  # Running it will say what is wrong.
                declared = self.declared_types(sql)
        with closing(self.connection.driver.execute(sql)) as cursor:
            names = [field[0] for field in cursor.description or ()]
            types = [kind for _, kind in declared] or [""] * len(names)
            columns = [_column_of(name, kind) for name, kind in zip(names, types, strict=True)]
            yield Answer(columns, python_batches(cursor, columns, max_rows), cursor.rowcount)

    def _names(self, query: str) -> list[str]:
        names: list[str] = []
        for name, _ in self.declared_types(query):
            # A view renames a repeated column x to x:1. That is undone here.
            original = re.sub(r":\d+$", "", name)
            is_repeated = original.lower() in map(str.lower, names)
            names.append(original if is_repeated else name)
        return names

    def declared_types(self, query: str) -> list[tuple[str, str]]:
        """Returns the name and the declared type of each of a query's columns.

        SQLite gives those only for a table or a view, so the query briefly becomes a view.
        """
        view = f"sqlrec_{uuid.uuid4().hex}"
        driver = self.connection.driver
        driver.execute(f"CREATE TEMPORARY VIEW {view} AS {query}")
        try:
            # Each row starts with the position, the name and the type.
            return [row[1:3] for row in driver.execute(f"PRAGMA temp.table_info({view})")]
        finally:
            driver.execute(f"DROP VIEW {view}")

    def in_transaction(self) -> bool:
        return self.connection.driver.in_transaction

    def _cancel(self) -> None:
        self.connection.driver.interrupt()

    def _locate(self, table: TableName) -> Place:
        temporary = self.inspector().get_temp_table_names() + self.inspector().get_temp_view_names()
        typed_name = tuple(map(str.lower, table))
        for name in temporary:
            if (name.lower(),) == typed_name:
                return Place("temp", name)
        return super()._locate(table)

    def columns_at(self, place: Place) -> list[str] | None:
        if place.schema != "temp":
            return super().columns_at(place)
        # SQLAlchemy finds no table in the schema temp.
        columns = self.run(f"PRAGMA temp.table_info({self.quote(place.name)})")
        return [name for _, name, *_ in columns] or None

    def _current_schema(self) -> str | None:
        return "main"

    def _schemas(self) -> list[str | None]:
        return [*self.inspector().get_schema_names()]


def _column_of(name: str, declared: str) -> Column:
    # SQLite takes almost any text as a type. Only a plain one can be declared again without quotes.
    is_plain = re.fullmatch(r"[\w (),]+", declared)
    return Column(
        name, native=declared if is_plain else None, stands_for=_STANDS_FOR.get(declared.upper())
    )
